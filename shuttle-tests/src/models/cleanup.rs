//! The cleanup thread: its start and exit against new jobs, and `wait_for_cleanup`.

use std::cell::RefCell;
use std::time::Duration;

use super::{PLENTY, any_timeline, fault};
use crate::Error;
use crate::deferred::{Cleanup, Disposable, ThreadRole, finish_or_defer, wait_for_cleanup};
use crate::rig::{
    Buffer, Device, Latch, below, bytes_alive, dawdle, explore, in_threads, one_in, race,
};
use crate::sync::thread::{REFUSALS, UNJOINED};
use crate::sync::{Origin, SPIN_TIME};

/// Runs a closure when dropped.
struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

fn on_drop(action: impl FnOnce() + Send + 'static) -> OnDrop {
    OnDrop(Some(Box::new(action)))
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

struct Job<F> {
    poll: F,
    finished: Latch,
}

impl<F: FnMut() -> Result<bool, Error> + Send + 'static> Cleanup for Job<F> {
    fn poll(&mut self) -> Result<bool, Error> {
        (self.poll)()
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        self.finished.set();
        Ok(())
    }
}

fn defer_drop(value: OnDrop) {
    ThreadRole::NoTeardown.run(|| drop(Disposable::new(value)));
}

/// Gives the cleanup thread a job. The latch is set when that finishes.
fn defer(poll: impl FnMut() -> Result<bool, Error> + Send + 'static) -> Latch {
    let finished = Latch::default();
    let job = Job { poll, finished: finished.clone() };
    ThreadRole::NoTeardown.run(|| finish_or_defer(Origin::here(), job)).unwrap();
    finished
}

#[test]
fn a_job_that_meets_the_threads_exit_is_still_done() {
    explore(250, || {
        in_threads(2, |_| {
            for _ in 0..2 {
                defer(|| Ok(!one_in(4))).wait();
                dawdle();
            }
        });
    });
}

#[test]
fn waiting_sees_jobs_that_jobs_defer() {
    explore(250, || {
        let done = Latch::default();
        let latch = done.clone();
        defer_drop(on_drop(|| defer_drop(on_drop(move || latch.set()))));
        in_threads(2, |_| {
            assert!(wait_for_cleanup(Duration::MAX));
            assert!(UNJOINED.get() == 0 && done.is_set());
        });
    });
}

#[test]
fn waiting_sees_a_job_that_an_ending_thread_defers() {
    shuttle::thread_local!(static LAST_WORDS: RefCell<Option<OnDrop>> = RefCell::new(None));
    explore(250, || {
        let done = Latch::default();
        let latch = done.clone();
        let last_words = on_drop(|| defer_drop(on_drop(move || latch.set())));
        defer_drop(on_drop(|| LAST_WORDS.with(|slot| *slot.borrow_mut() = Some(last_words))));
        in_threads(2, |_| {
            assert!(wait_for_cleanup(Duration::MAX));
            assert!(UNJOINED.get() == 0 && done.is_set());
        });
    });
}

#[test]
fn a_stuck_job_holds_back_no_other() {
    explore(250, || {
        let gate = Latch::default();
        let is_open = gate.clone();
        let (stuck, ()) =
            race(|| defer(move || Ok(is_open.is_set())), || defer(|| Ok(one_in(2))).wait());
        defer(|| Ok(true)).wait();
        assert!(!wait_for_cleanup(SPIN_TIME) && !stuck.is_set());
        gate.set();
        stuck.wait();
    });
}

#[test]
fn a_job_is_leaked_only_after_three_failures_in_a_row() {
    explore(75, || {
        let failures = below(5);
        let answers = [vec![Err(fault()), Err(fault()), Ok(false)], vec![Err(fault()); failures]];
        let mut answers = answers.concat().into_iter();
        let (failing, other) =
            race(|| defer(move || answers.next().unwrap_or(Ok(true))), || defer(|| Ok(true)));
        assert!(wait_for_cleanup(Duration::MAX));
        assert_eq!((failing.is_set(), other.is_set()), (failures < 3, true));
    });
}

#[test]
fn jobs_outlast_a_system_that_refuses_threads() {
    explore(125, || {
        REFUSALS.set(1 + below(4));
        let (first, second) = race(|| defer(|| Ok(true)), || defer(|| Ok(true)));
        assert!(wait_for_cleanup(Duration::MAX));
        assert!(first.is_set() && second.is_set());
        REFUSALS.set(0);
    });
}

#[test]
fn kept_values_of_a_stuck_timeline_hold_back_no_others() {
    explore(75, || {
        let pool = Device::new().pool(PLENTY);
        let (stuck, free) = (any_timeline(&pool), any_timeline(&pool));
        let (gate, freed) = (stuck.stream().shut(), Latch::default());
        let (latch, buffers) = (freed.clone(), [Buffer::new(1), Buffer::new(2)]);
        buffers[0].use_on(stuck.stream());
        buffers[1].use_on(free.stream());
        let [held_back, other] = buffers;
        stuck.keep_until_done(held_back).unwrap();
        free.keep_until_done((other, on_drop(move || latch.set()))).unwrap();
        let drop_here = |value| ThreadRole::NoWaiting.run(|| drop(value));
        race(|| drop_here(stuck), || drop_here(free));
        ThreadRole::NoWaiting.run(|| drop(pool));
        freed.wait();
        assert_eq!(bytes_alive(), 1);
        gate.finish();
    });
}
