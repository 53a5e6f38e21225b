//! `MemoryPool` on HIP's allocator, where that one would wait, reuse a block early or lose memory.

use gpu_event_pool::{Error, MemoryPool};

use crate::prelude::*;

const MIB: usize = 1 << 20;
/// HIP keeps some memory of its own, for queues and for small blocks.
const SLACK: usize = 256 * MIB;

fn free_on_device() -> usize {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the outputs are ours.
    unsafe { hip!(hipMemGetInfo(&mut free => *mut usize, &mut total => *mut usize)) };
    free
}

fn small_blocks_share_an_allocation_of_the_pools_device(rig: &HipRig) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    for stream in [rig.stream(), borrow(rig, ptr::null_mut())] {
        let allocator = memory.allocator(stream).unwrap();
        let blocks = Vec::from_iter((0..1000).map(|_| allocator.alloc(256).unwrap()));
        let (address, mut base, mut size) = (blocks[0].address() as Handle, ptr::null_mut(), 0);
        // SAFETY: the outputs are ours.
        unsafe {
            hip!(hipMemGetAddressRange(
                &mut base => *mut Handle, &mut size => *mut usize, address => Handle
            ));
        }
        assert_eq!((base, size), (address, 256 << 10));
        assert!(blocks.iter().all(|block| block.address() - blocks[0].address() < size as u64));
    }
    assert_error!(memory.allocator(borrow(rig, ptr::without_provenance_mut(2))), Unsupported);
}

fn misses_and_frees_wait_for_no_stream(rig: &HipRig) {
    let ([stuck, idle], default) = (rig.streams(), borrow(rig, ptr::null_mut()));
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    let [on_stuck, on_idle] =
        [&stuck, &idle].map(|stream| memory.allocator(stream.clone()).unwrap());
    let _gates = [rig.shut(&stuck), rig.shut(&default)];
    drop(on_stuck.alloc(16 * MIB).unwrap());
    drop(on_idle.alloc(128 * MIB).unwrap());
    assert_eq!((on_idle.trim(), memory.trim()), (128 * MIB, 0));
    assert_eq!(memory.stats().cached, 16 * MIB);
}

fn a_wait_on_an_old_event_does_not_hand_over_a_busy_block(rig: &HipRig) {
    let ([first, second], pool) = (rig.streams(), rig.pool());
    let memory = MemoryPool::new(&pool).unwrap();
    let [on_first, on_second] =
        [&first, &second].map(|stream| memory.allocator(stream.clone()).unwrap());
    let (block, _earlier_work) = (on_first.alloc(16 * MIB).unwrap(), rig.shut(&first));
    let (old_event, _work_on_the_block) = (pool.record(&first).unwrap(), rig.shut(&first));
    let address = block.address();
    drop(block);
    memory.trim();
    old_event.enqueue_wait(&second).unwrap();
    assert_ne!(on_second.alloc(16 * MIB).unwrap().address(), address);
}

fn a_small_block_does_not_keep_a_freed_large_one(rig: &HipRig) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    let (allocator, before) = (memory.allocator(rig.stream()).unwrap(), free_on_device());
    drop(allocator.alloc(1024 * MIB).unwrap());
    allocator.trim();
    let _small: Vec<_> = (0..1000).map(|_| allocator.alloc(256).unwrap()).collect();
    assert!(free_on_device() + SLACK > before);
}

fn a_full_device_refuses_and_loses_nothing(rig: &HipRig) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    let [first, second] = rig.streams().map(|stream| memory.allocator(stream).unwrap());
    let before = free_on_device();
    let most = before / 5 * 3;
    let block = first.alloc(most).unwrap();
    for bytes in [most, 1 << 60] {
        assert_error!(second.alloc(bytes), OutOfMemory);
    }
    // SAFETY: it takes no arguments.
    assert_eq!(unsafe { try_hip!(hipGetLastError()) }, 0, "our error was left for the user");

    let gate = rig.shut(first.stream());
    drop(block);
    blocks_until_open(gate, || drop(second.alloc(most).unwrap()));
    drop((first, second, memory));
    settle();
    assert!(free_on_device() + SLACK > before);
}

