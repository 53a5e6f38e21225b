//! Ways for a model's threads to start, and to wait for each other.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use shuttle::sync::{Condvar, Mutex};

use crate::sync::clock::pause;

/// Runs `here` on this thread, against `there` on a new one.
pub(crate) fn race<A, B: Send>(
    here: impl FnOnce() -> A,
    there: impl FnOnce() -> B + Send,
) -> (A, B) {
    shuttle::thread::scope(|scope| {
        let theirs = scope.spawn(there);
        (here(), theirs.join().unwrap())
    })
}

/// Runs `action` on `count` new threads, and gives each its index.
pub(crate) fn in_threads(count: usize, action: impl Fn(usize) + Sync) {
    shuttle::thread::scope(|scope| {
        let action = &action;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || action(index))).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

pub(crate) fn spin_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        pause();
    }
}

/// Polls with a waker that does nothing, which a later poll must replace.
pub(crate) fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// A flag to sleep on. Waiting calls no shipped code, so it cannot make up for a lost wake-up there.
#[derive(Clone, Default)]
pub(crate) struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    pub(crate) fn set(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub(crate) fn is_set(&self) -> bool {
        *self.0.0.lock().unwrap()
    }

    pub(crate) fn wait(&self) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |is_set| !*is_set));
    }
}
