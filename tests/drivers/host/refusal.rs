//! `Exhausted` needs an instant at which no event could be had.

use std::sync::{Arc, Barrier};
use std::thread;

use crate::lab::*;

#[test]
fn an_event_that_becomes_reclaimable_as_the_last_idle_one_goes_is_found() {
    let lab = Lab::new();
    let pool = lab.full_pool(3);
    let (asked_first, gate) = lab.shut_stream();
    let (asked_second, _gate) = lab.shut_stream();
    drop([&asked_first, &asked_second].map(|stream| pool.record(stream).unwrap()));
    let pause = Arc::new(Barrier::new(2));
    let theirs = Arc::clone(&pause);
    lab.steps.intercept(Step::Query, move |n| {
        if n == 2 {
            theirs.wait();
            theirs.wait();
        }
        Ok(())
    });
    thread::scope(|scope| {
        let latecomer = scope.spawn(|| pool.acquire());
        // It has found the first event in flight, and has yet to look in this thread's cache.
        pause.wait();
        drain(&asked_first, gate);
        let _last_idle = pool.acquire().unwrap();
        pause.wait();
        drop(latecomer.join().unwrap().unwrap());
    });
}
