//! The ways in which threads take and drop items.

use std::hint::{black_box, spin_loop};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use crate::common::time_threads;
use crate::contenders::Contender;

pub const WINDOW: usize = 64;
const BATCH: usize = 256;
/// Batches that a pair has in flight.
const BATCHES: usize = 4;

/// Takes from each of `N` pools in turn, and drops at once.
#[inline(never)]
pub fn drop_at_once<const N: usize>(pools: &[impl Contender; N], count: usize) {
    (0..count).for_each(|index| drop(black_box(pools[index % N].take())));
}

/// Holds a window of items, taken from each of `N` pools in turn.
#[inline(never)]
pub fn window<const N: usize>(pools: &[impl Contender; N], count: usize) {
    let mut window: [Option<_>; WINDOW] = std::array::from_fn(|_| None);
    for index in 0..count {
        let oldest = &mut window[index % WINDOW];
        *oldest = None;
        *oldest = Some(black_box(pools[index % N].take()));
    }
}

/// Half the threads take batches, and the other half drop them. One thread does both. It gives
/// the time for `count` items a thread.
pub fn hand_off(pool: &impl Contender, threads: usize, count: usize) -> Duration {
    let batches = count.div_ceil(BATCH);
    let lanes: Vec<_> =
        (0..threads.div_ceil(2)).map(|_| [(); 2].map(|()| ArrayQueue::new(BATCHES))).collect();
    for [empty, _] in &lanes {
        (0..BATCHES).for_each(|_| _ = empty.push(Vec::with_capacity(BATCH)));
    }
    let time = time_threads(threads, |index| {
        let [empty, full] = &lanes[index / 2];
        for _ in 0..batches {
            if index % 2 == 0 {
                pass(empty, full, |batch| batch.extend((0..BATCH).map(|_| pool.take())));
            }
            if index % 2 == 1 || threads == 1 {
                pass(full, empty, Vec::clear);
            }
        }
    });
    time.mul_f64(count as f64 / (batches * BATCH) as f64)
}

fn pass<T>(from: &ArrayQueue<T>, to: &ArrayQueue<T>, change: impl FnOnce(&mut T)) {
    let mut batch = loop {
        match from.pop() {
            Some(batch) => break batch,
            None => spin_loop(),
        }
    };
    change(&mut batch);
    assert!(to.push(batch).is_ok());
}
