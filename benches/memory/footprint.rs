//! How much device memory an allocator needs for each trace.

use cudarc::driver::result;

use crate::common::gpu::Gpu;
use crate::common::publish;
use crate::contenders::{Contender, Streams};
use crate::traces::{self, Operation, Trace};

/// The room that each trace is tried in, as a percentage of its peak in use.
const ROOMS: [usize; 3] = [130, 150, 200];

/// Gives whether every allocation succeeded.
fn replay<C: Contender>(trace: &Trace, contender: &C) -> bool {
    let mut blocks: Vec<Option<C::Block>> = Vec::new();
    let is_complete = trace.operations.iter().all(|operation| match *operation {
        Operation::Alloc(bytes) => {
            contender.alloc(bytes, 0).map(|block| blocks.push(Some(block))).is_some()
        }
        Operation::Free(index) => {
            blocks[index].take().map(|block| contender.free(block, 0)).is_some()
        }
    });
    blocks.into_iter().flatten().for_each(|block| contender.free(block, 0));
    is_complete
}

/// Takes all of the device's free memory but `room`, until it is dropped.
struct Ballast(u64);

impl Ballast {
    fn leaving(room: usize) -> Self {
        // SAFETY: nothing reads this memory.
        Self(unsafe { result::malloc_sync(result::mem_get_info().unwrap().0 - room) }.unwrap())
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and unused.
        unsafe { result::free_sync(self.0) }.unwrap();
    }
}

/// For each trace, publishes the memory reserved on an empty device as a multiple of the peak in use,
/// and the least of `ROOMS` in which it finishes, or 0.
pub fn run<C: Contender>(gpu: &Gpu, name: &str, make: impl Fn(&Streams) -> C) {
    let streams = [(); 2].map(|()| gpu.context.new_stream().unwrap());
    for (trace_name, trace) in traces::all() {
        let contender = make(&streams);
        assert!(replay(&trace, &contender));
        let reserved = contender.peak_reserved() as f64 / trace.peak as f64;
        drop(contender);
        publish(&format!("memory-reserved-{trace_name}"), name, 1, reserved);

        let finishes_in = |percent: &usize| {
            let contender = make(&streams);
            let _ballast = Ballast::leaving(trace.peak * percent / 100);
            replay(&trace, &contender)
        };
        let least = ROOMS.into_iter().find(finishes_in).unwrap_or(0);
        publish(&format!("memory-room-{trace_name}"), name, 1, least as f64 / 100.0);
    }
}
