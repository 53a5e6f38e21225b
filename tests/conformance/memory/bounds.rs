//! How much a pool holds, and when it refuses.

use gpu_event_pool::Error;

use super::*;

fn the_budget_is_met_from_every_streams_pages(rig: &impl Rig) {
    let (memory, [first, second, third]) = allocators(rig, 4 * MIB);
    drop([first.alloc(MIB), first.alloc(MIB), second.alloc(2 * MIB)].map(Result::unwrap));
    let whole = third.alloc(4 * MIB).unwrap();
    assert_eq!(in_use_and_cached(&memory), [4 * MIB, 0]);
    assert_eq!(memory.stats().peak_held, whole.len());
}

fn the_few_pages_that_have_no_event_cause_no_refusal(rig: &impl Rig) {
    let (memory, [quiet, needy]) = allocators(rig, 64 * MIB);
    let _gate = rig.shut(quiet.stream());
    drop(quiet.alloc(KIB).unwrap());
    let _whole = needy.alloc(64 * MIB).unwrap();
    assert!(memory.stats().peak_held <= 65 * MIB);
    assert_error!(needy.alloc(1), OutOfMemory);
}

fn at_the_budget_a_request_waits_for_a_busy_stream_unless_it_is_hopeless(rig: &impl Rig) {
    for has_gone in [false, true] {
        let (_memory, [busy, other]) = allocators(rig, 2 * MIB);
        let (block, _live) = (busy.alloc(MIB).unwrap(), other.alloc(MIB).unwrap());
        let (stream, busy) = (busy.stream().clone(), (!has_gone).then_some(busy));
        let gate = rig.shut(&stream);
        drop(block);
        assert_error!(other.alloc(MIB + 1), OutOfMemory);
        drop((blocks_until_open(gate, || other.alloc(MIB).unwrap()), busy));
    }
}

fn an_idle_streams_pages_spare_a_wait_for_a_busy_ones(rig: &impl Rig) {
    let (_memory, [busy, idle, needy]) = allocators(rig, 2 * MIB);
    let blocks = [&busy, &idle].map(|allocator| allocator.alloc(MIB).unwrap());
    let _gate = rig.shut(busy.stream());
    drop(blocks);
    drop(needy.alloc(MIB).unwrap());
    rig.assert_held_back(busy.stream());
}

fn a_refusal_gives_the_sizes_and_loses_nothing(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, MIB);
    let most = allocator.alloc(768 * KIB).unwrap();
    let error = allocator.alloc(300_000).unwrap_err();
    let Error::OutOfMemory { requested, in_use, budget, .. } = error else { panic!("{error}") };
    assert_eq!((requested, in_use, budget), (300_000, 768 * KIB, Some(MIB)));
    let message = error.to_string();
    assert!(["300000", "786432", "1048576"].iter().all(|size| message.contains(size)), "{message}");
    drop((allocator.alloc(256 * KIB).unwrap(), most));
    assert_eq!(allocator.alloc(MIB).unwrap().len(), MIB);
    assert_eq!(memory.stats().peak_in_use, MIB);
}

fn absurd_sizes_are_refused(rig: &impl Rig) {
    for budget in [MIB, usize::MAX] {
        let (memory, [allocator]) = allocators(rig, budget);
        for bytes in [usize::MAX, usize::MAX - 256, usize::MAX / 2 + 1, usize::MAX / 2 - 256] {
            assert_error!(allocator.alloc(bytes), OutOfMemory);
        }
        assert_eq!(memory.stats(), Default::default());
        drop(allocator.alloc(KIB).unwrap());
    }
    assert_error!(MemoryPool::builder(&rig.pool()).budget(255).build(), InvalidConfig);
}

fn rounding_up_is_no_reason_to_refuse(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, 1000 * KIB + 256);
    (0..3).for_each(|_| drop(allocator.alloc(1000 * KIB + 1).unwrap()));
    assert_eq!(memory.stats().misses, 1);
}

fn a_small_block_does_not_pin_down_a_large_hole(rig: &impl Rig) {
    let (_memory, [allocator]) = allocators(rig, 64 * MIB);
    drop(allocator.alloc(40 * MIB).unwrap());
    let _small = [KIB, MIB].map(|bytes| allocator.alloc(bytes).unwrap());
    drop(allocator.alloc(60 * MIB).unwrap());
}

fn old_sizes_make_way_for_new_ones(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, usize::MAX);
    for mebibytes in 1..=32 {
        finish(rig, &allocator);
        drop(allocator.alloc(mebibytes * MIB).unwrap());
    }
    let stats = memory.stats();
    assert!(stats.peak_in_use == 32 * MIB && stats.peak_held <= 32 * MIB + FEW_PAGES, "{stats:?}");
}

fn small_blocks_and_large_ones_share_idle_pages(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, usize::MAX);
    for bytes in [64 * MIB, 64 * KIB, 64 * MIB] {
        drop(Vec::from_iter((0..64 * MIB / bytes).map(|_| allocator.alloc(bytes).unwrap())));
        finish(rig, &allocator);
    }
    assert!(memory.stats().peak_held <= 64 * MIB + 3 * FEW_PAGES, "{:?}", memory.stats());
}

fn threads_that_take_turns_hold_one_turns_memory(rig: &impl Rig) {
    let (memory, allocators) = allocators::<_, 8>(rig, usize::MAX);
    for allocator in allocators.iter().chain(&allocators) {
        on_threads(1, |_| drop([(); 4].map(|()| allocator.alloc(16 * MIB).unwrap())));
        finish(rig, allocator);
    }
    let stats = memory.stats();
    assert_eq!([stats.peak_in_use, stats.peak_held], [64 * MIB; 2]);
}

fn each_stream_keeps_at_most_its_own_limit(rig: &impl Rig) {
    let memory = MemoryPool::builder(&rig.pool()).max_cached_per_stream(2 * KIB).build().unwrap();
    let allocator = memory.allocator(rig.stream()).unwrap();
    drop([(); 5].map(|()| allocator.alloc(KIB).unwrap()));
    eventually(|| memory.stats().cached <= 2 * KIB);
    assert_empties(&memory, &[allocator]);
}

fn peaks_start_again_when_reset(rig: &impl Rig) {
    let (memory, [first, second]) = allocators(rig, usize::MAX);
    let _kept = first.alloc(4 * MIB - 1).unwrap();
    drop(second.alloc(16 * MIB).unwrap());
    let peaks = || {
        let stats = memory.stats();
        [stats.peak_requested, stats.peak_in_use, stats.peak_held]
    };
    assert_eq!(peaks(), [20 * MIB - 1, 20 * MIB, 20 * MIB]);
    finish(rig, &second);
    assert_eq!(memory.trim(), 16 * MIB);
    memory.reset_peak();
    assert_eq!(peaks(), [4 * MIB - 1, 4 * MIB, 4 * MIB]);
}

on_every_backend! {
    the_budget_is_met_from_every_streams_pages,
    the_few_pages_that_have_no_event_cause_no_refusal,
    at_the_budget_a_request_waits_for_a_busy_stream_unless_it_is_hopeless,
    an_idle_streams_pages_spare_a_wait_for_a_busy_ones,
    a_refusal_gives_the_sizes_and_loses_nothing,
    absurd_sizes_are_refused,
    rounding_up_is_no_reason_to_refuse,
    a_small_block_does_not_pin_down_a_large_hole,
    old_sizes_make_way_for_new_ones,
    small_blocks_and_large_ones_share_idle_pages,
    threads_that_take_turns_hold_one_turns_memory,
    each_stream_keeps_at_most_its_own_limit,
    peaks_start_again_when_reset,
}
