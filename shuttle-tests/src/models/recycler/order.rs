//! First come, first served.

use std::sync::Mutex;

use super::{Buffers, SMALL, assert_at_rest, buffers, take};
use crate::completion::{FnFence, Recycled};
use crate::models::any_reactor;
use crate::rig::{Buffer, explore, in_threads, one_in, race, spin_until};

fn release(buffer: Recycled<Buffer>) {
    if one_in(2) {
        buffer.release_after(FnFence::new(|| Ok(one_in(2))));
    }
}

/// Queues a take for each size in turn behind `held`, releases that, and at once comes back for more.
fn assert_served_in_order(buffers: &Buffers, held: Recycled<Buffer>, sizes: &[usize]) {
    let (reactor, served) = (any_reactor(), Mutex::new(Vec::new()));
    let take_turn = |place, size| {
        let buffer = take(buffers, size, &reactor).unwrap();
        served.lock().unwrap().push(place);
        release(buffer);
    };
    let queue = |place| {
        spin_until(|| buffers.stats().waiting == place);
        take_turn(place, sizes[place]);
    };
    let come_back = || {
        spin_until(|| buffers.stats().waiting == sizes.len());
        let size = held.size;
        release(held);
        take_turn(sizes.len(), size);
    };
    race(come_back, || in_threads(sizes.len(), queue));
    assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..=sizes.len()));
    assert_at_rest(buffers);
}

#[test]
fn threads_and_tasks_are_served_as_they_came() {
    explore(75, || {
        let buffers = buffers(SMALL, || false);
        assert_served_in_order(&buffers, buffers.take(SMALL).unwrap(), &[SMALL; 3]);
    });
}

#[test]
fn a_thread_that_releases_does_not_pass_a_new_waiter() {
    explore(250, || {
        let buffers = buffers(SMALL, || false);
        assert_served_in_order(&buffers, buffers.take(SMALL).unwrap(), &[SMALL]);
    });
}

#[test]
fn a_small_take_that_would_fit_does_not_pass_a_large_one() {
    explore(75, || {
        let buffers = buffers(2 * SMALL, || false);
        let sizes = [2 * SMALL, SMALL, 2 * SMALL];
        assert_served_in_order(&buffers, buffers.take(SMALL).unwrap(), &sizes);
    });
}
