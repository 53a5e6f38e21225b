//! Events that each replay records or waits on.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUgraphInstantiate_flags;
use cudarc::driver::{CudaStream, result};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{Error, PooledEvent, Reactor, Status};

use crate::support::Rig;
use crate::support::checks::{RigExt, assert_error};
use crate::support::gpu::Gpu;
use crate::{block_on, capture, eventually, replay, timing_pool, word};

fn record_external(event: &mut PooledEvent<Cuda>, stream: &CudaStream) -> Result<(), Error> {
    // SAFETY: each test captures on one thread.
    unsafe { event.record_external(stream) }
}

fn wait_external(event: &mut PooledEvent<Cuda>, stream: &CudaStream) -> Result<(), Error> {
    // SAFETY: each test captures on one thread.
    unsafe { event.enqueue_wait_external(stream) }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_status_follows_each_replay() {
    let gpu = &Gpu::new();
    let (pool, stream, other) = (gpu.pool(), gpu.stream(), gpu.stream());
    let (mut event, one, count, seen) =
        (pool.acquire().unwrap(), word(gpu, 1), gpu.word(), gpu.word());
    let graph = capture(&stream, || {
        gpu.add(&stream, count, one);
        record_external(&mut event, &stream).unwrap();
        assert_eq!(event.status().unwrap(), Status::Complete);
        assert_error!(event.enqueue_wait(&stream), Captured);
    });
    for replays in 1..=5 {
        let gate = gpu.shut(&stream);
        graph.launch().unwrap();
        assert_eq!(event.status().unwrap(), Status::Pending);
        event.enqueue_wait(&other).unwrap();
        gpu.add(&other, seen, count);
        gate.open();
        event.synchronize().unwrap();
        assert_eq!(count.load(SeqCst), replays);
        other.synchronize().unwrap();
    }
    assert_eq!(seen.load(SeqCst), 1 + 2 + 3 + 4 + 5);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_reactor_infers_nothing_from_where_it_was_captured() {
    let gpu = &Gpu::new();
    let (pool, stream, reactor) = (gpu.pool(), gpu.stream(), Reactor::new().unwrap());
    let mut event = pool.acquire().unwrap();
    let graph = capture(&stream, || {
        gpu.empty(&stream);
        record_external(&mut event, &stream).unwrap();
    });
    // Recorded after the capture, yet ahead of the replay.
    let earlier = pool.record(&stream).unwrap();
    let gate = gpu.shut(&stream);
    graph.launch().unwrap();
    let event = Arc::new(event);
    let replayed = reactor.wait(event.clone());
    block_on(reactor.wait(earlier)).unwrap();
    assert_eq!(event.status().unwrap(), Status::Pending);
    gate.open();
    block_on(replayed).unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_replay_waits_for_the_latest_record() {
    let gpu = &Gpu::new();
    let (pool, stream, producer) = (gpu.pool(), gpu.stream(), gpu.stream());
    let (one, produced, consumed) = (word(gpu, 1), gpu.word(), gpu.word());
    let mut ready = pool.record(&producer).unwrap();
    let graph = capture(&stream, || {
        assert_error!(wait_external(&mut pool.acquire().unwrap(), &stream), NotRecorded);
        assert_error!(wait_external(&mut pool.record(&stream).unwrap(), &stream), Captured);
        wait_external(&mut ready, &stream).unwrap();
        gpu.add(&stream, consumed, produced);
    });
    for _ in 0..5 {
        let gate = gpu.shut(&producer);
        gpu.add(&producer, produced, one);
        ready.record(&producer).unwrap();
        graph.launch().unwrap();
        let done = pool.record(&stream).unwrap();
        assert!(!done.wait_timeout(Duration::from_millis(2)).unwrap());
        gate.open();
        done.synchronize().unwrap();
    }
    assert_eq!(consumed.load(SeqCst), 1 + 2 + 3 + 4 + 5);
    drop(ready);
    assert_eq!(pool.stats().leased, 1);
    drop(graph);
    eventually(|| pool.stats().leased == 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_event_returns_only_after_the_graph_its_executables_and_their_replays() {
    let gpu = &Gpu::new();
    let (pool, stream) = (timing_pool(gpu, 1), gpu.stream());
    let graph = capture(&stream, || {
        gpu.empty(&stream);
        record_external(&mut pool.acquire().unwrap(), &stream).unwrap();
    });
    // SAFETY: the graph is alive.
    let executable =
        unsafe { result::graph::instantiate(graph.cu_graph(), CUgraphInstantiate_flags(0)) }
            .unwrap();
    drop(graph);
    assert_error!(pool.acquire(), Exhausted);
    let gate = gpu.shut(&stream);
    // SAFETY: both are alive, and an executable may be destroyed in flight.
    unsafe {
        result::graph::launch(executable, stream.cu_stream()).unwrap();
        result::graph::exec_destroy(executable).unwrap();
    }
    assert_eq!(pool.trim().unwrap(), 0);
    assert_error!(pool.acquire(), Exhausted);
    gate.open();
    stream.synchronize().unwrap();
    eventually(|| pool.stats().idle == 1);
    let mut event = pool.acquire().unwrap();
    assert_eq!(event.status().unwrap(), Status::Unrecorded);
    event.record(&stream).unwrap();
    event.synchronize().unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_graph_can_be_a_pools_last_user() {
    let gpu = &Gpu::new();
    let stream = gpu.stream();
    let users = Arc::strong_count(&gpu.context);
    let graph = capture(&stream, || {
        gpu.empty(&stream);
        record_external(&mut gpu.pool().acquire().unwrap(), &stream).unwrap();
    });
    replay(&graph, &stream);
    assert!(Arc::strong_count(&gpu.context) > users);
    drop(graph);
    eventually(|| Arc::strong_count(&gpu.context) == users);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn they_time_the_kernels_of_each_replay() {
    let gpu = &Gpu::new();
    const DELAY: Duration = Duration::from_millis(3);
    let (pool, stream) = (timing_pool(gpu, 2), gpu.stream());
    let (mut start, mut end) = (pool.record(&stream).unwrap(), pool.record(&stream).unwrap());
    end.elapsed_since(&start).unwrap();
    let graph = capture(&stream, || {
        record_external(&mut start, &stream).unwrap();
        gpu.delay(&stream, DELAY);
        record_external(&mut end, &stream).unwrap();
    });
    assert_error!(end.elapsed_since(&start), NotRecorded);
    for _ in 0..3 {
        let (begun, gate) = (Instant::now(), gpu.shut(&stream));
        graph.launch().unwrap();
        assert_eq!(end.try_elapsed_since(&start).unwrap(), None);
        gate.open();
        let elapsed = end.elapsed_since(&start).unwrap();
        assert!((DELAY.mul_f64(0.99)..begun.elapsed()).contains(&elapsed), "{elapsed:?}");
        assert_error!(start.elapsed_since(&end), Reversed);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn outside_a_capture_they_are_ordinary_calls() {
    let gpu = &Gpu::new();
    let (pool, first, then) = (gpu.pool(), gpu.stream(), gpu.stream());
    let (mut event, gate) = (pool.acquire().unwrap(), gpu.shut(&first));
    record_external(&mut event, &first).unwrap();
    wait_external(&mut event, &then).unwrap();
    drop(event);
    assert_eq!(pool.stats().leased, 0);
    let done = pool.record(&then).unwrap();
    assert_eq!(done.status().unwrap(), Status::Pending);
    gate.open();
    done.synchronize().unwrap();
}
