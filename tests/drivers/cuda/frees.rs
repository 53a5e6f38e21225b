//! Memory that we free for stream B, at a moment of our choosing, spares a global capture on stream A.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::thread;

use cudarc::driver::sys::{CUdeviceptr, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaSlice, PinnedHostSlice, result};
use gpu_event_pool::cuda::{Cuda, in_host_function};
use gpu_event_pool::{Reactor, Recycler, SizedRecycler, Timeline, Tracked};

use crate::support::Rig;
use crate::support::checks::Witness;
use crate::support::gpu::Gpu;
use crate::{both_timelines, capture, eventually, settle};

/// Device and pinned memory, both bare and as cudarc owns it.
struct Memory {
    context: Arc<CudaContext>,
    bare: (CUdeviceptr, usize),
    _owned: (CudaSlice<u8>, PinnedHostSlice<u8>),
    _alive: Arc<()>,
}

impl Memory {
    fn new(timeline: &Timeline<Cuda>, witness: &Witness) -> Self {
        let (stream, context) = (timeline.stream(), timeline.stream().context().clone());
        // SAFETY: none of it is ever read.
        unsafe {
            let _owned = (stream.alloc(4096).unwrap(), context.alloc_pinned(4096).unwrap());
            let pinned = result::malloc_host(4096, 0).unwrap().expose_provenance();
            let bare = (result::malloc_sync(4096).unwrap(), pinned);
            Self { context, bare, _owned, _alive: witness.value() }
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let pinned: *mut c_void = std::ptr::with_exposed_provenance_mut(self.bare.1);
        self.context.record_err(self.context.bind_to_thread());
        // SAFETY: both are ours, and no work uses them.
        self.context
            .record_err(unsafe { result::free_sync(self.bare.0).and(result::free_host(pinned)) });
    }
}

/// `prepare` hands over the memory while its stream is shut. What it gives must then free it, on
/// another thread and during a capture.
#[track_caller]
fn assert_spares_capture<F: FnOnce() + Send>(prepare: impl Fn(Timeline<Cuda>, Memory) -> F) {
    let gpu = &Gpu::new();
    let (capturing, witness) = (gpu.stream(), Witness::default());
    for timeline in both_timelines(gpu) {
        let (stream, memory) = (timeline.stream().clone(), Memory::new(&timeline, &witness));
        let gate = gpu.shut(&stream);
        let free = prepare(timeline, memory);
        capture(&capturing, || {
            gpu.empty(&capturing);
            assert_eq!(witness.alive(), 1);
            gate.open();
            thread::scope(|scope| scope.spawn(free).join().unwrap());
            eventually(|| witness.alive() == 0);
        });
        settle();
        gpu.context.check_err().unwrap();
    }
}

/// A factory that can make `memory`, and nothing else.
fn once(memory: Memory) -> impl Fn() -> Memory + Send + Sync {
    let memory = Mutex::new(Some(memory));
    move || memory.lock().unwrap().take().unwrap()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_same_free_made_by_hand_does_invalidate_the_capture() {
    let gpu = &Gpu::new();
    let ([timeline, _], capturing) = (both_timelines(gpu), gpu.stream());
    let memory = Memory::new(&timeline, &Witness::default());
    capturing.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    gpu.empty(&capturing);
    thread::spawn(|| drop(memory)).join().unwrap();
    assert!(gpu.context.check_err().is_err());
    assert!(capturing.end_capture(CUgraphInstantiate_flags(0)).is_err());
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn by_each_call_on_a_timeline() {
    let calls: [fn(&Timeline<Cuda>); 4] = [
        |timeline| timeline.poll().unwrap(),
        |timeline| drop(timeline.mark().unwrap()),
        |timeline| timeline.keep_until_done(()).unwrap(),
        |timeline| _ = timeline.is_idle().unwrap(),
    ];
    for call in calls {
        assert_spares_capture(|timeline, memory| {
            let is_alive = Arc::downgrade(&memory._alive);
            timeline.keep_until_done(memory).unwrap();
            // The witness itself is the one owner left.
            move || {
                eventually(|| {
                    call(&timeline);
                    is_alive.strong_count() == 1
                })
            }
        });
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn by_a_timelines_drop_here_or_on_the_cleanup_thread() {
    let drops: [fn(Timeline<Cuda>); 2] = [drop, |timeline| in_host_function(|| drop(timeline))];
    for drop in drops {
        assert_spares_capture(|timeline, memory| {
            timeline.keep_until_done(memory).unwrap();
            move || drop(timeline)
        });
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn by_a_recyclers_drop_before_or_after_the_release() {
    for is_released_first in [true, false] {
        assert_spares_capture(|timeline, memory| {
            let make = once(memory);
            let recycler = Recycler::new(1, move || Ok(make()));
            let (buffer, mark) = (recycler.take().unwrap(), timeline.mark().unwrap());
            move || {
                let last = is_released_first.then_some(recycler);
                buffer.release_after(mark);
                drop((last, timeline));
            }
        });
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn by_a_reactors_callback() {
    assert_spares_capture(|timeline, memory| {
        let reactor = Reactor::new().unwrap();
        reactor.on_complete(timeline.mark().unwrap(), |_| drop(memory)).unwrap();
        move || drop(reactor)
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn by_a_sized_recyclers_eviction_or_trim() {
    for is_evicted in [true, false] {
        assert_spares_capture(|timeline, memory| {
            let memory = Mutex::new(Some(memory));
            let staging = SizedRecycler::new(1 << 20, move |_| Ok(memory.lock().unwrap().take()));
            staging.take(1 << 19).unwrap().used_on(&timeline);
            move || {
                if is_evicted {
                    assert!(staging.take(1 << 20).unwrap().is_none());
                } else {
                    drop(staging.take(1 << 19).unwrap());
                    staging.trim();
                }
            }
        });
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn by_a_tracked_values_drop_before_or_after_its_timelines() {
    for is_value_first in [true, false] {
        assert_spares_capture(|timeline, memory| {
            let value = Tracked::new(memory, &timeline);
            move || if is_value_first { drop((value, timeline)) } else { drop((timeline, value)) }
        });
    }
}
