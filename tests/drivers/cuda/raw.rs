//! What the raw back end adds to the conformance suite: adoption, owners, graphs and its `Pools`.

use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use cudarc::driver::result;
use gpu_event_pool::cuda_raw::{Pools, RawCuda, RawStream};
use gpu_event_pool::{Error, EventPool, Status};

use crate::allocator::calls_in;
use crate::support::checks::{RigExt, Witness, assert_error};
use crate::support::{RawCudaRig, Rig};
use crate::{capture, eventually, replay, word};

#[test]
fn a_null_context_is_an_error_with_or_without_a_driver() {
    let has_driver = RawCuda::is_available();
    // SAFETY: both take null, and this thread has no current context.
    let errors = unsafe {
        [RawCuda::new(ptr::null_mut()).unwrap_err(), RawStream::new(ptr::null_mut()).unwrap_err()]
    };
    for error in errors {
        match error {
            Error::Driver { .. } => {}
            Error::Unavailable { .. } if !has_driver => {}
            other => panic!("{other:?}"),
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn wrapping_and_recording_allocate_nothing() {
    let rig = &RawCudaRig::new();
    let (backend, stream, pools) = (rig.backend(), rig.0.stream(), Pools::new());
    let fence_each_way = || {
        for handle in [stream.cu_stream().cast(), ptr::null_mut()] {
            // SAFETY: the stream and its context outlive these.
            for stream in unsafe { [backend.stream(handle), RawStream::new(handle)] } {
                pools.record(&stream.unwrap()).unwrap().synchronize().unwrap();
            }
        }
    };
    (0..3).for_each(|_| fence_each_way());
    assert_eq!(calls_in(fence_each_way), 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn built_in_handles_mean_the_streams_of_the_context_that_wrapped_them() {
    let rig = &RawCudaRig::new();
    let (gpu, pool) = (&rig.0, rig.pool());
    let other = gpu.second_context();
    gpu.context.bind_to_thread().unwrap();
    let gate = gpu.shut(&gpu.context.default_stream());
    other.bind_to_thread().unwrap();
    let pending = [0, 1, 2].map(ptr::without_provenance_mut).map(|handle| {
        // SAFETY: these need no destroying, and both contexts outlive them.
        let [ours, current] = unsafe { [pool.backend().stream(handle), RawStream::new(handle)] };
        assert_eq!(current.as_ref().unwrap().backend().context(), other.cu_ctx().cast());
        assert_error!(pool.record(&current.unwrap()), WrongContext);
        pool.record(&ours.unwrap()).unwrap()
    });
    assert_eq!(result::ctx::get_current().unwrap(), Some(other.cu_ctx()));
    assert_eq!(pending[0].stream_id(), pending[1].stream_id());
    assert_ne!(pending[0].stream_id(), pending[2].stream_id());
    assert_eq!(pending[0].status().unwrap(), Status::Pending);
    gate.open();
    pending.iter().for_each(|event| event.synchronize().unwrap());
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn owners_live_exactly_as_long_as_their_last_user() {
    let rig = &RawCudaRig::new();
    let (runtime_stream, [context_owner, stream_owner]) =
        (rig.0.stream(), <[Witness; 2]>::default());
    // SAFETY: the rig's context and the stream outlive all this.
    let (backend, stream) = unsafe {
        let backend =
            RawCuda::with_owner(rig.0.context.cu_ctx().cast(), context_owner.value()).unwrap();
        let stream =
            backend.stream_with_owner(runtime_stream.cu_stream().cast(), stream_owner.value());
        (backend, stream.unwrap())
    };
    let pool = EventPool::new(backend).unwrap();
    let event = pool.record(&stream).unwrap();
    let mark = pool.lazy_timeline(stream.into()).unwrap().mark().unwrap();
    drop(pool);
    assert_eq!([context_owner.alive(), stream_owner.alive()], [1, 1]);
    mark.synchronize().unwrap();
    drop(mark);
    assert_eq!([context_owner.alive(), stream_owner.alive()], [1, 0]);
    drop(event);
    assert_eq!(context_owner.alive(), 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn streams_wrapped_in_a_capture_fork_join_and_record_each_replay() {
    let rig = &RawCudaRig::new();
    let (gpu, pool) = (&rig.0, rig.pool());
    let (main, side, producer) = (gpu.stream(), gpu.stream(), rig.stream());
    let (one, count, sum) = (word(gpu, 1), gpu.word(), gpu.word());
    let (mut ready, mut done) = (pool.record(&producer).unwrap(), pool.acquire().unwrap());
    let graph = capture(&main, || {
        let raw_main = rig.adopt(&main);
        // SAFETY: this thread alone captures.
        unsafe { ready.enqueue_wait_external(&raw_main) }.unwrap();
        gpu.add(&main, count, one);
        pool.order(&raw_main, &rig.adopt(&side)).unwrap();
        gpu.add(&side, sum, count);
        pool.order(&rig.adopt(&side), &raw_main).unwrap();
        assert_eq!(pool.record(&raw_main).unwrap().status().unwrap(), Status::Captured);
        // SAFETY: as above.
        unsafe { done.record_external(&raw_main) }.unwrap();
    });
    replay(&graph, &main);
    let gate = rig.shut(&producer);
    ready.record(&producer).unwrap();
    graph.launch().unwrap();
    rig.0.assert_held_back(&main);
    assert_eq!(done.status().unwrap(), Status::Pending);
    gate.open();
    done.synchronize().unwrap();
    assert_eq!(sum.load(SeqCst), 1 + 2);
    drop((ready, done));
    assert_eq!(pool.stats().leased, 2);
    drop(graph);
    eventually(|| pool.stats().leased == 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn pools_follow_each_streams_context() {
    let rig = &RawCudaRig::new();
    let (pools, streams) =
        (Pools::with_settings(|pool| pool.max_events(1)), [rig.stream(), rig.foreign_stream()]);
    let events = streams.each_ref().map(|stream| pools.record(stream).unwrap());
    assert_error!(pools.acquire(&rig.backend()), Exhausted);
    events.into_iter().for_each(|event| event.synchronize().unwrap());
    for stream in &streams {
        pools.remove(stream.backend()).unwrap().close().unwrap();
        assert!(pools.remove(stream.backend()).is_none());
    }
}
