//! What it costs to get an event or a block of memory and give it back, beside the usual ways.
//!
//! It uses CUDA if there is a GPU. Each time is for one item, as one thread sees it.

mod contenders;
mod patterns;
#[path = "../common/threads.rs"]
mod threads;

use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use contenders::{BareStack, Driver, Fresh};
use criterion::{BenchmarkId, Criterion, SamplingMode};
use crossbeam_queue::ArrayQueue;
use gpu_event_pool::host::Host;
use gpu_event_pool::{EventPool, MemoryPool};
use patterns::{WINDOW, drop_at_once, hand_off, hold_a_window, repeat};
use threads::cores;

/// More than any pattern holds at once, on up to 256 threads.
const PLENTY: usize = 1 << 17;
const BLOCK_BYTES: usize = 4096;

/// A name, and a run that gives the time which that many threads take over that many items each.
type Entry<'a> = (&'a str, &'a dyn Fn(usize, u64) -> Duration);

fn compare(criterion: &mut Criterion, title: String, mut threads: Vec<usize>, entries: &[Entry]) {
    let mut group = criterion.benchmark_group(title);
    // Each sample starts threads, so none should be tiny.
    group.sampling_mode(SamplingMode::Flat);
    threads.dedup();
    for threads in threads {
        for (name, run) in entries {
            group.bench_function(BenchmarkId::new(*name, threads), |bencher| {
                bencher.iter_custom(|count| run(threads, count));
            });
        }
    }
}

/// The rivals, each with that many idle items.
fn rivals(items: usize) -> (Mutex<Vec<usize>>, ArrayQueue<usize>) {
    let queue = ArrayQueue::new(items);
    (0..items).for_each(|item| queue.push(item).unwrap());
    (Mutex::new((0..items).collect()), queue)
}

fn acquire_and_release<D: Driver>(criterion: &mut Criterion, driver: &D) {
    let (pool, (mutex, queue)) = (EventPool::new(driver.backend()).unwrap(), rivals(PLENTY));
    let entries: [Entry; 5] = [
        ("gpu-event-pool", &|threads, count| drop_at_once(&pool, threads, count)),
        ("thread-local", &|threads, count| drop_at_once(&BareStack, threads, count)),
        ("array-queue", &|threads, count| drop_at_once(&queue, threads, count)),
        ("mutex-vec", &|threads, count| drop_at_once(&mutex, threads, count)),
        ("fresh", &|threads, count| drop_at_once(&Fresh(driver), threads, count)),
    ];
    compare(criterion, format!("{}-acquire-release", D::NAME), vec![1, cores()], &entries);
}

fn release_elsewhere<D: Driver>(criterion: &mut Criterion, driver: &D) {
    let (pool, (mutex, queue)) = (EventPool::new(driver.backend()).unwrap(), rivals(PLENTY));
    let entries: [Entry; 4] = [
        ("gpu-event-pool", &|threads, count| hand_off(&pool, threads, count)),
        ("array-queue", &|threads, count| hand_off(&queue, threads, count)),
        ("mutex-vec", &|threads, count| hand_off(&mutex, threads, count)),
        ("fresh", &|threads, count| hand_off(&Fresh(driver), threads, count)),
    ];
    let threads = vec![2, (cores() / 2).max(1) * 2];
    compare(criterion, format!("{}-release-elsewhere", D::NAME), threads, &entries);
}

/// The threads together want twice as many items as there are.
fn at_the_cap<D: Driver>(criterion: &mut Criterion, driver: &D) {
    let cap = cores() * WINDOW / 2;
    let pool = EventPool::builder(driver.backend()).max_events(cap).build().unwrap();
    let (mutex, queue) = rivals(cap);
    let entries: [Entry; 3] = [
        ("gpu-event-pool", &|threads, count| hold_a_window(&pool, threads, count)),
        ("array-queue", &|threads, count| hold_a_window(&queue, threads, count)),
        ("mutex-vec", &|threads, count| hold_a_window(&mutex, threads, count)),
    ];
    compare(criterion, format!("{}-at-cap", D::NAME), vec![cores()], &entries);
}

/// Each thread has its own stream.
fn allocate_and_free<D: Driver>(criterion: &mut Criterion, driver: &D) {
    let memory = MemoryPool::new(&EventPool::new(driver.backend()).unwrap()).unwrap();
    let streams = Vec::from_iter((0..cores()).map(|_| driver.stream()));
    let allocators =
        Vec::from_iter(streams.iter().map(|it| memory.allocator(Arc::clone(it)).unwrap()));
    let ours = |thread: usize| drop(black_box(allocators[thread].alloc(BLOCK_BYTES).unwrap()));
    let fresh = |thread: usize| D::allocate_and_free(&streams[thread], BLOCK_BYTES);
    let entries: [Entry; 2] = [
        ("gpu-event-pool", &|threads, count| repeat(threads, count, ours)),
        ("fresh", &|threads, count| repeat(threads, count, fresh)),
    ];
    compare(criterion, format!("{}-allocate-free", D::NAME), vec![1, cores()], &entries);
}

fn run(driver: &impl Driver) {
    let criterion = &mut Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_millis(1200))
        .sample_size(30)
        .nresamples(20_000)
        .configure_from_args();
    acquire_and_release(criterion, driver);
    release_elsewhere(criterion, driver);
    at_the_cap(criterion, driver);
    allocate_and_free(criterion, driver);
    criterion.final_summary();
}

fn main() {
    #[cfg(feature = "cuda")]
    if gpu_event_pool::cuda::Cuda::is_available() {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        // SAFETY: no kernel runs. With tracking on, each fresh block would also pay for two events.
        unsafe { context.disable_event_tracking() };
        return run(&context);
    }
    eprintln!("No GPU: the pools are on the host back end, and `fresh` is only a heap allocation.");
    run(&Host::new());
}
