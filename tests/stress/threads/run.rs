//! The threads and the clock of one scenario.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::lab::Lab;

pub struct Run {
    pub lab: Lab,
    pub threads: usize,
    time: Duration,
    operations: AtomicUsize,
}

impl Run {
    pub fn new(lab: Lab, threads: usize, time: Duration) -> Self {
        Self { lab, threads, time, operations: AtomicUsize::new(0) }
    }

    /// Events acquired, or marks, futures or buffers seen through.
    pub fn operations(&self) -> usize {
        self.operations.load(Relaxed)
    }

    /// Each thread calls `set_up` with its index, and repeats the resulting round at least once and
    /// until the time is up. A round gets a random number and returns its operations.
    ///
    /// Nothing here orders one thread's rounds against another's.
    pub fn on_each_thread<R: FnMut(usize) -> usize>(&self, set_up: impl Fn(usize) -> R + Sync) {
        let is_over = AtomicBool::new(false);
        let work = |index| {
            let (mut round, mut random) = (set_up(index), Random::new(index));
            let mut operations = round(random.next());
            while !is_over.load(Relaxed) {
                operations += round(random.next());
            }
            self.operations.fetch_add(operations, Relaxed);
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..self.threads).map(|i| scope.spawn(move || work(i))));
            thread::sleep(self.time);
            is_over.store(true, Relaxed);
            // Unlike the end of the scope, a join also waits for thread-local destructors.
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }

    /// For rounds that start their own threads.
    pub fn repeat(&self, mut round: impl FnMut(usize) -> usize) {
        let (start, mut random) = (Instant::now(), Random::new(0));
        while self.operations() == 0 || start.elapsed() < self.time {
            self.operations.fetch_add(round(random.next()), Relaxed);
        }
    }
}

/// Xorshift.
pub struct Random(u32);

impl Random {
    pub fn new(seed: usize) -> Self {
        Self((seed as u32 + 1).wrapping_mul(0x9E37_79B9))
    }

    pub fn next(&mut self) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 17;
        self.0 ^= self.0 << 5;
        self.0 as usize
    }
}
