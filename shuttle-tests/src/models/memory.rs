//! `MemoryPool` against streams that run in any order which their waits allow.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::{PLENTY, any_reactor, any_timeline};
use crate::EventPool;
use crate::completion::Timeline;
use crate::memory::{Allocation, Allocator, MemoryPool};
use crate::rig::{Device, below, explore, in_threads, one_in, one_of, race, reached, spin_until};

const LARGEST: usize = 1024;

struct Program {
    events: EventPool<Device>,
    memory: MemoryPool<Device>,
    timelines: [Timeline<Device>; 2],
    /// The addresses of allocations. Shuttle does not see this lock.
    live: Mutex<BTreeSet<u64>>,
}

impl Program {
    fn new(budget: usize, max_cached: usize) -> Self {
        let events = Device::new().pool(4 * PLENTY);
        let memory = MemoryPool::builder(&events).budget(budget);
        let memory = memory.max_cached_per_stream(max_cached).build().unwrap();
        let timelines = [(); 2].map(|()| any_timeline(&events));
        Self { events, memory, timelines, live: Mutex::default() }
    }

    fn allocator(&self, index: usize) -> Allocator<Device> {
        self.memory.allocator(self.timelines[index].stream().clone()).unwrap()
    }

    /// Allocates, uses the block, and perhaps hands it to the other stream. The device fails the model
    /// if a use runs before those of the block's earlier owners.
    fn step(&self, allocator: &Allocator<Device>, bytes: usize) -> Allocation<Device> {
        let block = allocator.alloc(bytes).unwrap();
        let (heap, address) = (&self.events.backend().heap, block.address());
        assert!(self.live.lock().unwrap().insert(address), "two allocations share a block");
        heap.note_use(address, bytes, &allocator.stream().launch_after(heap.uses(address, bytes)));
        if one_in(2) {
            let other = &self.timelines[below(2)];
            self.events.order(allocator.stream(), other.stream()).unwrap();
            block.used_on(other);
            heap.note_use(address, bytes, &other.stream().launch_after(heap.uses(address, bytes)));
        }
        self.live.lock().unwrap().remove(&address);
        block
    }

    /// Runs the streams dry, so that the device sees every use, and checks that nothing is held.
    fn finish(&self) {
        spin_until(|| {
            (0..2).for_each(|index| _ = self.allocator(index).trim());
            self.memory.stats().cached == 0
        });
        for timeline in &self.timelines {
            spin_until(|| timeline.is_idle().unwrap());
        }
        assert_eq!(self.memory.stats().in_use, 0);
    }
}

#[test]
fn a_tight_budget_refuses_nobody_and_reuses_nothing_early() {
    let outcomes = explore(100, || {
        // Each of three blocks may keep a whole allocation of the largest size.
        let program = Program::new(3 * LARGEST, one_of(&[LARGEST, usize::MAX]));
        let allocators = [0, 1].map(|index| program.allocator(index));
        in_threads(3, |_| {
            for _ in 0..3 {
                drop(program.step(&allocators[below(2)], one_of(&[256, LARGEST, LARGEST])));
                if one_in(8) {
                    program.memory.trim();
                }
            }
        });
        let stats = program.memory.stats();
        assert!(stats.peak_held <= 3 * LARGEST && stats.hits + stats.misses == 9);
        reached(if stats.hits > 0 { "hits" } else { "no hits" });
        program.finish();
    });
    assert!(outcomes.contains(&"hits"));
}

#[test]
fn at_the_budget_a_stream_waits_for_a_stuck_one_and_the_host_goes_on() {
    explore(30, || {
        let program = Program::new(4 * 256, usize::MAX);
        let (allocator, stuck) = (program.allocator(0), &program.timelines[1]);
        let (gate, heap) = (stuck.stream().shut(), &program.events.backend().heap);
        in_threads(2, |_| {
            for _ in 0..5 {
                let block = program.step(&allocator, 256);
                block.used_on(stuck);
                heap.note_use(block.address(), 256, &stuck.stream().launch());
            }
        });
        gate.finish();
        program.finish();
    });
}

#[test]
fn allocators_that_come_and_go_lose_nothing() {
    explore(100, || {
        let program = Program::new(2 * LARGEST, usize::MAX);
        in_threads(2, |_| {
            (0..2).for_each(|_| drop(program.step(&program.allocator(below(2)), LARGEST)));
        });
        let stats = program.memory.stats();
        assert_eq!(stats.hits + stats.misses, 4);
        program.finish();
    });
}

#[test]
fn the_last_handles_may_go_in_a_callback() {
    explore(100, || {
        let (program, reactor) = (Program::new(usize::MAX, usize::MAX), any_reactor());
        let block = program.step(&program.allocator(0), LARGEST);
        let fence = program.events.record(program.timelines[0].stream()).unwrap();
        race(|| reactor.on_complete(fence, |_| drop(block)).unwrap(), || drop(program));
    });
}
