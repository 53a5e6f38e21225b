//! Shuffled, paired rounds on pinned threads.
//!
//! A machine's pace drifts by more than the few percent that these benchmarks look for. So every
//! variant takes one short turn in each round, and is compared only with the others of that round.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::figures::{nanoseconds, publish, publish_median};
use super::sections::budget;
use super::threads::{on_threads, pin};

const WARM_UP_ROUNDS: usize = 1;
const FEWEST_ROUNDS: usize = 3;

/// A name, and a turn that gives its nanoseconds for each operation.
pub type Variant<'a> = (&'static str, &'a dyn Fn() -> f64);

/// The nanoseconds that `work` takes for each of its `count` operations.
pub fn time_each(count: usize, work: impl FnOnce()) -> f64 {
    let begun = Instant::now();
    work();
    nanoseconds(begun.elapsed()) / count as f64
}

/// Keeps the threads of one comparison in step.
pub struct Turns {
    threads: usize,
    time: Duration,
    turn_over: Barrier,
    /// Counts the threads that have woken, over all turns.
    awake: AtomicUsize,
    /// Written before a barrier and read after it, which orders the two.
    is_time_up: AtomicBool,
}

impl Turns {
    /// Runs the rounds. Every thread must give the same variants in the same order.
    pub fn take(&self, variants: &[Variant<'_>]) -> Rounds {
        let mut times = vec![Vec::new(); variants.len()];
        let mut order: Vec<_> = (0..variants.len()).collect();
        // The same seed gives every thread the same order.
        let mut random = fastrand::Rng::with_seed(1);
        let begun = Instant::now();
        for round in 1.. {
            random.shuffle(&mut order);
            for &index in &order {
                self.start_together();
                let time = variants[index].1();
                times[index].extend((round > WARM_UP_ROUNDS).then_some(time));
            }
            if self.agree(round >= WARM_UP_ROUNDS + FEWEST_ROUNDS && begun.elapsed() > self.time) {
                break;
            }
        }
        let names = variants.iter().map(|(name, _)| *name).collect();
        Rounds { threads: self.threads, names, times }
    }

    /// Threads that finish early sleep, so as not to slow the rest. They wake at different moments.
    fn start_together(&self) {
        self.turn_over.wait();
        let all = (self.awake.fetch_add(1, Relaxed) + 1).next_multiple_of(self.threads);
        while self.awake.load(Relaxed) < all {
            std::thread::yield_now();
        }
    }

    /// Gives every thread the same one's answer.
    fn agree(&self, is_time_up: bool) -> bool {
        if self.turn_over.wait().is_leader() {
            self.is_time_up.store(is_time_up, Relaxed);
        }
        self.turn_over.wait();
        self.is_time_up.load(Relaxed)
    }
}

/// Has each thread set up its variants and call [`Turns::take`], which runs for about `seconds`.
/// A turn's time is the mean over the threads.
pub fn paired(threads: usize, seconds: f64, each: impl Fn(&Turns) -> Rounds + Sync) -> Rounds {
    let turns = Turns {
        threads,
        time: budget(seconds),
        turn_over: Barrier::new(threads),
        awake: AtomicUsize::new(0),
        is_time_up: AtomicBool::new(false),
    };
    let mut all = on_threads(threads, |index, _| {
        pin(index, threads);
        each(&turns)
    });
    let mut mean = all.pop().unwrap();
    for (variant, times) in mean.times.iter_mut().enumerate() {
        for (round, time) in times.iter_mut().enumerate() {
            *time += all.iter().map(|other| other.times[variant][round]).sum::<f64>();
            *time /= threads as f64;
        }
    }
    mean
}

/// Each variant's time in each round.
pub struct Rounds {
    threads: usize,
    names: Vec<&'static str>,
    times: Vec<Vec<f64>>,
}

impl Rounds {
    fn of(&self, name: &str) -> &[f64] {
        &self.times[self.names.iter().position(|known| *known == name).unwrap()]
    }

    /// Publishes each variant's time as `NAME`, and its ratio to the first one as `NAME:FIRST`.
    pub fn publish(&self, group: &str) -> &Self {
        publish(group, "rounds", self.threads, self.times[0].len() as f64);
        for (name, times) in self.names.iter().zip(&self.times) {
            publish_median(group, name, self.threads, times.clone());
        }
        for name in &self.names[1..] {
            self.publish_ratio(group, name, self.names[0]);
        }
        self
    }

    pub fn publish_ratio(&self, group: &str, top: &str, bottom: &str) -> &Self {
        let ratios = self.of(top).iter().zip(self.of(bottom)).map(|(top, bottom)| top / bottom);
        publish_median(group, &format!("{top}:{bottom}"), self.threads, ratios.collect());
        self
    }
}
