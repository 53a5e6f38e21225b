//! Waits lower Linux's timer slack while they nap. The user's code must not see that, because any
//! thread that it starts would inherit it.

#![cfg(target_os = "linux")]

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use gpu_event_pool::{Fence, FnFence, Reactor, Recycler};

use crate::lab::*;

fn slack() -> i32 {
    // SAFETY: the option takes no pointer.
    unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }
}

fn slack_of_a_new_thread() -> i32 {
    thread::spawn(slack).join().unwrap()
}

/// A fence that keeps its waiter napping for a while, and reports what each poll saw.
fn slow_fence(seen: mpsc::Sender<i32>) -> impl Fence {
    let first_poll = std::sync::OnceLock::new();
    FnFence::new(move || {
        _ = seen.send(slack());
        Ok(first_poll.get_or_init(Instant::now).elapsed() > GLANCE)
    })
}

#[test]
fn a_thread_started_in_a_reactors_callback_has_the_usual_slack() {
    let (reactor, (seen, slacks)) = (Reactor::new().unwrap(), mpsc::channel());
    let fence = slow_fence(seen.clone());
    reactor.on_complete(fence, move |_| seen.send(slack_of_a_new_thread()).unwrap()).unwrap();
    let slacks = Vec::from_iter(slacks);
    assert!(slacks.len() > 2 && slacks.iter().all(|&seen| seen == slack()), "{slacks:?}");
}

#[test]
fn a_caller_keeps_its_own_slack_during_and_after_a_wait() {
    const OWN: i32 = 77_000;
    // SAFETY: the option takes no pointer.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, OWN as libc::c_ulong) }, 0);
    let (recycler, (seen, slacks)) = (Recycler::new(1, || Ok(())), mpsc::channel());
    slow_fence(seen.clone()).synchronize().unwrap();
    recycler.take().unwrap().release_after(slow_fence(seen));
    recycler.take().unwrap();
    let slacks = Vec::from_iter(slacks.try_iter().chain([slack()]));
    assert!(slacks.len() > 4 && slacks.iter().all(|&seen| seen == OWN), "{slacks:?}");
}
