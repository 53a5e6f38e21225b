//! The cost of acquire and release, beside other pools. It uses CUDA events if there is a GPU.

#[path = "../common/mod.rs"]
mod common;
mod contenders;
mod patterns;

use std::sync::Mutex;
use std::time::Duration;

use contenders::{CAPACITY, Contender, Slabbed, Zero};
use criterion::{BenchmarkId, Criterion, SamplingMode};
use crossbeam_queue::ArrayQueue;
use gpu_event_pool::host::Host;
use gpu_event_pool::{Backend, EventPool};
use lockfree_object_pool::LinearObjectPool;

/// Measures `run` at each thread count that the machine has cores for, on a fresh subject.
fn cells<S>(
    criterion: &mut Criterion,
    (group, name): (&str, &str),
    subject: impl Fn() -> S,
    run: impl Fn(&S, usize, u64) -> Duration,
) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut group = criterion.benchmark_group(group);
    group.sampling_mode(SamplingMode::Flat);
    for threads in [1, 2, 4, 16].into_iter().filter(|&threads| threads <= cores) {
        let subject = subject();
        group.bench_function(BenchmarkId::new(name, threads), |bencher| {
            bencher.iter_custom(|count| run(&subject, threads, count));
        });
    }
}

fn all_patterns<C: Contender>(criterion: &mut Criterion, name: &str, pool: impl Fn() -> C) {
    cells(criterion, ("drop", name), &pool, patterns::drop_at_once);
    cells(criterion, ("window", name), || [pool()], patterns::window);
    cells(criterion, ("hand-off", name), &pool, patterns::hand_off);
}

fn ours(criterion: &mut Criterion, backend: &impl Backend) {
    let pool = || EventPool::new(backend.clone()).unwrap();
    all_patterns(criterion, "gpu-event-pool", pool);
    cells(criterion, ("in-turn", "one"), || [pool()], patterns::in_turn);
    cells(criterion, ("in-turn", "four"), || [(); 4].map(|()| pool()), patterns::in_turn);
    cells(criterion, ("window", "four"), || [(); 4].map(|()| pool()), patterns::window);
}

fn peers(criterion: &mut Criterion) {
    all_patterns(criterion, "mutex-vec", || Mutex::new(Vec::with_capacity(CAPACITY)));
    all_patterns(criterion, "array-queue", || ArrayQueue::new(CAPACITY));
    all_patterns(criterion, "opool", || opool::Pool::new(CAPACITY, Zero));
    all_patterns(criterion, "lockfree-object-pool", || LinearObjectPool::new(|| 0, |_| {}));
    all_patterns(criterion, "sharded-slab", sharded_slab::Pool::<Slabbed>::new);
}

/// Gives `false` if there is no GPU.
#[cfg(feature = "cuda")]
fn on_gpu(criterion: &mut Criterion) -> bool {
    use std::hint::black_box;

    use gpu_event_pool::cuda::{Cuda, Pools};

    fn repeat<R>(threads: usize, count: u64, call: impl Fn() -> R + Sync) -> Duration {
        common::time_threads(threads, |_| (0..count).for_each(|_| drop(black_box(call()))))
    }

    if !Cuda::is_available() {
        return false;
    }
    let context = cudarc::driver::CudaContext::new(0).unwrap();
    ours(criterion, &Cuda::new(context.clone()));
    all_patterns(criterion, "cudarc-new-event", || context.clone());
    cells(criterion, ("lookup", "pools"), Pools::new, |pools, threads, count| {
        repeat(threads, count, || pools.acquire(&context).unwrap())
    });

    let stream = context.new_stream().unwrap();
    let pool = EventPool::new(Cuda::new(context.clone())).unwrap();
    let mark = pool.timeline(stream.clone()).unwrap().mark().unwrap();
    let event = stream.record_event(None).unwrap();
    event.synchronize().unwrap();
    cells(
        criterion,
        ("query", "mark"),
        || &mark,
        |mark, threads, count| repeat(threads, count, || black_box(mark).is_complete().unwrap()),
    );
    cells(
        criterion,
        ("query", "driver"),
        || &event,
        |event, threads, count| {
            common::time_threads(threads, |_| {
                (0..count).for_each(|_| {
                    // SAFETY: the event is alive.
                    unsafe { cudarc::driver::result::event::query(event.cu_event()) }.unwrap()
                });
            })
        },
    );
    true
}

#[cfg(not(feature = "cuda"))]
fn on_gpu(_: &mut Criterion) -> bool {
    false
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(15)
        .warm_up_time(Duration::from_millis(120))
        .measurement_time(Duration::from_millis(450))
        .nresamples(2000)
        .configure_from_args();
    if !on_gpu(&mut criterion) {
        println!("No GPU: our pool holds host events.");
        ours(&mut criterion, &Host::new());
    }
    peers(&mut criterion);
    criterion.final_summary();
}
