//! Whoever is about to wait or refuse first collects what timelines have finished with.

use std::sync::Arc;

use gpu_event_pool::{FnFence, Reactor, Recycler, Timeline, Tracked};

use crate::prelude::*;

/// The ways of leaving a value with a timeline, whose stream then gets no call.
const WAYS: usize = 4;

fn leave<B: Backend>(way: usize, value: impl Send + 'static, timelines: &[Timeline<B>; 2]) {
    let [own, other] = timelines;
    match way {
        0 => own.keep_until_done(value).unwrap(),
        1 => own.keep_until_done(vec![(7, value)]).unwrap(),
        2 => drop(Tracked::new(value, own)),
        _ => {
            let value = Tracked::new(Tracked::new(value, own), other);
            value.read(own).unwrap();
        }
    }
}

fn a_waiting_take_gets_a_loan_that_a_timeline_keeps(rig: &impl Rig, kind: Kind) {
    let (streams, pool, reactor) = (rig.streams::<2>(), rig.pool(), Reactor::new().unwrap());
    let timelines = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    let recycler = Recycler::new(1, || Ok(()));
    for (way, is_async) in (0..WAYS).flat_map(|way| [(way, false), (way, true)]) {
        let gate = rig.shut(&streams[0]);
        leave(way, recycler.take().unwrap(), &timelines);
        blocks_until_open(gate, || match is_async {
            true => drop(block_on(recycler.take_async(&reactor)).unwrap()),
            false => drop(recycler.take().unwrap()),
        });
    }
}

fn a_loan_may_reach_the_timeline_after_the_wait_has_begun(rig: &impl Rig, kind: Kind) {
    let (timeline, reactor) = (kind.timeline(&rig.pool(), &rig.stream()), Reactor::new().unwrap());
    let recycler = Recycler::new(1, || Ok(()));
    for is_async in [false, true] {
        let loan = recycler.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| match is_async {
                true => drop(block_on(recycler.take_async(&reactor)).unwrap()),
                false => drop(recycler.take().unwrap()),
            });
            eventually(|| recycler.stats().waiting == 1);
            timeline.keep_until_done(loan).unwrap();
        });
    }
}

fn try_take_finds_a_kept_loan_once_its_stream_is_idle(rig: &impl Rig, kind: Kind) {
    let (stream, recycler) = (rig.stream(), Recycler::new(1, || Ok(())));
    let timeline = kind.timeline(&rig.pool(), &stream);
    let gate = rig.shut(&stream);
    timeline.keep_until_done(recycler.take().unwrap()).unwrap();
    assert!(recycler.try_take().unwrap().is_none());
    gate.open();
    rig.synchronize(&stream);
    // Another test's take may have the loan in hand for a moment.
    eventually(|| recycler.try_take().unwrap().is_some());
}

fn a_waiting_acquire_gets_a_lease_that_a_timeline_keeps(rig: &impl Rig, kind: Kind) {
    let (streams, pool) = (rig.streams::<2>(), rig.pool_of(1));
    let timelines = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    for way in 0..WAYS {
        let gate = rig.shut(&streams[0]);
        leave(way, pool.acquire().unwrap(), &timelines);
        blocks_until_open(gate, || drop(pool.acquire_timeout(PATIENCE).unwrap().unwrap()));
    }
}

fn a_fence_may_poll_a_timeline_that_keeps_another_loan(rig: &impl Rig, kind: Kind) {
    let (stream, recycler) = (rig.stream(), Recycler::new(2, || Ok(())));
    let timeline = Arc::new(kind.timeline(&rig.pool(), &stream));
    let [kept, fenced] = [(); 2].map(|()| recycler.take().unwrap());
    timeline.keep_until_done(kept).unwrap();
    rig.synchronize(&stream);
    let (polled, own) = (Arc::clone(&timeline), recycler.clone());
    fenced.release_after(FnFence::new(move || {
        polled.poll()?;
        own.try_take().map(|_| own.stats().total == 2)
    }));
    let _both = [(); 2].map(|()| recycler.take().unwrap());
    assert_eq!(recycler.stats().lent, 2);
}

fn the_cap_counts_only_the_users_leases(rig: &impl Rig, kind: Kind) {
    let (streams, pool, reactor) = (rig.streams::<2>(), rig.pool_of(4), Reactor::new().unwrap());
    let [own, other] = streams.each_ref().map(|stream| kind.timeline(&pool, stream));
    let (recycler, mut leases) = (Recycler::new(1, || Ok(())), pool.acquire_many(2).unwrap());
    let gate = rig.shut(&streams[0]);
    let marks = [(); 100].map(|()| own.mark().and_then(|it| own.flush().map(|()| it)).unwrap());
    leases.extend(pool.acquire_many(2).unwrap());
    assert_error!(pool.acquire(), Exhausted);

    pool.order(&streams[0], &streams[1]).unwrap();
    marks[99].enqueue_wait(&streams[1]).unwrap();
    Tracked::stream_ordered((), &own).read(&other).unwrap();
    recycler.take().unwrap().used_on(&own);
    let future = reactor.wait(other.mark().unwrap());
    blocks_until_open(gate, || block_on(future).and(recycler.take()).unwrap());
    assert_error!(pool.acquire(), Exhausted);
}

fn values_let_go_of_short_lived_streams_whatever_pools_they_were_read_through<R: Rig>(
    rig: &R,
    kind: Kind,
) {
    let pools = [rig.pool(), rig.pool()];
    let home = kind.timeline(&pools[0], &rig.stream());
    let values = [(); 2].map(|()| Tracked::new((), &home));
    let read_and_abandon = |_| {
        let stream = rig.stream();
        for (value, pool) in values.iter().zip(&pools) {
            value.read(&kind.timeline(pool, &stream)).unwrap();
        }
        rig.synchronize(&stream);
        Arc::downgrade(&stream)
    };
    let streams = Vec::from_iter((0..40).map(read_and_abandon));
    assert!(streams.iter().filter(|stream| stream.strong_count() > 0).count() <= 8);
}

on_both_kinds!(
    a_waiting_take_gets_a_loan_that_a_timeline_keeps,
    a_loan_may_reach_the_timeline_after_the_wait_has_begun,
    try_take_finds_a_kept_loan_once_its_stream_is_idle,
    a_waiting_acquire_gets_a_lease_that_a_timeline_keeps,
    a_fence_may_poll_a_timeline_that_keeps_another_loan,
    the_cap_counts_only_the_users_leases,
    values_let_go_of_short_lived_streams_whatever_pools_they_were_read_through,
);
