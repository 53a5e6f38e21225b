//! The ways in which threads take and drop items.

use std::hint::{black_box, spin_loop};

use crossbeam_queue::ArrayQueue;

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

/// The batches that go round between a thread that takes items and one that drops them.
pub struct Lane<T> {
    empty: ArrayQueue<Vec<T>>,
    full: ArrayQueue<Vec<T>>,
}

impl<T> Lane<T> {
    pub fn new() -> Self {
        let [empty, full] = [(); 2].map(|()| ArrayQueue::new(BATCHES));
        (0..BATCHES).for_each(|_| _ = empty.push(Vec::with_capacity(BATCH)));
        Self { empty, full }
    }

    #[inline(never)]
    pub fn fill(&self, count: usize, take: impl Fn() -> T) {
        for _ in 0..count / BATCH {
            pass(&self.empty, &self.full, |batch| batch.extend((0..BATCH).map(|_| take())));
        }
    }

    #[inline(never)]
    pub fn clear(&self, count: usize) {
        (0..count / BATCH).for_each(|_| pass(&self.full, &self.empty, Vec::clear));
    }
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
