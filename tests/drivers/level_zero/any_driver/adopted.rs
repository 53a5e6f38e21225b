//! Handles lent to us are not used after the point that their contract names.
//!
//! The lender here is another `LevelZero` or stream, whose drop destroys the handle. A later use is a
//! breach on the test driver, and a crash or a write to freed memory on Intel's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use gpu_event_pool::level_zero::LevelZeroStream;
use gpu_event_pool::{Mark, MemoryPool, Reactor, Recycler, Timeline, Tracked};

use crate::prelude::*;

const ROUNDS: usize = 20;

/// The calls in which the crate, rather than the caller, drops a mark.
const LAST_USES: [fn(Mark<LevelZero>, &Reactor); 2] = [
    |mark, _| {
        let recycler = Recycler::new(1, || Ok(()));
        recycler.take().unwrap().release_after(mark);
        recycler.take().unwrap();
    },
    |mark, reactor| block_on(reactor.wait(mark)).unwrap(),
];

/// # Safety
/// `lender` outlives everything made from the result.
unsafe fn borrow<const C: bool>(lender: &LevelZero) -> LevelZero {
    let (driver, device) = (lender.raw_driver(), lender.raw_device());
    // SAFETY: passed on from the caller.
    let gpu = unsafe { LevelZero::adopt(driver, device, lender.raw_context()) }.unwrap();
    if C { gpu.with_counter_based_events().unwrap() } else { gpu }
}

/// A mark that is the last holder of its stream, with a released event after it.
fn last_holder(pool: &EventPool<LevelZero>, stream: Arc<LevelZeroStream>) -> Mark<LevelZero> {
    let mark = pool.timeline(Arc::clone(&stream)).unwrap().mark().unwrap();
    pool.order(&stream, &stream).unwrap();
    mark
}

fn a_list_may_be_destroyed_once_its_last_mark_is_used_up<const C: bool>(rig: &LevelZeroRig<C>) {
    let (pool, reactor) = (rig.pool(), Reactor::new().unwrap());
    for last_use in LAST_USES.repeat(ROUNDS) {
        let lender = rig.stream();
        // SAFETY: the lender outlives the mark, and is not otherwise used.
        let stream = unsafe { rig.backend().adopt_stream(lender.raw()) };
        let adopted = Arc::downgrade(&stream);
        last_use(last_holder(&pool, stream), &reactor);
        assert_eq!(adopted.strong_count(), 0);
        drop(lender);
    }
    pool.close().unwrap();
}

/// Another thread's takes visit every timeline meanwhile, in search of a value.
fn assert_gives_the_list_back<const C: bool>(
    rig: &LevelZeroRig<C>,
    last_use: impl Fn(&EventPool<LevelZero>, Timeline<LevelZero>),
) {
    let empty = Recycler::new(1, || Ok(()));
    let _only_value = empty.take().unwrap();
    assert_gives_the_list_back_beside(
        rig,
        || assert!(empty.try_take().unwrap().is_none()),
        last_use,
    );
}

/// Runs `last_use` on a timeline of a lent list and then destroys the list, while another thread
/// repeats `visit`.
fn assert_gives_the_list_back_beside<const C: bool>(
    rig: &LevelZeroRig<C>,
    visit: impl Fn() + Sync,
    last_use: impl Fn(&EventPool<LevelZero>, Timeline<LevelZero>),
) {
    let (pool, is_over) = (rig.pool(), AtomicBool::new(false));
    let round = |kind: Kind| {
        let lender = rig.stream();
        // SAFETY: the lender is not otherwise used, and is dropped only once the result has been.
        let stream = unsafe { rig.backend().adopt_stream(lender.raw()) };
        let (adopted, timeline) = (Arc::downgrade(&stream), kind.timeline(&pool, &stream));
        drop(stream);
        last_use(&pool, timeline);
        (adopted.strong_count() > 0).then_some(lender)
    };
    let still_lent: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                visit();
                thread::yield_now();
            }
        });
        let still_lent = Kind::BOTH.repeat(ROUNDS).into_iter().filter_map(round).collect();
        is_over.store(true, Relaxed);
        still_lent
    });
    assert_eq!(still_lent.leak().len(), 0, "lists were held after their last user's drop");
}

fn a_list_is_given_back_with_a_timeline_that_keeps_values<const C: bool>(rig: &LevelZeroRig<C>) {
    assert_gives_the_list_back(rig, |_, timeline| {
        (0..4).for_each(|value| timeline.keep_until_done(value).unwrap());
    });
}

