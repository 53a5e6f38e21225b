//! Single-call latencies, and the memory and time that growth takes. It uses CUDA events if there is
//! a GPU.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use common::{nanoseconds, on_threads, publish, quantile, run_sections};
use gpu_event_pool::{Backend, EventPool};

/// Counts Rust's heap, which leaves out the driver's own memory.
struct Counting;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Times each of 200,000 calls. What they return is kept until all threads are done.
fn latencies<R: Send>(name: &str, threads: usize, call: impl Fn() -> R + Sync) {
    let count = 200_000 / threads;
    let runs = on_threads(threads, |_, start| {
        let mut samples = Vec::with_capacity(count);
        start.wait();
        for _ in 0..count {
            let begun = Instant::now();
            let kept = black_box(call());
            samples.push((nanoseconds(begun.elapsed()), kept));
        }
        samples
    });
    let mut samples: Vec<f64> = runs.iter().flatten().map(|(time, _)| *time).collect();
    for (group, fraction) in [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999)] {
        publish(group, name, threads, quantile(&mut samples, fraction));
    }
}

fn single_calls(backend: &impl Backend) {
    for threads in [1, 16] {
        latencies("clock", threads, || ());
        let warm = EventPool::builder(backend.clone()).prewarm(8192).build().unwrap();
        latencies("warm", threads, || drop(black_box(warm.acquire().unwrap())));
        let mutex = Mutex::new(vec![0; threads]);
        latencies("mutex-vec", threads, || {
            let item = mutex.lock().unwrap().pop().unwrap();
            mutex.lock().unwrap().push(item);
        });
        let growing = EventPool::new(backend.clone()).unwrap();
        latencies("growing", threads, || growing.acquire().unwrap());
    }
}

fn growth(backend: &impl Backend) {
    let mut events = Vec::with_capacity(1_000_000);
    let (before, begun) = (LIVE_BYTES.load(Relaxed), Instant::now());
    let pool = EventPool::new(backend.clone()).unwrap();
    for count in [10_000, 100_000, 1_000_000] {
        events.resize_with(count, || pool.acquire().unwrap());
        publish("growth", "time", count, nanoseconds(begun.elapsed()) / count as f64);
        publish(
            "growth",
            "bytes",
            count,
            (LIVE_BYTES.load(Relaxed) - before) as f64 / count as f64,
        );
    }
}

fn run(backend: &impl Backend) {
    run_sections(&[("single-calls", &|| single_calls(backend)), ("growth", &|| growth(backend))]);
}

fn main() {
    #[cfg(feature = "cuda")]
    if gpu_event_pool::cuda::Cuda::is_available() {
        return run(&gpu_event_pool::cuda::Cuda::new(cudarc::driver::CudaContext::new(0).unwrap()));
    }
    println!("# No GPU: the pool holds host events.");
    run(&gpu_event_pool::host::Host::new());
}
