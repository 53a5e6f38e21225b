//! How much device memory an allocator needs for each trace.

use crate::common::gpu::Gpu;
use crate::common::{publish, time_each};
use crate::contenders::{Contender, Streams};
use crate::traces::{self, Operation, Trace};

fn replay<C: Contender>(trace: &Trace, contender: &C) {
    let mut blocks: Vec<Option<C::Block>> = Vec::with_capacity(trace.operations.len());
    for operation in &trace.operations {
        match *operation {
            Operation::Alloc(bytes) => blocks.push(Some(contender.alloc(bytes, 0).unwrap())),
            Operation::Free(index) => contender.free(blocks[index].take().unwrap(), 0),
        }
    }
}

/// For each trace, publishes the most memory taken from the device as a multiple of the peak requested,
/// and the nanoseconds of an operation in a second pass.
pub fn run<C: Contender>(gpu: &Gpu, name: &str, make: impl Fn(&Streams) -> C) {
    let streams = [(); 2].map(|()| gpu.context.new_stream().unwrap());
    for (trace_name, trace) in traces::all() {
        let contender = make(&streams);
        replay(&trace, &contender);
        let reserved = contender.peak_reserved() as f64 / trace.peak as f64;
        publish(&format!("memory-reserved-{trace_name}"), name, 1, reserved);
        let time = time_each(trace.operations.len(), || replay(&trace, &contender));
        publish(&format!("memory-warm-{trace_name}"), name, 1, time);
    }
}
