//! Nothing that we do breaks a graph capture. `capture` panics if one is invalidated.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUstreamCaptureMode};
use gpu_event_pool::cuda::Cuda;
use gpu_event_pool::{EventPool, PooledEvent, Recycler, Status};

use crate::support::Rig;
use crate::support::checks::{RigExt, assert_error};
use crate::support::gpu::{Gpu, driver_function};
use crate::{capture, replay, settle, through_reactor, timing_pool, word};

fn assert_host_calls_refused(event: &Arc<PooledEvent<Cuda>>, other: &PooledEvent<Cuda>) {
    assert_eq!(event.status().unwrap(), Status::Captured);
    assert_error!(event.is_complete(), Captured);
    assert_error!(event.synchronize(), Captured);
    assert_error!(event.wait_timeout(Duration::ZERO), Captured);
    assert_error!(event.elapsed_since(other), Captured);
    assert_error!(other.try_elapsed_since(event), Captured);
    assert_error!(through_reactor(event.clone()), Captured);
    let recycler = Recycler::new(1, || Ok(()));
    recycler.take().unwrap().release_after(event.clone());
    drop(recycler.take().unwrap());
    assert_eq!(recycler.stats().created, 2);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_fork_and_join_replays_while_its_events_serve_other_work() {
    let gpu = &Gpu::new();
    let pool = timing_pool(gpu, 1);
    let (main, side, other) = (gpu.stream(), gpu.stream(), gpu.stream());
    let (one, count, sum, total) = (word(gpu, 1), gpu.word(), gpu.word(), gpu.word());
    let graph = capture(&main, || {
        gpu.add(&main, count, one);
        pool.order(&main, &side).unwrap();
        gpu.delay(&side, Duration::from_micros(50));
        gpu.add(&side, sum, count);
        pool.order(&side, &main).unwrap();
        gpu.add(&main, total, sum);
    });
    for _ in 0..200 {
        graph.launch().unwrap();
        gpu.empty(&other);
        pool.record(&other).unwrap().synchronize().unwrap();
    }
    main.synchronize().unwrap();
    assert_eq!(total.load(SeqCst), (1..=200).map(|n| n * (n + 1) / 2).sum::<u32>());
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_captured_lease_refuses_host_calls_and_recycles_cleanly() {
    let gpu = &Gpu::new();
    let (pool, stream, other) = (timing_pool(gpu, 2), gpu.stream(), gpu.stream());
    let (plain, one, count) = (pool.record(&stream).unwrap(), word(gpu, 1), gpu.word());
    let mut captured = None;
    let graph = capture(&stream, || {
        gpu.add(&stream, count, one);
        let event = captured.insert(Arc::new(pool.record(&stream).unwrap()));
        assert_eq!(event.stream_id(), plain.stream_id());
        assert_host_calls_refused(event, &plain);
        event.enqueue_wait(&stream).unwrap();
        assert_error!(event.enqueue_wait(&gpu.context.default_stream()), Captured);
    });
    let event = captured.unwrap();
    assert_host_calls_refused(&event, &plain);
    assert_error!(event.enqueue_wait(&other), Captured);
    capture(&other, || {
        gpu.empty(&other);
        assert_error!(event.enqueue_wait(&other), Captured);
    });
    replay(&graph, &stream);
    assert_eq!(count.load(SeqCst), 1);
    drop(graph);
    assert_error!(event.enqueue_wait(&other), Captured);

    drop(event);
    settle();
    let mut recycled = pool.acquire().unwrap();
    assert_eq!(recycled.status().unwrap(), Status::Unrecorded);
    recycled.record(&stream).unwrap();
    recycled.elapsed_since(&plain).unwrap();
    drop((recycled, plain));
    pool.close().unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_capturing_stream_refuses_what_would_break_it() {
    let gpu = &Gpu::new();
    let (pool, stream, other) = (timing_pool(gpu, 64), gpu.stream(), gpu.stream());
    let (timeline, elsewhere) =
        (pool.timeline(stream.clone()).unwrap(), pool.timeline(other.clone()).unwrap());
    let (before, own_mark) = (pool.record(&stream).unwrap(), timeline.mark().unwrap());
    let (passed, kept) = (elsewhere.mark().unwrap(), Arc::new(()));
    passed.synchronize().unwrap();
    let (mut timer, one, count) = (pool.timer().unwrap(), word(gpu, 1), gpu.word());
    let graph = capture(&stream, || {
        timer.start(&stream).unwrap();
        gpu.add(&stream, count, one);
        timer.stop(&stream).unwrap();
        assert_error!(timer.try_elapsed(), Captured);
        assert_error!(timer.elapsed(), Captured);
        assert_error!(before.enqueue_wait(&stream), Captured);
        assert_error!(passed.enqueue_wait(&stream), Captured);
        assert_error!(own_mark.enqueue_wait(&stream), Captured);
        assert_error!(pool.order(&other, &stream), Captured);
        assert_error!(pool.timeline(stream.clone()), Captured);
        assert_error!(timeline.mark(), Captured);
        assert_error!(timeline.poll(), Captured);
        assert_error!(timeline.is_idle(), Captured);
        timeline.keep_until_done(kept.clone()).unwrap();
        // What was recorded before the capture can still be asked about.
        before.synchronize().unwrap();
        own_mark.synchronize().unwrap();
    });
    timeline.mark().unwrap().synchronize().unwrap();
    drop(timeline);
    assert_eq!(Arc::strong_count(&kept), 2, "a replay may still use the value");
    replay(&graph, &stream);
    assert_eq!(count.load(SeqCst), 1);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn two_live_captures_do_not_merge() {
    let gpu = &Gpu::new();
    let (pool, first, second) = (gpu.pool(), gpu.stream(), gpu.stream());
    let (one, count) = (word(gpu, 1), gpu.word());
    let mut inner = None;
    let graph = capture(&first, || {
        gpu.add(&first, count, one);
        // Raw calls, because no graph may be instantiated during the outer capture.
        second.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        gpu.empty(&second);
        assert_error!(pool.order(&first, &second), Captured);
        // SAFETY: the stream is alive and capturing.
        inner = Some(unsafe { result::stream::end_capture(second.cu_stream()) }.unwrap());
    });
    // SAFETY: the graph is ours.
    unsafe { result::graph::destroy(inner.unwrap()) }.unwrap();
    replay(&graph, &first);
    assert_eq!(count.load(SeqCst), 1);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_default_stream_is_refused_while_a_blocking_stream_captures() {
    let gpu = &Gpu::new();
    use cudarc::driver::result::stream::{StreamKind, create, destroy};
    let (pool, default, one, count) =
        (gpu.pool(), gpu.context.default_stream(), word(gpu, 1), gpu.word());
    let (before, timeline) =
        (pool.record(&default).unwrap(), pool.timeline(default.clone()).unwrap());
    let handle = create(StreamKind::Default).unwrap();
    // SAFETY: the handle is destroyed last.
    let blocking = unsafe { gpu.context.wrap_borrowed_stream(handle) };
    let graph = capture(&blocking, || {
        gpu.add(&blocking, count, one);
        assert_error!(pool.record(&default), Captured);
        assert_error!(before.enqueue_wait(&default), Captured);
        assert_error!(timeline.is_idle(), Captured);
        before.synchronize().unwrap();
    });
    replay(&graph, &blocking);
    assert_eq!(count.load(SeqCst), 1);
    drop((graph, blocking));
    // SAFETY: nothing uses it any more.
    unsafe { destroy(handle) }.unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn other_threads_carry_on_during_a_global_capture() {
    let gpu = &Gpu::new();
    let (backend, stream, other) = (gpu.backend(), gpu.stream(), gpu.stream());
    let (one, count) = (word(gpu, 1), gpu.word());
    let everything = || {
        let pool = EventPool::builder(backend.clone()).timing(true).build().unwrap();
        let (start, end) = (pool.record(&other).unwrap(), pool.record(&other).unwrap());
        start.status().unwrap();
        assert!(start.wait_timeout(Duration::from_secs(10)).unwrap());
        end.elapsed_since(&start).unwrap();
        pool.record(&other).unwrap().synchronize().unwrap();
        drop(pool.acquire_many(300).unwrap());
        assert!(pool.trim().unwrap() > 0);
        let timeline = pool.timeline(other.clone()).unwrap();
        timeline.keep_until_done(()).unwrap();
        timeline.poll().unwrap();
        timeline.is_idle().unwrap();
        through_reactor(timeline.mark().unwrap()).unwrap();
        drop((timeline, start, end));
        pool.close().unwrap();

        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: `mode` is ours.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result().unwrap();
        assert_eq!(mode, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL);
    };
    let graph = capture(&stream, || {
        gpu.add(&stream, count, one);
        thread::scope(|scope| scope.spawn(everything).join().unwrap());
        everything();
        gpu.add(&stream, count, one);
    });
    replay(&graph, &stream);
    assert_eq!(count.load(SeqCst), 2);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_resumed_capture_refuses_the_leases_of_the_one_that_ended() {
    type Resume = unsafe extern "system" fn(
        sys::CUstream,
        sys::CUgraph,
        *const c_void,
        *const c_void,
        usize,
        CUstreamCaptureMode,
    ) -> c_uint;
    let gpu = &Gpu::new();
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    for pool in [gpu.pool(), timing_pool(gpu, 64)] {
        let (main, side) = (gpu.stream(), gpu.stream());
        let (one, first, second) = (word(gpu, 1), gpu.word(), gpu.word());
        main.begin_capture(mode).unwrap();
        gpu.add(&main, first, one);
        let mut old = pool.record(&main).unwrap();
        // SAFETY: the stream is capturing, and the function has that type.
        let graph = unsafe {
            let graph = result::stream::end_capture(main.cu_stream()).unwrap();
            let resume = driver_function::<Resume>("cuStreamBeginCaptureToGraph");
            assert_eq!(resume(main.cu_stream(), graph, ptr::null(), ptr::null(), 0, mode), 0);
            graph
        };
        assert_error!(old.enqueue_wait(&main), Captured);
        assert_error!(old.enqueue_wait(&side), Captured);
        gpu.add(&main, second, one);
        pool.order(&main, &side).unwrap();
        assert_error!(old.enqueue_wait(&side), Captured);
        gpu.add(&side, second, second);
        old.record(&side).unwrap();
        old.enqueue_wait(&main).unwrap();
        gpu.add(&main, second, one);
        // This panics if the capture was invalidated, and owns the graph from here.
        let resumed = main.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap();
        assert_eq!(resumed.cu_graph(), graph);
        replay(&resumed, &main);
        assert_eq!([first.load(SeqCst), second.load(SeqCst)], [1, 3]);
    }
}