fn a_list_is_given_back_with_a_value_that_outlives_its_timeline<const C: bool>(
    rig: &LevelZeroRig<C>,
) {
    assert_gives_the_list_back(rig, |_, timeline| {
        let tracked = Tracked::new(0, &timeline);
        drop((timeline, tracked));
    });
}

fn a_list_is_given_back_though_its_value_has_moved_to_another<const C: bool>(
    rig: &LevelZeroRig<C>,
) {
    let other = rig.pool().timeline(rig.stream()).unwrap();
    assert_gives_the_list_back(rig, |_, timeline| {
        let mut tracked = Tracked::new(0, &timeline);
        tracked.write(&other).unwrap();
        drop((tracked, timeline));
    });
}

fn a_list_is_given_back_with_its_allocator<const C: bool>(rig: &LevelZeroRig<C>) {
    assert_gives_the_list_back(rig, |pool, timeline| {
        let allocator =
            MemoryPool::new(pool).unwrap().allocator(timeline.stream().clone()).unwrap();
        timeline.keep_until_done(allocator.alloc(256).unwrap()).unwrap();
        let block = allocator.alloc(4 << 20).unwrap();
        drop((timeline, allocator, block));
    });
}

fn a_list_is_given_back_while_its_memory_pool_lives_on<const C: bool>(rig: &LevelZeroRig<C>) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    assert_gives_the_list_back(rig, |_, timeline| {
        let allocator = memory.allocator(timeline.stream().clone()).unwrap();
        drop([allocator.alloc(4 << 20).unwrap(), allocator.alloc_pinned(256).unwrap()]);
    });
    assert_all_comes_back(&memory);
}

fn a_list_is_given_back_though_anothers_block_waits_for_it<const C: bool>(rig: &LevelZeroRig<C>) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    let other = memory.allocator(rig.stream()).unwrap();
    assert_gives_the_list_back(rig, |_, timeline| other.alloc(256).unwrap().used_on(&timeline));
    drop(other);
    assert_all_comes_back(&memory);
}

/// A callback cannot record, so only the list's being idle shows that the blocks are finished.
fn a_list_that_a_callback_gives_back_leaves_no_memory_behind<const C: bool>(rig: &LevelZeroRig<C>) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    assert_gives_the_list_back(rig, |_, timeline| {
        let allocator = memory.allocator(timeline.stream().clone()).unwrap();
        let blocks = [allocator.alloc(4 << 20).unwrap(), allocator.alloc_pinned(256).unwrap()];
        drop((allocator, timeline));
        drop_in_callback(blocks);
    });
    assert_all_comes_back(&memory);
}

fn assert_all_comes_back(memory: &MemoryPool<LevelZero>) {
    eventually(|| (memory.trim(), memory.stats().cached + memory.pinned_stats().cached).1 == 0);
}

fn a_list_is_given_back_while_another_thread_trims<const C: bool>(rig: &LevelZeroRig<C>) {
    let memory = MemoryPool::new(&rig.pool()).unwrap();
    assert_gives_the_list_back_beside(
        rig,
        || _ = memory.trim(),
        |_, timeline| {
            let allocator = memory.allocator(timeline.stream().clone()).unwrap();
            drop(allocator.alloc(4 << 20).unwrap());
            timeline.keep_until_done(allocator.alloc(256).unwrap()).unwrap();
        },
    );
}

fn a_context_may_be_destroyed_once_its_last_mark_is_taken<const C: bool>(rig: &LevelZeroRig<C>) {
    let reactor = Reactor::new().unwrap();
    for _ in 0..ROUNDS {
        let lender = LevelZero::new(0).unwrap();
        // SAFETY: the lender outlives the mark, which is the last thing made from this.
        let gpu = unsafe { borrow::<C>(&lender) };
        let (stream, pool) = (gpu.stream().unwrap(), EventPool::new(gpu).unwrap());
        let mark = last_holder(&pool, stream);
        drop(pool);
        LAST_USES[0](mark, &reactor);
        assert!(Controls::of(&lender).is_none_or(|controls| controls.live_objects() == 0));
    }
    // With work still queued, the teardown has something to wait for.
    // SAFETY: the rig outlives the mark.
    let gpu = unsafe { borrow::<C>(&rig.backend()) };
    let (stream, pool) = (gpu.stream().unwrap(), EventPool::new(gpu).unwrap());
    // A mark holds the pool's own events only while it is pending.
    let before_mark = rig.shut(&stream);
    let mark = last_holder(&pool, Arc::clone(&stream));
    let gate = rig.shut(&stream);
    pool.order(&stream, &stream).unwrap();
    drop((stream, pool));
    before_mark.open();
    blocks_until_open(gate, || LAST_USES[0](mark, &reactor));
}

