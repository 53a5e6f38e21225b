//! How much a pool holds, and when it refuses.

use gpu_event_pool::Error;

use super::*;

fn the_budget_is_met_from_every_streams_cache(rig: &impl Rig) {
    let (memory, [first, second, third]) = allocators(rig, 4 * MIB);
    drop([first.alloc(MIB), first.alloc(MIB), second.alloc(2 * MIB)].map(Result::unwrap));
    // Another thread, since a thread's own streams are the first to give way.
    let whole = on_threads(1, |_| third.alloc(4 * MIB).unwrap());
    assert_eq!(in_use_and_cached(&memory), [4 * MIB, 0]);
    assert_eq!(memory.stats().peak_held, whole[0].len());
}

fn the_budget_is_met_from_a_busy_stream_that_has_gone(rig: &impl Rig) {
    let (_memory, [gone, other]) = allocators(rig, MIB);
    drop(gone.alloc(MIB).unwrap());
    let stream = gone.stream().clone();
    let gate = rig.shut(&stream);
    drop(gone);
    if rig.backend().frees_in_stream_order() {
        drop(other.alloc(MIB).unwrap());
    } else {
        drop(blocks_until_open(gate, || other.alloc(MIB).unwrap()));
    }
}

fn an_idle_streams_cache_spares_a_wait_for_a_busy_ones(rig: &impl Rig) {
    let (_memory, [busy, idle, needy]) = allocators(rig, 2 * MIB);
    for allocator in [&busy, &idle] {
        drop(allocator.alloc(MIB).unwrap());
        rig.synchronize(allocator.stream());
    }
    let _gate = rig.shut(busy.stream());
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
    let (memory, [allocator]) = allocators(rig, 1000 * KIB);
    (0..3).for_each(|_| assert_eq!(allocator.alloc(1000 * KIB).unwrap().len(), 1000 * KIB));
    assert_eq!(memory.stats().misses, 1);
}

fn old_sizes_make_way_for_new_ones(rig: &impl Rig) {
    let (memory, [allocator]) = allocators(rig, usize::MAX);
    let hot = allocator.alloc(KIB).unwrap().address();
    for mebibytes in 1..=32 {
        rig.synchronize(allocator.stream());
        drop(allocator.alloc(mebibytes * MIB).unwrap());
        assert_eq!(allocator.alloc(KIB).unwrap().address(), hot);
    }
    let stats = memory.stats();
    assert!(stats.peak_in_use == 32 * MIB && stats.peak_held <= 40 * MIB, "{stats:?}");
}

fn a_threads_many_streams_share_one_bound(rig: &impl Rig) {
    let (memory, allocators) = allocators::<_, 6>(rig, usize::MAX);
    allocators.iter().for_each(|allocator| drop(allocator.alloc(16 * MIB).unwrap()));
    assert_eq!(memory.stats().peak_held, 16 * MIB);
}

fn many_threads_streams_hold_at_most_eight_peaks(rig: &impl Rig) {
    let (memory, allocators) = allocators::<_, 12>(rig, usize::MAX);
    for allocator in &allocators {
        on_threads(1, |_| drop(allocator.alloc(32 * MIB).unwrap()));
    }
    assert_eq!(memory.stats().peak_held, 8 * 32 * MIB);
}

fn each_stream_keeps_at_most_its_own_limit(rig: &impl Rig) {
    let memory = MemoryPool::builder(&rig.pool()).max_cached_per_stream(2 * KIB).build().unwrap();
    let allocator = memory.allocator(rig.stream()).unwrap();
    drop([(); 5].map(|()| allocator.alloc(KIB).unwrap()));
    assert_eq!(allocator.trim(), 2 * KIB);
    assert_empties(&memory);
}

on_every_backend! {
    the_budget_is_met_from_every_streams_cache,
    the_budget_is_met_from_a_busy_stream_that_has_gone,
    an_idle_streams_cache_spares_a_wait_for_a_busy_ones,
    a_refusal_gives_the_sizes_and_loses_nothing,
    absurd_sizes_are_refused,
    rounding_up_is_no_reason_to_refuse,
    old_sizes_make_way_for_new_ones,
    a_threads_many_streams_share_one_bound,
    many_threads_streams_hold_at_most_eight_peaks,
    each_stream_keeps_at_most_its_own_limit,
}