fn memory_spares_a_capture(rig: &HipRig) {
    for (flags, is_warm) in [(NON_BLOCKING, false), (NON_BLOCKING, true), (0, false), (0, true)] {
        settle();
        let (capturing, other) = (rig.adopt(OwnedStream::new(0, flags)), rig.stream());
        let memory = MemoryPool::new(&rig.pool()).unwrap();
        let [inside, outside] =
            [&capturing, &other].map(|stream| memory.allocator(stream.clone()).unwrap());
        // With no block alive, the back end has no pool of HIP's either.
        let earlier = is_warm.then(|| outside.alloc(256).unwrap());
        let use_other = || {
            drop(outside.alloc(16 * MIB).unwrap());
            memory.trim();
        };
        capture(&capturing, || {
            drop(inside.alloc(MIB).unwrap());
            use_other();
            thread::scope(|scope| scope.spawn(use_other).join().unwrap());
        });
        drop(earlier);
        eventually(|| {
            outside.trim();
            memory.trim();
            memory.stats().cached == 0
        });
    }
}

fn a_block_that_a_capture_keeps_from_being_freed_counts_against_the_budget(rig: &HipRig) {
    let (blocking, stream) = (rig.adopt(OwnedStream::new(0, 0)), rig.stream());
    let memory = MemoryPool::builder(&rig.pool()).budget(4 * MIB).build().unwrap();
    let allocator = memory.allocator(stream).unwrap();
    drop(allocator.alloc(MIB).unwrap());
    capture(&blocking, || {
        let outcome = allocator.alloc(4 * MIB).map(drop);
        assert!(matches!(outcome, Err(Error::OutOfMemory { cached: MIB, .. })), "{outcome:?}");
    });
    drop(allocator.alloc(4 * MIB).unwrap());
}

fn two_gpus_each_give_their_own_memory(rig: &HipRig) {
    let stream = rig.foreign_stream();
    let memory =
        MemoryPool::new(&gpu_event_pool::EventPool::new(stream.backend()).unwrap()).unwrap();
    let free_on_each = || {
        [1, 0].map(|device| {
            set_device(device);
            free_on_device()
        })
    };
    let [second_before, first_before] = free_on_each();
    let _block = memory.allocator(stream).unwrap().alloc(1024 * MIB).unwrap();
    assert_eq!(current_device(), 0);
    let [second, first] = free_on_each();
    assert!(second + 1024 * MIB <= second_before && first + SLACK > first_before);
}

fn two_gpus_share_no_wait(rig: &HipRig) {
    const LOW_PRIORITY: i32 = 1;
    let allocators = [rig.stream(), rig.foreign_stream()].map(|stream| {
        let events = gpu_event_pool::EventPool::new(stream.backend()).unwrap();
        let memory = MemoryPool::new(&events).unwrap();
        (memory.allocator(stream).unwrap(), memory)
    });
    let [(_, stuck), (other, _)] = &allocators;
    drop(allocators[0].0.alloc(16 * MIB).unwrap());
    rig.synchronize(allocators[0].0.stream());
    // A free waits for the back end's own stream, so we block every hardware queue that it could be on.
    let blockers = [(); 16].map(|()| rig.adopt(OwnedStream::with_priority(LOW_PRIORITY)));
    let gates = blockers.each_ref().map(|stream| rig.shut(stream));
    thread::scope(|scope| {
        let trim = scope.spawn(|| stuck.trim());
        thread::sleep(GLANCE);
        drop(other.alloc(16 * MIB).unwrap());
        eventually(|| other.trim() > 0);
        let has_waited = !trim.is_finished();
        drop(gates);
        assert_eq!((trim.join().unwrap(), has_waited), (16 * MIB, true));
    });
}

fn the_last_block_may_be_freed_beside_a_capture(rig: &HipRig) {
    let ([capturing, other], memory) = (rig.streams(), MemoryPool::new(&rig.pool()).unwrap());
    let allocator = memory.allocator(other).unwrap();
    settle();
    drop(allocator.alloc(16 * MIB).unwrap());
    capture(&capturing, || eventually(|| allocator.trim() > 0));
    drop(allocator.alloc(16 * MIB).unwrap());
}

crate::on_hip!(
    small_blocks_share_an_allocation_of_the_pools_device,
    misses_and_frees_wait_for_no_stream,
    a_wait_on_an_old_event_does_not_hand_over_a_busy_block,
    a_small_block_does_not_keep_a_freed_large_one,
    a_full_device_refuses_and_loses_nothing,
    memory_spares_a_capture,
    the_last_block_may_be_freed_beside_a_capture,
    a_block_that_a_capture_keeps_from_being_freed_counts_against_the_budget,
    two_gpus_each_give_their_own_memory,
    two_gpus_share_no_wait,
);