fn a_borrowed_list_is_given_back_only_after_our_signals<const C: bool>(rig: &LevelZeroRig<C>) {
    let (lender, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    // SAFETY: the lender outlives the mark, and is not otherwise used.
    let stream = unsafe { rig.backend().adopt_stream(lender.raw()) };
    let mark = pool.timeline(Arc::clone(&stream)).unwrap().mark().unwrap();
    let gate = rig.shut(&stream);
    let later = pool.record(&stream).unwrap();
    drop(stream);
    blocks_until_open(gate, || LAST_USES[0](mark, &reactor));
    drop(lender);
    assert!(later.is_complete().unwrap());
}

fn take_does_not_wait_for_the_lenders_own_work<const C: bool>(rig: &LevelZeroRig<C>) {
    let (lender, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    // SAFETY: the lender outlives the mark, and appends only after our last append.
    let stream = unsafe { rig.backend().adopt_stream(lender.raw()) };
    // Not even if a block is still listed as waiting for it.
    let other = MemoryPool::new(&pool).unwrap().allocator(rig.stream()).unwrap();
    other.alloc(256).unwrap().used_on(&pool.timeline(Arc::clone(&stream)).unwrap());
    let mark = last_holder(&pool, stream);
    let _gate = rig.shut(&lender);
    LAST_USES[0](mark, &reactor);
    rig.assert_held_back(&lender);
}

fn a_lists_owner_is_kept_until_it_is_idle_and_nobody_waits<const C: bool>(rig: &LevelZeroRig<C>) {
    let (pool, reactor) = (rig.pool(), Reactor::new().unwrap());
    for last_use in LAST_USES {
        let (lender, witness) = (rig.stream(), Witness::default());
        let (list, owner) = (lender.raw(), (lender, witness.value()));
        // SAFETY: the owner holds the list, and is not otherwise used.
        let stream = unsafe { rig.backend().adopt_stream_with_owner(list, owner) };
        let mark = last_holder(&pool, Arc::clone(&stream));
        let gate = rig.shut(&stream);
        drop(stream);
        last_use(mark, &reactor);
        thread::sleep(GLANCE);
        assert_eq!(witness.alive(), 1);
        gate.open();
        eventually(|| witness.alive() == 0);
    }
}

fn a_contexts_owner_is_kept_until_all_made_in_it_is_gone<const C: bool>(_: &LevelZeroRig<C>) {
    let (lender, witness) = (LevelZero::new(0).unwrap(), Witness::default());
    let controls = Controls::of(&lender);
    let (driver, device, context) =
        (lender.raw_driver(), lender.raw_device(), lender.raw_context());
    let owner = (lender, witness.value());
    // SAFETY: the owner holds the context.
    let gpu = unsafe { LevelZero::adopt_with_owner(driver, device, context, owner) }.unwrap();
    let gpu = if C { gpu.with_counter_based_events().unwrap() } else { gpu };
    let (stream, pool) = (gpu.stream().unwrap(), EventPool::new(gpu).unwrap());
    let (mark, reactor) = (last_holder(&pool, stream), Reactor::new().unwrap());
    drop(pool);
    assert_eq!(witness.alive(), 1);
    LAST_USES[1](mark, &reactor);
    eventually(|| witness.alive() == 0);
    assert!(controls.is_none_or(|controls| controls.breaches() == 0));
}

on_any_driver!(both: [
    a_list_may_be_destroyed_once_its_last_mark_is_used_up,
    a_list_is_given_back_with_a_timeline_that_keeps_values,
    a_list_is_given_back_with_a_value_that_outlives_its_timeline,
    a_list_is_given_back_though_its_value_has_moved_to_another,
    a_list_is_given_back_with_its_allocator,
    a_list_is_given_back_while_its_memory_pool_lives_on,
    a_list_is_given_back_though_anothers_block_waits_for_it,
    a_list_that_a_callback_gives_back_leaves_no_memory_behind,
    a_list_is_given_back_while_another_thread_trims,
    a_context_may_be_destroyed_once_its_last_mark_is_taken,
    a_borrowed_list_is_given_back_only_after_our_signals,
    take_does_not_wait_for_the_lenders_own_work,
    a_lists_owner_is_kept_until_it_is_idle_and_nobody_waits,
    a_contexts_owner_is_kept_until_all_made_in_it_is_gone,
]);
