//! Our pool and its peers in each pattern, sampled by criterion.

use std::sync::Mutex;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode};
use crossbeam_queue::ArrayQueue;
use gpu_event_pool::{Backend, EventPool};
use lockfree_object_pool::LinearObjectPool;

use crate::common::{budget, nanoseconds, publish_median, time_threads};
use crate::contenders::{CAPACITY, Contender, Slabbed, ThreadLocalPool, Zero};
use crate::{patterns, thread_counts};

const SAMPLES: usize = 15;

/// Measures `run` at each thread count, on a fresh pool.
fn cells<C>(
    (pattern, name): (&str, &str),
    new_pool: impl Fn() -> C,
    run: impl Fn(&[C; 1], usize, usize) -> Duration,
) {
    let mut criterion = Criterion::default()
        .sample_size(SAMPLES)
        // With less, starting 16 threads dominates the samples.
        .warm_up_time(Duration::from_millis(120))
        .measurement_time(budget(0.3).max(Duration::from_millis(100)))
        .nresamples(2000);
    let mut group = criterion.benchmark_group(pattern);
    group.sampling_mode(SamplingMode::Flat);
    for threads in thread_counts([1, 2, 4, 16]) {
        let (pool, mut times) = ([new_pool()], Vec::new());
        group.bench_function(BenchmarkId::new(name, threads), |bencher| {
            bencher.iter_custom(|count| {
                let time = run(&pool, threads, count as usize);
                times.push(nanoseconds(time) / count as f64);
                time
            });
        });
        // The earlier calls were criterion's warm-up.
        publish_median(pattern, name, threads, times.split_off(times.len() - SAMPLES));
    }
}

pub fn all_patterns<C: Contender>(name: &str, new_pool: impl Fn() -> C) {
    cells(("drop", name), &new_pool, |pool, threads, count| {
        time_threads(threads, |_| patterns::drop_at_once(pool, count))
    });
    cells(("window", name), &new_pool, |pool, threads, count| {
        time_threads(threads, |_| patterns::window(pool, count))
    });
    cells(("hand-off", name), &new_pool, |[pool], threads, count| {
        patterns::hand_off(pool, threads, count)
    });
}

pub fn run(backend: &impl Backend) {
    all_patterns("gpu-event-pool", || EventPool::new(backend.clone()).unwrap());
    all_patterns("thread-local", ThreadLocalPool::default);
    all_patterns("mutex-vec", || Mutex::new(Vec::with_capacity(CAPACITY)));
    all_patterns("array-queue", || ArrayQueue::new(CAPACITY));
    all_patterns("opool", || opool::Pool::new(CAPACITY, Zero));
    all_patterns("lockfree-object-pool", || LinearObjectPool::new(|| 0, |_| {}));
    all_patterns("sharded-slab", sharded_slab::Pool::<Slabbed>::new);
}
