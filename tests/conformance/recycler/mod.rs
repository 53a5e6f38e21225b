//! Values that are reissued only after their fences.

use std::sync::Arc;

use gpu_event_pool::{Fence, Recycler};

use crate::prelude::*;

/// Its values are 0, 1, 2 and so on.
fn numbers(capacity: usize) -> Recycler<usize> {
    let mut unused = 0..;
    Recycler::new(capacity, move || Ok(unused.next().unwrap()))
}

fn witnessed(capacity: usize, witness: &Witness) -> Recycler<Arc<()>> {
    let mut values = vec![witness.value(); capacity];
    Recycler::new(capacity, move || values.pop().ok_or("more values than the capacity".into()))
}

fn a_value_comes_back_with_its_contents_only_after_its_fence(rig: &impl Rig) {
    let (stream, pool, recycler) = (rig.stream(), rig.pool(), numbers(1));
    let gate = rig.shut(&stream);
    let mut value = recycler.take().unwrap();
    *value = 42;
    value.release_after(pool.record(&stream).unwrap());
    assert!(recycler.try_take().unwrap().is_none());
    assert_eq!(blocks_until_open(gate, || *recycler.take().unwrap()), 42);
    assert_eq!(pool.stats().leased, 0);
    // That loan was simply dropped.
    assert_eq!(recycler.try_take().unwrap().as_deref(), Some(&42));
}

fn a_waiting_take_notices_a_value_released_later(rig: &impl Rig) {
    let (stream, pool, recycler) = (rig.stream(), rig.pool(), numbers(1));
    let (value, fence) = (recycler.take().unwrap(), pool.record(&stream).unwrap());
    let loan = crate::support::Gate::new(|| value.release_after(fence));
    assert_eq!(blocks_until_open(loan, || *recycler.take().unwrap()), 0);
}

fn a_stuck_value_is_skipped(rig: &impl Rig) {
    let ([stuck, moving], pool, recycler) = (rig.streams(), rig.pool(), numbers(2));
    let _gate = rig.shut(&stuck);
    recycler.take().unwrap().release_after(pool.record(&stuck).unwrap());
    for _ in 0..20 {
        let value = recycler.take().unwrap();
        assert_eq!(*value, 1);
        value.release_after(pool.record(&moving).unwrap());
    }
}

fn a_value_used_on_two_streams_waits_for_both(rig: &impl Rig) {
    let (streams, pool, recycler) = (rig.streams::<2>(), rig.pool(), numbers(1));
    let timeline = pool.timeline(Arc::clone(&streams[1])).unwrap();
    for opening_order in [[0, 1], [1, 0]] {
        let mut value = recycler.take().unwrap();
        let gates = opening_order.map(|index| (rig.shut(&streams[index]), &streams[index]));
        value.used_on(&timeline);
        value.release_after(pool.record(&streams[0]).unwrap());
        for (gate, stream) in gates {
            assert!(recycler.try_take().unwrap().is_none());
            gate.open();
            rig.synchronize(stream);
        }
        assert!(recycler.try_take().unwrap().is_some());
    }
}

fn threads_never_get_a_value_whose_fence_is_pending<R: Rig>(rig: &R) {
    let (streams, pool) = (rig.streams::<4>(), rig.pool());
    // Each value holds the fence that it was last released after.
    let recycler = Recycler::new(2, || Ok(None::<Arc<PooledEvent<R::Backend>>>));
    on_threads(streams.len(), |thread| {
        for _ in 0..50 {
            let mut value = recycler.take().unwrap();
            assert!(value.take().is_none_or(|fence| fence.is_complete().unwrap()));
            let fence = Arc::new(pool.record(&streams[thread]).unwrap());
            *value = Some(Arc::clone(&fence));
            value.release_after(fence);
        }
    });
    drop(recycler);
    pool.close().unwrap();
}

fn a_failed_factory_call_uses_up_no_capacity(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let mut answers = vec![Ok(1), Err("no memory".into()), Ok(0)];
    let recycler = Recycler::new(2, move || answers.pop().unwrap());
    let _gate = rig.shut(&stream);
    recycler.take().unwrap().release_after(pool.record(&stream).unwrap());
    assert_error!(recycler.take(), Create);
    assert_eq!(*recycler.take().unwrap(), 1);
}

fn a_value_behind_an_unrecorded_fence_is_leaked_rather_than_reissued(rig: &impl Rig) {
    let (pool, witness) = (rig.pool(), Witness::default());
    let recycler = witnessed(1, &witness);
    recycler.take().unwrap().release_after(pool.acquire().unwrap());
    assert_error!(recycler.take(), NotRecorded);
    drop(recycler);
    assert_eq!(witness.alive(), 1);
    pool.close().unwrap();
}

fn dropping_the_last_recycler_waits_for_its_values_and_frees_their_fences(rig: &impl Rig) {
    let (stream, pool, witness) = (rig.stream(), rig.pool(), Witness::default());
    let recycler = witnessed(1, &witness);
    let gate = rig.shut(&stream);
    recycler.take().unwrap().release_after(pool.record(&stream).unwrap());
    drop(recycler.clone());
    assert_eq!(witness.alive(), 1);
    blocks_until_open(gate, || drop(recycler));
    assert_eq!(witness.alive(), 0);
    pool.close().unwrap();
}

fn a_value_released_after_its_recycler_is_gone_still_waits_for_its_fence(rig: &impl Rig) {
    let (stream, pool, witness) = (rig.stream(), rig.pool(), Witness::default());
    let value = witnessed(1, &witness).take().unwrap();
    let gate = rig.shut(&stream);
    value.release_after(pool.record(&stream).unwrap());
    rig.assert_held_back(&stream);
    assert_eq!(witness.alive(), 1);
    gate.open();
    eventually(|| witness.alive() == 0);
}

on_every_backend!(
    a_value_comes_back_with_its_contents_only_after_its_fence,
    a_waiting_take_notices_a_value_released_later,
    a_stuck_value_is_skipped,
    a_value_used_on_two_streams_waits_for_both,
    threads_never_get_a_value_whose_fence_is_pending,
    a_failed_factory_call_uses_up_no_capacity,
    a_value_behind_an_unrecorded_fence_is_leaked_rather_than_reissued,
    dropping_the_last_recycler_waits_for_its_values_and_frees_their_fences,
    a_value_released_after_its_recycler_is_gone_still_waits_for_its_fence,
);
