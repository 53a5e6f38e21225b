//! A kernel fault ends CUDA for its process, so each of these has its own.

use std::sync::Arc;
use std::time::Duration;

use gpu_event_pool::cuda::{Cuda, EventFence};
use gpu_event_pool::{Backend, Error, Fence, Reactor, Recycler};

use crate::support::Rig;
use crate::support::checks::{RigExt, Witness, assert_error};
use crate::support::deadline::PATIENCE;
use crate::support::gpu::Gpu;
use crate::support::subprocess::in_own_process;
use crate::{block_on, settle, through_reactor, timing_pool};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_faults_are_the_codes_that_end_a_context() {
    let backend: Cuda = Gpu::new().backend();
    let is_fault = |code: &i64| backend.is_fault(&Error::driver("cuEventQuery", *code, ""));
    assert_eq!(
        (0..1000).filter(is_fault).collect::<Vec<_>>(),
        [214, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911]
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_kernel_fault_fails_every_wait_and_frees_no_value() {
    in_own_process(|| {
        let gpu = &Gpu::new();
        let (pool, stream, reactor) =
            (timing_pool(gpu, 256), gpu.stream(), Reactor::new().unwrap());
        let (timeline, value) = (pool.timeline(stream.clone()).unwrap(), Arc::new(()));
        let recycler = Recycler::new(1, {
            let value = Arc::downgrade(&value);
            move || Ok(value.upgrade())
        });
        let (mut timer, gate) = (pool.timer().unwrap(), gpu.shut(&stream));
        timer.start(&stream).unwrap();
        gpu.fault(&stream);
        timer.stop(&stream).unwrap();
        let (event, mark) = (pool.record(&stream).unwrap(), timeline.mark().unwrap());
        timeline.keep_until_done(value.clone()).unwrap();
        recycler.take().unwrap().release_after(mark.clone());
        let futures = [reactor.wait(pool.record(&stream).unwrap()), reactor.wait(mark.clone())];
        gate.open();

        let error = event.synchronize().unwrap_err();
        assert!(matches!(
            error,
            Error::Driver { code: 700, name: "CUDA_ERROR_ILLEGAL_ADDRESS", .. }
        ));
        assert!(gpu.backend().is_fault(&error));
        assert_error!(event.status(), Driver);
        assert_error!(event.wait_timeout(Duration::from_secs(60)), Driver);
        assert_error!(timer.try_elapsed(), Driver);
        assert_error!(mark.is_complete(), Driver);
        assert_error!(mark.synchronize(), Driver);
        assert_error!(timeline.poll(), Driver);
        assert_error!(timeline.is_idle(), Driver);
        assert_error!(recycler.take(), Driver);
        assert_error!(pool.record(&stream), Driver);
        for future in futures {
            assert_error!(block_on(future), Driver);
        }
        drop((timeline, recycler, timer, event, mark));
        assert_eq!(Arc::strong_count(&value), 3);
        assert_error!(pool.close(), Driver);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn lazy_marks_end_with_the_fault_whether_or_not_they_were_recorded() {
    in_own_process(|| {
        let gpu = &Gpu::new();
        let (stream, witness, reactor) =
            (gpu.stream(), Witness::default(), Reactor::new().unwrap());
        let timeline = gpu.pool().lazy_timeline(stream.clone()).unwrap();
        let finished = timeline.mark().unwrap();
        finished.synchronize().unwrap();
        let gate = gpu.shut(&stream);
        gpu.fault(&stream);
        let future = reactor.wait(timeline.mark().unwrap());
        timeline.keep_until_done(witness.value()).unwrap();
        let marks: Vec<_> = (0..60).map(|_| timeline.mark().unwrap()).collect();
        gate.open();

        assert_error!(block_on(future), Driver);
        for mark in marks.iter().rev() {
            // The first poll of a lazy mark may be put off.
            assert!(!matches!(mark.is_complete(), Ok(true)));
            assert_error!(mark.is_complete(), Driver);
            assert_error!(mark.wait_timeout(PATIENCE), Driver);
            assert_error!(mark.synchronize(), Driver);
            assert_error!(mark.enqueue_wait(&gpu.context.default_stream()), Driver);
            assert_error!(block_on(reactor.wait(mark.clone())), Driver);
        }
        assert!(finished.is_complete().unwrap());
        assert_error!(timeline.mark(), Driver);
        assert_error!(timeline.poll(), Driver);
        drop((timeline, marks, reactor));
        settle();
        assert_eq!(witness.alive(), 1);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_wrapped_cudarc_event_reports_the_fault_that_cudarc_hides() {
    in_own_process(|| {
        let gpu = &Gpu::new();
        let stream = gpu.stream();
        let gate = gpu.shut(&stream);
        gpu.fault(&stream);
        let fence = EventFence::new(stream.record_event(None).unwrap());
        gate.open();
        assert_error!(fence.wait_timeout(PATIENCE), Driver);
        assert!(!fence.event().is_complete());
        assert_error!(fence.is_complete(), Driver);
        assert_error!(fence.synchronize(), Driver);
        assert_error!(through_reactor(fence), Driver);
    });
}
