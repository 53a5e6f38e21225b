//! The ways in which threads take and drop items. Each gives the mean time that a thread took.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::Backoff;

use crate::contenders::Contender;
use crate::threads::{on_threads, pin};

pub const WINDOW: usize = 64;
const BATCH: usize = 256;
/// Batches that a pair of threads has in flight.
const BATCHES: usize = 4;

/// Runs `work` on pinned threads that start together, and gives each its index.
fn time_threads(threads: usize, work: impl Fn(usize) + Sync) -> Duration {
    let times = on_threads(threads, |index, start| {
        pin(index, threads);
        start.wait();
        let begun = Instant::now();
        work(index);
        begun.elapsed()
    });
    times.iter().sum::<Duration>() / threads as u32
}

pub fn repeat(threads: usize, count: u64, step: impl Fn(usize) + Sync) -> Duration {
    time_threads(threads, |index| (0..count).for_each(|_| step(index)))
}

pub fn drop_at_once(pool: &impl Contender, threads: usize, count: u64) -> Duration {
    repeat(threads, count, |_| drop(black_box(pool.take().unwrap())))
}

/// Each thread tries to hold a full window. When refused, it drops its oldest item and tries again.
pub fn hold_a_window(pool: &impl Contender, threads: usize, count: u64) -> Duration {
    time_threads(threads, |_| {
        let mut window = VecDeque::with_capacity(WINDOW);
        for _ in 0..count {
            if window.len() == WINDOW {
                window.pop_front();
            }
            let item = loop {
                match pool.take() {
                    Some(item) => break item,
                    None => drop(window.pop_front()),
                }
            };
            window.push_back(black_box(item));
        }
    })
}

/// Half the threads take items, and pass them in batches to the other half, who drop them.
pub fn hand_off(pool: &impl Contender, threads: usize, count: u64) -> Duration {
    let lane = |_| {
        let [empty, full] = [(); 2].map(|()| ArrayQueue::new(BATCHES));
        (0..BATCHES).for_each(|_| _ = empty.push(Vec::with_capacity(BATCH)));
        (empty, full)
    };
    let lanes = Vec::from_iter((0..threads / 2).map(lane));
    time_threads(threads, |index| {
        let (empty, full) = &lanes[index / 2];
        for first in (0..count).step_by(BATCH) {
            if index.is_multiple_of(2) {
                let items = (first..count).take(BATCH).map(|_| pool.take().unwrap());
                pass(empty, full, |batch| batch.extend(items));
            } else {
                pass(full, empty, Vec::clear);
            }
        }
    })
}

fn pass<T>(from: &ArrayQueue<T>, to: &ArrayQueue<T>, change: impl FnOnce(&mut T)) {
    let backoff = Backoff::new();
    let mut batch = loop {
        match from.pop() {
            Some(batch) => break batch,
            None => backoff.snooze(),
        }
    };
    change(&mut batch);
    assert!(to.push(batch).is_ok());
}
