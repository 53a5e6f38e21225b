//! How long a pool takes to change size while other threads launch flat out. Nothing is prewarmed.

mod common;

use std::collections::VecDeque;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use common::gpu::Gpu;
use common::{nanoseconds, on_threads, publish, run_sections};
use cudarc::driver::{CudaStream, result, sys};
use gpu_event_pool::EventPool;
use gpu_event_pool::cuda::Cuda;

const THREADS: usize = 14;
const LAUNCHES_PER_EVENT: [usize; 2] = [1, 32];
const EVENTS_IN_FLIGHT: usize = 64;
/// The threads launch for this long, so a call that waits for them to stop takes about as long.
const ROUND: Duration = Duration::from_millis(150);
const ROUNDS: usize = 5;

fn main() {
    if !Cuda::is_available() {
        return println!("# Not run: this benchmark needs an NVIDIA GPU.");
    }
    let gpu = &Gpu::open();
    run_sections(&[("cold-records", &|| cold_records(gpu)), ("resizing", &|| resizing(gpu))]);
}

/// The slowest record of all rounds, each on a new pool with the default settings.
fn cold_records(gpu: &Gpu) {
    for launches in LAUNCHES_PER_EVENT {
        let round = |_| {
            let pool = new_pool(gpu);
            on_threads(THREADS, |_, start| launch_and_record(gpu, &pool, launches, start))
        };
        let slowest = (0..ROUNDS).flat_map(round).max().unwrap();
        publish("cold-record", &format!("every-{launches}"), THREADS, nanoseconds(slowest));
    }
}

/// A trim of 1,024 events, and the driver's bare call for one event, to which nobody gives way.
fn resizing(gpu: &Gpu) {
    let idle = new_pool(gpu);
    drop(idle.acquire_many(1024).unwrap());
    beside_launches(gpu, "trim", || idle.trim().unwrap());
    let create = || result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).unwrap();
    let event = beside_launches(gpu, "driver-create", create);
    // SAFETY: the event is ours, and unused.
    unsafe { result::event::destroy(event) }.unwrap();
}

/// Times `call` a third of the way through a round, when the launchers' own pool has grown.
fn beside_launches<R>(gpu: &Gpu, name: &str, call: impl FnOnce() -> R) -> R {
    let (pool, start) = (new_pool(gpu), Barrier::new(THREADS + 1));
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| launch_and_record(gpu, &pool, 1, &start));
        }
        start.wait();
        std::thread::sleep(ROUND / 3);
        let (began, result) = (Instant::now(), call());
        publish("beside-launches", name, THREADS, nanoseconds(began.elapsed()));
        start.wait();
        result
    })
}

fn new_pool(gpu: &Gpu) -> EventPool<Cuda> {
    EventPool::new(Cuda::new(gpu.context.clone())).unwrap()
}

/// One thread's round, on a stream of its own. Gives the time of its slowest record.
fn launch_and_record(
    gpu: &Gpu,
    pool: &EventPool<Cuda>,
    launches: usize,
    start: &Barrier,
) -> Duration {
    let stream = gpu.context.new_stream().unwrap();
    let (mut in_flight, mut slowest) = (VecDeque::new(), Duration::ZERO);
    // The driver finishes setting a stream up at its first launch.
    launch(gpu, &stream);
    start.wait();
    let end = Instant::now() + ROUND;
    while Instant::now() < end {
        (0..launches).for_each(|_| launch(gpu, &stream));
        let began = Instant::now();
        in_flight.push_back(pool.record(&stream).unwrap());
        slowest = slowest.max(began.elapsed());
        if in_flight.len() > EVENTS_IN_FLIGHT {
            in_flight.pop_front().unwrap().synchronize().unwrap();
        }
    }
    stream.synchronize().unwrap();
    // Destroying a stream would disturb the records of threads that are still in their round.
    start.wait();
    slowest
}

fn launch(gpu: &Gpu, stream: &CudaStream) {
    let one = (1, 1, 1);
    // SAFETY: `gpu` keeps the kernel alive, and it takes no arguments.
    unsafe {
        result::launch_kernel(gpu.empty_function(), one, one, 0, stream.cu_stream(), &mut [])
    }
    .unwrap();
}
