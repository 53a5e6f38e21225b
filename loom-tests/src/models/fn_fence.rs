//! A closure fence's cached answer.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::completion::{Fence, FnFence};
use crate::rig::{Data, explore, race};
use crate::sync::AtomicBool;

#[test]
fn a_cached_answer_shows_the_finished_work() {
    let seen = explore(3, || {
        let (is_done, output) = (Arc::new(AtomicBool::new(false)), Data::new());
        let flag = Arc::clone(&is_done);
        // Acquire, with the store below.
        let fence = FnFence::new(move || Ok(flag.load(Acquire)));
        let finish_and_ask = || {
            output.increment();
            is_done.store(true, Release);
            assert!(fence.is_complete().unwrap());
        };
        race(finish_and_ask, || fence.is_complete().unwrap().then(|| output.read())).1
    });
    assert_eq!(seen, [None, Some(1)]);
}
