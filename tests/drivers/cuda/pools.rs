//! A pool for each context.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;

use cudarc::driver::CudaContext;
use gpu_event_pool::Backend;
use gpu_event_pool::cuda::Pools;

use crate::support::Rig;
use crate::support::checks::{assert_error, on_threads};
use crate::support::gpu::Gpu;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn racing_first_uses_make_one_pool_for_each_context() {
    let gpu = &Gpu::new();
    let (pools, start) = (Pools::new(), Barrier::new(8));
    // The second is another `Arc` of the same primary context.
    let streams =
        [gpu.stream(), CudaContext::new(0).unwrap().default_stream(), gpu.foreign_stream()];
    let record_all = || {
        start.wait();
        streams.each_ref().map(|stream| pools.record(stream).unwrap())
    };
    let events = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(record_all)).map(|thread| thread.join().unwrap())
    });
    events.iter().flatten().for_each(|event| event.synchronize().unwrap());
    assert_eq!(pools.pool(&gpu.context).unwrap().stats().leased, 16);
    assert_eq!(pools.pool(gpu.second_context()).unwrap().stats().leased, 8);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn removing_an_entry_lets_its_context_go() {
    let gpu = &Gpu::new();
    let (pools, stream) = (Pools::new(), gpu.stream());
    let users = Arc::strong_count(&gpu.context);
    let event = pools.record(&stream).unwrap();
    assert!(pools.remove(gpu.second_context()).is_none());
    assert_error!(pools.remove(&gpu.context).unwrap().close(), InUse);
    event.synchronize().unwrap();
    drop(event);
    assert_eq!(Arc::strong_count(&gpu.context), users);
    pools.record(&stream).unwrap().synchronize().unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_thread_that_used_a_removed_pool_neither_keeps_it_nor_uses_it_again() {
    let gpu = &Gpu::new();
    let (pools, turn) = (Pools::new(), Barrier::new(2));
    let users = Arc::strong_count(&gpu.context);
    let warm_up = || (0..3).for_each(|_| drop(pools.acquire(&gpu.context).unwrap()));
    let (closed, users_left) = thread::scope(|scope| {
        scope.spawn(|| {
            warm_up();
            turn.wait();
            turn.wait();
            let _lease = pools.acquire(&gpu.context).unwrap();
            assert_eq!(pools.pool(&gpu.context).unwrap().stats().leased, 1);
        });
        turn.wait();
        let closed = pools.remove(&gpu.context).map(|pool| pool.close());
        let users_left = Arc::strong_count(&gpu.context);
        turn.wait();
        (closed, users_left)
    });
    closed.unwrap().unwrap();
    assert_eq!(users_left, users);

    // A pool that outlives its removal still has events with this thread.
    warm_up();
    let removed = pools.remove(&gpu.context).unwrap();
    let _lease = pools.acquire(&gpu.context).unwrap();
    assert_eq!(removed.stats().leased, 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_set_and_context_gets_its_own_events_when_used_in_turn() {
    let gpu = &Gpu::new();
    let streams = [gpu.stream(), gpu.foreign_stream()];
    for count in [1, 2, 12] {
        let mut sets: Vec<_> = (0..count).map(|_| Pools::new()).collect();
        for _ in 0..5 {
            sets.rotate_left(1);
            for (pools, stream) in
                sets.iter().flat_map(|pools| streams.iter().map(move |stream| (pools, stream)))
            {
                let _lease = pools.record(stream).unwrap();
                assert_eq!(pools.pool(stream.context()).unwrap().stats().leased, 1);
            }
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn removals_race_with_records() {
    let gpu = &Gpu::new();
    let (pools, stream, is_over) = (Pools::new(), gpu.stream(), AtomicBool::new(false));
    let users = Arc::strong_count(&gpu.context);
    on_threads(5, |index| {
        if index == 0 {
            let mut removed = 0;
            while removed < 300 {
                removed += usize::from(pools.remove(&gpu.context).is_some());
            }
            is_over.store(true, Relaxed);
        }
        while !is_over.load(Relaxed) {
            (0..100).for_each(|_| drop(pools.acquire(&gpu.context).unwrap()));
            pools.record(&stream).unwrap().synchronize().unwrap();
        }
    });
    drop(pools);
    assert_eq!(Arc::strong_count(&gpu.context), users);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_thread_that_uses_one_context_keeps_no_other_contexts_pool() {
    let gpu = &Gpu::new();
    let (pools, other, is_over) = (Pools::new(), gpu.second_context(), AtomicBool::new(false));
    let refusals = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                drop(pools.acquire(&gpu.context).unwrap());
            }
        });
        let close_anew =
            || pools.pool(other).map(drop).and_then(|()| pools.remove(other).unwrap().close());
        let refusals = (0..200).filter(|_| close_anew().is_err()).count();
        is_over.store(true, Relaxed);
        refusals
    });
    assert_eq!(refusals, 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn settings_reach_every_pool() {
    static POOLS: Pools = Pools::with_settings(|pool| pool.blocking_sync(true).max_events(2));
    let gpu = &Gpu::new();
    for stream in [gpu.stream(), gpu.foreign_stream()] {
        let leases = [(); 2].map(|()| POOLS.record(&stream).unwrap());
        assert_error!(POOLS.record(&stream), Exhausted);
        leases[1].synchronize().unwrap();
        let pool = POOLS.remove(stream.context()).unwrap();
        assert!(format!("{pool:?}").contains("blocking_sync: true"));
        assert!(pool.backend().is_idle(&stream).unwrap());
    }
    let invalid = Pools::with_settings(|pool| pool.max_events(0));
    assert_error!(invalid.acquire(&gpu.context), InvalidConfig);
    assert!(invalid.remove(&gpu.context).is_none());
}
