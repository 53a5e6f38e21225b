//! Other threads that get in a test's way.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};

use gpu_event_pool::Error;

use super::lab::*;

/// Runs `test` while that many threads repeat `round`, each with its own index.
pub fn while_threads_repeat<R>(
    threads: usize,
    round: impl Fn(usize) + Sync,
    test: impl FnOnce() -> R,
) -> R {
    /// Ends the threads even if the test fails.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, round) = (&AtomicBool::new(false), &round);
    thread::scope(|scope| {
        let _stop = Stop(is_over);
        for index in 0..threads {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    round(index);
                }
            });
        }
        test()
    })
}

/// Starts `call` on a thread, and returns once that is inside its first such step. It stays there
/// until the gate opens, and the step then ends with `outcome`.
pub fn stick_in<R: Send + 'static>(
    lab: &Lab,
    step: Step,
    outcome: Result<(), Error>,
    pool: &Pool,
    call: impl FnOnce(&Pool) -> R + Send + 'static,
) -> (JoinHandle<R>, Gate) {
    let (open, opened) = mpsc::channel::<()>();
    let opened = Mutex::new(opened);
    lab.steps.intercept(step, move |n| {
        if n != 1 {
            return Ok(());
        }
        let _ = opened.lock().unwrap().recv();
        outcome.clone()
    });
    let (before, pool) = (lab.steps.calls(step), pool.clone());
    let thread = thread::spawn(move || call(&pool));
    eventually(|| lab.steps.calls(step) > before);
    (thread, Gate::new(move || drop(open)))
}
