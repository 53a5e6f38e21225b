//! `MemoryPool`. These scenarios judge by addresses and counts, and never touch the memory.

mod bounds;
mod lifetimes;
mod pinned;
mod reuse;

use gpu_event_pool::{Allocation, Allocator, MemoryPool};

use crate::prelude::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The idle pages of a stream that may lack an event.
const FEW_PAGES: usize = 8 * MIB;

fn memory_of<B: Backend>(events: &EventPool<B>, budget: usize) -> MemoryPool<B> {
    MemoryPool::builder(events).budget(budget).build().unwrap()
}

/// A pool with that budget, and allocators for new streams.
fn allocators<R: Rig, const N: usize>(
    rig: &R,
    budget: usize,
) -> (MemoryPool<R::Backend>, [Allocator<R::Backend>; N]) {
    let memory = memory_of(&rig.pool(), budget);
    let allocators = rig.streams().map(|stream| memory.allocator(stream).unwrap());
    (memory, allocators)
}

fn in_use_and_cached<B: Backend>(memory: &MemoryPool<B>) -> [usize; 2] {
    let stats = memory.stats();
    [stats.in_use, stats.cached]
}

fn range<B: Backend>(allocation: &Allocation<B>) -> std::ops::Range<u64> {
    allocation.address()..allocation.address() + allocation.len() as u64
}

fn overlap(one: &std::ops::Range<u64>, other: &std::ops::Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// Waits until the device has reached the events that the stream's drops have recorded.
fn finish<R: Rig>(rig: &R, allocator: &Allocator<R::Backend>) {
    rig.synchronize(allocator.stream());
}

/// Trims until nothing is held, which may take the device's progress.
fn assert_empties<B: Backend>(memory: &MemoryPool<B>, allocators: &[Allocator<B>]) {
    eventually(|| {
        allocators.iter().for_each(|allocator| _ = allocator.trim());
        in_use_and_cached(memory) == [0, 0]
    });
}
