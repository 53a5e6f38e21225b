//! Our pool and its peers in each pattern.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_queue::ArrayQueue;
use gpu_event_pool::{Backend, EventPool};
use lockfree_object_pool::LinearObjectPool;

use crate::common::{Variant, cores, paired, time_each};
use crate::contenders::{BareStack, CAPACITY, Contender, Slabbed, ThreadLocalPool, Zero};
use crate::patterns::{Lane, drop_at_once, window};

/// The items in a turn, for pools that take nanoseconds and for those that can take microseconds.
/// Both are whole numbers of hand-off batches.
const MANY: usize = 128 * 1024;
const FEW: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    Drop,
    Window,
    HandOff,
}

/// A name, and a turn for the thread with that index, which gives its nanoseconds for each item.
type Entry<'a> = (&'static str, Box<dyn Fn(usize) -> f64 + Sync + 'a>);

fn entry<'a, const N: usize>(
    (pattern, threads): (Pattern, usize),
    name: &'static str,
    pools: &'a [impl Contender; N],
    count: usize,
) -> Entry<'a> {
    let lanes: Vec<_> = (0..threads / 2).map(|_| Lane::new()).collect();
    let turn = move |index: usize| match pattern {
        Pattern::Drop => drop_at_once(pools, count),
        Pattern::Window => window(pools, count),
        Pattern::HandOff if index.is_multiple_of(2) => {
            lanes[index / 2].fill(count, || pools[0].take());
        }
        Pattern::HandOff => lanes[index / 2].clear(count),
    };
    (name, Box::new(move |index| time_each(count, || turn(index))))
}

fn compare(
    backend: &impl Backend,
    no_pool: &impl Contender,
    group: &str,
    case @ (pattern, threads): (Pattern, usize),
) {
    let new_pool = || EventPool::new(backend.clone()).unwrap();
    let (ours, four) = ([new_pool()], [(); 4].map(|()| new_pool()));
    let thread_local = [ThreadLocalPool::default()];
    let slab = [sharded_slab::Pool::<Slabbed>::new()];
    let lockfree = [LinearObjectPool::new(|| 0, |_| {})];
    let queue = [ArrayQueue::new(CAPACITY)];
    let opool = [opool::Pool::new(CAPACITY, Zero)];
    let mutex = [Mutex::new(Vec::with_capacity(CAPACITY))];
    let mut entries = vec![
        entry(case, "gpu-event-pool", &ours, MANY),
        entry(case, "thread-local", &thread_local, MANY),
        entry(case, "sharded-slab", &slab, MANY / 4),
        entry(case, "lockfree-object-pool", &lockfree, FEW),
        entry(case, "array-queue", &queue, FEW),
        entry(case, "opool", &opool, FEW),
        entry(case, "mutex-vec", &mutex, FEW),
        entry(case, "fresh", std::array::from_ref(no_pool), FEW),
    ];
    if pattern != Pattern::HandOff {
        entries.push(entry(case, "bare", &[BareStack], MANY));
        entries.push(entry(case, "four", &four, MANY));
    }

    let started = AtomicUsize::new(0);
    paired(threads, if threads > 4 { 3.0 } else { 0.7 }, |turns| {
        let index = started.fetch_add(1, Relaxed);
        let own: Vec<_> = entries.iter().map(|(name, turn)| (*name, move || turn(index))).collect();
        turns.take(&own.iter().map(|(name, turn)| (*name, turn as _)).collect::<Vec<Variant>>())
    })
    .publish(group);
}

pub fn run(backend: &impl Backend, no_pool: &impl Contender) {
    let patterns: [(_, _, &[usize]); 3] = [
        ("drop", Pattern::Drop, &[1, 4, 16]),
        ("window", Pattern::Window, &[1, 16]),
        ("hand-off", Pattern::HandOff, &[2, 16]),
    ];
    for (group, pattern, thread_counts) in patterns {
        for &threads in thread_counts.iter().filter(|&&threads| threads <= cores()) {
            compare(backend, no_pool, group, (pattern, threads));
        }
    }
}
