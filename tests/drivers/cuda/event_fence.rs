//! cudarc's own events, as fences.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::CUevent_flags;
use gpu_event_pool::cuda::EventFence;
use gpu_event_pool::{Fence, Reactor, Recycler};

use crate::support::Rig;
use crate::support::checks::{assert_error, blocks_until_open};
use crate::support::gpu::Gpu;
use crate::{block_on, capture, through_reactor};

const TIMED_AND_NOT: [Option<CUevent_flags>; 2] = [Some(CUevent_flags::CU_EVENT_DEFAULT), None];

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn it_follows_the_events_latest_record() {
    let gpu = &Gpu::new();
    let (stream, reactor, buffers) =
        (gpu.stream(), Reactor::new().unwrap(), Recycler::new(1, || Ok(())));
    for flags in TIMED_AND_NOT {
        let event = Arc::new(gpu.context.new_event(flags).unwrap());
        let fence = EventFence::new(event.clone());
        assert!(fence.is_complete().unwrap());
        let gate = gpu.shut(&stream);
        event.record(&stream).unwrap();
        let future = reactor.wait(EventFence::new(event.clone()));
        buffers.take().unwrap().release_after(EventFence::new(event));
        assert!(!fence.is_complete().unwrap());
        assert!(!fence.wait_timeout(Duration::from_millis(1)).unwrap());
        assert!(buffers.try_take().unwrap().is_none());
        blocks_until_open(gate, || fence.synchronize()).unwrap();
        assert!(fence.is_complete().unwrap());
        assert!(buffers.try_take().unwrap().is_some());
        block_on(future).unwrap();
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn it_refuses_a_captured_event_and_spares_the_capture() {
    let gpu = &Gpu::new();
    let stream = gpu.stream();
    let assert_refused = |fence: &Arc<EventFence>| {
        assert_error!(fence.is_complete(), Captured);
        assert_error!(fence.synchronize(), Captured);
        assert_error!(fence.wait_timeout(Duration::ZERO), Captured);
        assert_error!(through_reactor(fence.clone()), Captured);
    };
    for flags in TIMED_AND_NOT {
        let [before, inside] =
            [(); 2].map(|()| Arc::new(EventFence::new(stream.record_event(flags).unwrap())));
        capture(&stream, || {
            gpu.empty(&stream);
            inside.event().record(&stream).unwrap();
            assert_refused(&inside);
            through_reactor(before).unwrap();
        });
        assert_refused(&inside);
    }
}
