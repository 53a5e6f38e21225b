//! The builder, growth, the cap, the counts and `trim`.

use crate::prelude::*;

fn total_and_blocks<B: Backend>(pool: &EventPool<B>) -> (usize, usize) {
    (pool.stats().total, pool.stats().blocks)
}

fn the_default_pool_has_one_untimed_block_of_64(rig: &impl Rig) {
    for pool in [EventPool::new(rig.backend()).unwrap(), rig.pool()] {
        assert_eq!(idle_leased_parked(&pool), [64, 0, 0]);
        assert_eq!(total_and_blocks(&pool), (64, 1));
        assert_error!(pool.timer(), TimingDisabled);
        let _held = pool.acquire_many(65).unwrap();
        assert_eq!(total_and_blocks(&pool), (128, 2));
        let refusal = pool.acquire_many(usize::MAX).unwrap_err();
        assert!(refusal.to_string().contains("all 1048576 events"), "{refusal}");
    }
}

fn a_size_out_of_range_is_refused_by_name(rig: &impl Rig) {
    for (name, builder) in [
        ("block_size", rig.builder().block_size(0)),
        ("block_size", rig.builder().block_size((1 << 16) + 1)),
        ("max_events", rig.builder().max_events(0)),
        ("max_events", rig.builder().max_events((1 << 26) + 1)),
        ("prewarm", rig.builder().max_events(8).prewarm(9)),
        ("prewarm", rig.builder().prewarm(usize::MAX)),
    ] {
        let outcome = builder.build();
        assert_error!(&outcome, InvalidConfig);
        assert!(outcome.unwrap_err().to_string().contains(name));
    }
}

fn the_largest_sizes_are_accepted(rig: &impl Rig) {
    let pool = rig.builder().block_size(1 << 16).max_events(1 << 26).prewarm(0).build().unwrap();
    assert_eq!(total_and_blocks(&pool), (0, 0));
}

fn prewarm_makes_whole_blocks_within_the_cap(rig: &impl Rig) {
    for (prewarm, expected) in [(0, (0, 0)), (1, (4, 1)), (4, (4, 1)), (5, (8, 2)), (9, (10, 3))] {
        let pool = rig.builder().block_size(4).max_events(10).prewarm(prewarm).build().unwrap();
        assert_eq!(total_and_blocks(&pool), expected, "prewarm({prewarm})");
    }
}

fn the_default_prewarm_shrinks_to_the_cap(rig: &impl Rig) {
    assert_eq!(idle_leased_parked(&rig.pool_of(3)), [3, 0, 0]);
}

fn the_pool_grows_by_a_block_only_when_none_is_idle(rig: &impl Rig) {
    let pool = rig.builder().block_size(4).prewarm(0).build().unwrap();
    let mut held = Vec::new();
    for leased in 1..=9_usize {
        held.push(pool.acquire().unwrap());
        assert_eq!(idle_leased_parked(&pool), [leased.next_multiple_of(4) - leased, leased, 0]);
    }
}

fn the_cap_is_exact(rig: &impl Rig) {
    for (block_size, cap) in [(1, 1), (4, 3), (4, 8), (4, 10), (64, 65)] {
        let pool = rig.builder().block_size(block_size).max_events(cap).prewarm(0).build().unwrap();
        let mut held = pool.acquire_many(cap).unwrap();
        assert_error!(pool.acquire(), Exhausted);
        assert_eq!(idle_leased_parked(&pool), [0, cap, 0]);
        let released = held.pop().unwrap().raw();
        assert_eq!(pool.acquire().unwrap().raw(), released);
    }
}

fn acquire_many_takes_all_or_none(rig: &impl Rig) {
    let pool = rig.pool_of(8);
    let _held = pool.acquire_many(3).unwrap();
    for too_many in [6, 9, usize::MAX] {
        assert_error!(pool.acquire_many(too_many), Exhausted);
        assert_eq!(idle_leased_parked(&pool), [5, 3, 0]);
    }
    assert_eq!(pool.acquire_many(0).unwrap().len(), 0);
    assert_eq!(pool.acquire_many(5).unwrap().len(), 5);
}

fn clones_share_the_events(rig: &impl Rig) {
    let pool = rig.pool_of(1);
    let clone = pool.clone();
    let _held = pool.acquire().unwrap();
    assert_error!(clone.acquire(), Exhausted);
    assert_eq!(clone.stats(), pool.stats());
}

fn trim_frees_only_wholly_idle_blocks(rig: &impl Rig) {
    let stream = rig.stream();
    let pool = rig.builder().block_size(4).prewarm(12).build().unwrap();
    let kept = pool.record(&stream).unwrap();
    assert_eq!(pool.trim().unwrap(), 8);
    assert_eq!(pool.trim().unwrap(), 0);
    assert_eq!(idle_leased_parked(&pool), [3, 1, 0]);
    kept.synchronize().unwrap();
    drop(kept);
    assert_eq!(pool.trim().unwrap(), 4);
    assert_eq!(total_and_blocks(&pool), (0, 0));
}

fn a_trimmed_pool_grows_back_to_its_cap_and_keeps_count(rig: &impl Rig) {
    let pool = rig.builder().block_size(4).max_events(10).prewarm(0).build().unwrap();
    for round in 1..=3 {
        let held = pool.acquire_many(10).unwrap();
        assert_error!(pool.acquire(), Exhausted);
        assert_eq!((pool.stats().created, pool.stats().destroyed), (10 * round, 10 * (round - 1)));
        drop(held);
        assert_eq!(pool.trim().unwrap(), 10);
    }
    assert_eq!((pool.stats().created, pool.stats().destroyed), (30, 30));
}

fn steady_use_creates_no_more_events(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    for _ in 0..200 {
        pool.record(&stream).unwrap().synchronize().unwrap();
    }
    assert_eq!(idle_leased_parked(&pool), [64, 0, 0]);
    assert_eq!(pool.stats().created, 64);
}

on_every_backend!(
    the_default_pool_has_one_untimed_block_of_64,
    a_size_out_of_range_is_refused_by_name,
    the_largest_sizes_are_accepted,
    prewarm_makes_whole_blocks_within_the_cap,
    the_default_prewarm_shrinks_to_the_cap,
    the_pool_grows_by_a_block_only_when_none_is_idle,
    the_cap_is_exact,
    acquire_many_takes_all_or_none,
    clones_share_the_events,
    trim_frees_only_wholly_idle_blocks,
    a_trimmed_pool_grows_back_to_its_cap_and_keeps_count,
    steady_use_creates_no_more_events,
);
