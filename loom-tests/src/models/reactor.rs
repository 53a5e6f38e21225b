//! A reactor's inbox, with the shipped thread behind it. `shuttle-tests` has the longer scenarios.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::Error;
use crate::completion::{Fence, FnFence, Reactor};
use crate::rig::{explore, race};
use crate::sync::per_process::end_process;

/// Runs `model` with a reactor that sleeps whenever it can, and then shuts that down.
fn with_reactor<T>(model: impl FnOnce(&Reactor) -> T) -> T {
    let reactor = Reactor::builder().spin(Duration::ZERO).build().unwrap();
    let outcome = model(&reactor);
    reactor.shutdown(Duration::MAX).unwrap();
    // SAFETY: the reactor's thread is joined, and this one is done.
    unsafe { end_process() };
    outcome
}

fn answering(answer: Result<bool, Error>) -> impl Fence {
    FnFence::quick_to_drop(move || answer.clone())
}

/// Sleeps until the reactor calls back, so that a lost wake-up is a deadlock.
fn outcome_of(reactor: &Reactor, fence: impl Fence) -> Result<(), Error> {
    let (sender, receiver) = loom::sync::mpsc::channel();
    reactor.on_complete(fence, move |outcome| sender.send(outcome).unwrap()).unwrap();
    receiver.recv().unwrap()
}

#[test]
fn each_arrival_wakes_the_thread() {
    explore(3, || {
        with_reactor(|reactor| {
            outcome_of(reactor, answering(Ok(true))).unwrap();
            outcome_of(reactor, answering(Err(Error::NotRecorded))).unwrap_err();
            let stats = reactor.stats();
            assert_eq!((stats.pending, stats.resolved, stats.failed), (0, 2, 1));
        });
    });
}

#[test]
fn an_arrival_just_before_the_close_is_served() {
    explore(4, || {
        let calls = Arc::new(Mutex::new(0));
        let count = Arc::clone(&calls);
        let callback = move |_| *count.lock().unwrap() += 1;
        with_reactor(|reactor| reactor.on_complete(answering(Ok(true)), callback).unwrap());
        assert_eq!(*calls.lock().unwrap(), 1);
    });
}

#[test]
fn a_cancellation_finds_its_watch_on_either_side_of_a_collection() {
    let was_asked = explore(3, || {
        let asked = Arc::new(Mutex::new(false));
        let flag = Arc::clone(&asked);
        let never = FnFence::quick_to_drop(move || {
            *flag.lock().unwrap() = true;
            Ok(false)
        });
        // The shutdown would never end if the watch were left.
        with_reactor(|reactor| drop(reactor.wait(never)));
        *Arc::into_inner(asked).expect("the fence is dropped").get_mut().unwrap()
    });
    assert_eq!(was_asked, [false, true]);
}

#[test]
fn a_watch_counts_as_resolved_or_cancelled_but_never_both() {
    let counts = explore(3, || {
        with_reactor(|reactor| {
            drop(reactor.wait(answering(Ok(true))));
            outcome_of(reactor, answering(Ok(true))).unwrap();
            let stats = reactor.stats();
            (stats.pending, stats.resolved, stats.cancelled)
        })
    });
    assert_eq!(counts, [(0, 1, 1), (0, 2, 0)]);
}

/// A count of ended watches that got ahead of the count of submitted ones would make `pending` wrap.
#[test]
fn stats_count_whatever_has_ended_as_submitted() {
    let counts = explore(2, || {
        with_reactor(|reactor| {
            let submit_and_cancel = || drop(reactor.wait(answering(Ok(true))));
            let ((), stats) = race(submit_and_cancel, || reactor.stats());
            (stats.pending, stats.resolved, stats.cancelled)
        })
    });
    assert_eq!(counts, [(0, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0)]);
}
