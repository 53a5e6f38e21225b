//! Futures and callbacks.

use std::sync::{Arc, mpsc};

use gpu_event_pool::{Fence, FnFence, Reactor};

use crate::prelude::*;

fn every_kind_of_fence_resolves_only_after_its_work(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let timeline = pool.timeline(Arc::clone(&stream)).unwrap();
    let timing_pool = rig.timing_pool();
    let waits: [&dyn Fn() -> _; 6] = [
        &|| reactor.wait(pool.record(&stream).unwrap()),
        &|| reactor.wait(timeline.mark().unwrap()),
        &|| reactor.wait(Arc::new(pool.record(&stream).unwrap())),
        &|| reactor.wait(Arc::new(timeline.mark().unwrap()) as Arc<dyn Fence>),
        &|| {
            let event = pool.record(&stream).unwrap();
            reactor.wait(FnFence::new(move || event.is_complete()))
        },
        &|| {
            let mut timer = timing_pool.timer().unwrap();
            timer.start(&stream).and_then(|()| timer.stop(&stream)).unwrap();
            reactor.wait(timer)
        },
    ];
    for wait in waits {
        let gate = rig.shut(&stream);
        let future = wait();
        blocks_until_open(gate, || block_on(future).unwrap());
    }
}

fn tokio_tasks_await_their_fences(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build();
    let gate = rig.shut(&stream);
    let wait = || reactor.wait(pool.record(&stream).unwrap());
    runtime.unwrap().block_on(async {
        let tasks = [(); 32].map(|()| tokio::spawn(wait()));
        // It moves to a task of its own after this first poll, so its waker changes.
        let mut moved = wait();
        assert!(tokio::time::timeout(GLANCE, &mut moved).await.is_err());
        let moved = tokio::spawn(moved);
        assert!(tasks.iter().all(|task| !task.is_finished()));
        gate.open();
        for task in tasks.into_iter().chain([moved]) {
            task.await.unwrap().unwrap();
        }
    });
    assert_eq!(pool.stats().leased, 0);
}

fn the_fence_is_dropped_before_its_waiter_wakes(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool_of(1), Reactor::new().unwrap());
    for _ in 0..100 {
        block_on(reactor.wait(pool.record(&stream).unwrap())).unwrap();
    }
    pool.close().unwrap();
}

fn each_callback_runs_once_after_its_work(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let (report, reports) = mpsc::channel();
    let gate = rig.shut(&stream);
    for (index, report) in vec![report; 100].into_iter().enumerate() {
        let callback = move |result: Result<_, _>| report.send(result.map(|()| index)).unwrap();
        reactor.on_complete(pool.record(&stream).unwrap(), callback).unwrap();
    }
    assert!(reports.recv_timeout(GLANCE).is_err());
    gate.open();
    let mut called: Vec<_> = reports.iter().map(Result::unwrap).collect();
    called.sort_unstable();
    assert_eq!(called, Vec::from_iter(0..100));
}

fn an_unrecorded_fence_resolves_to_its_error(rig: &impl Rig) {
    let (pool, reactor) = (rig.pool(), Reactor::new().unwrap());
    assert_error!(block_on(reactor.wait(pool.acquire().unwrap())), NotRecorded);
    let (report, reports) = mpsc::channel();
    reactor.on_complete(pool.acquire().unwrap(), move |result| _ = report.send(result)).unwrap();
    assert_error!(reports.recv().unwrap(), NotRecorded);
}

fn a_stuck_stream_delays_no_other(rig: &impl Rig) {
    let (streams, pool, reactor) = (rig.streams::<2>(), rig.pool(), Reactor::new().unwrap());
    for (stuck, moving) in [(&streams[0], &streams[1]), (&streams[1], &streams[0])] {
        let gate = rig.shut(stuck);
        let delayed = reactor.wait(pool.record(stuck).unwrap());
        block_on(reactor.wait(pool.record(moving).unwrap())).unwrap();
        blocks_until_open(gate, || block_on(delayed).unwrap());
    }
}

fn an_older_fence_is_not_held_back_by_a_newer_one_watched_first(rig: &impl Rig) {
    let (stream, reactor) = (rig.stream(), Reactor::new().unwrap());
    let (pool, other_pool) = (rig.pool(), rig.pool());
    let older = pool.record(&stream).unwrap();
    let gate = rig.shut(&stream);
    let newer = reactor.wait(other_pool.record(&stream).unwrap());
    block_on(reactor.wait(older)).unwrap();
    blocks_until_open(gate, || block_on(newer).unwrap());
}

fn futures_resolve_after_the_reactor_and_the_pool_are_dropped(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let gate = rig.shut(&stream);
    let future = reactor.wait(pool.record(&stream).unwrap());
    drop((reactor, pool));
    blocks_until_open(gate, || block_on(future).unwrap());
}

fn a_cancelled_future_frees_its_fence_while_the_work_is_pending(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let gate = rig.shut(&stream);
    let [first, kept, last] = [(); 3].map(|()| reactor.wait(pool.record(&stream).unwrap()));
    drop((first, last));
    eventually(|| pool.stats().leased == 1);
    blocks_until_open(gate, || block_on(kept).unwrap());
}

fn a_callback_may_panic_or_use_the_reactor_again(rig: &impl Rig) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let [first, second, third] = [(); 3].map(|()| pool.record(&stream).unwrap());
    reactor.on_complete(first, |_| panic!("a callback's own bug")).unwrap();
    let (report, reports) = mpsc::channel();
    let again = reactor.clone();
    reactor.on_complete(second, move |_| report.send(again.wait(third)).unwrap()).unwrap();
    drop(reactor);
    block_on(reports.recv().unwrap()).unwrap();
    assert_eq!(pool.stats().leased, 0);
}

fn a_teardown_on_the_reactors_thread_does_not_stall_it(rig: &impl Rig) {
    let ([blocked, moving], pool, reactor) = (rig.streams(), rig.pool(), Reactor::new().unwrap());
    let (doomed, witness) = (rig.pool(), Witness::default());
    let timeline = pool.timeline(Arc::clone(&blocked)).unwrap();
    let gate = rig.shut(&blocked);
    drop(doomed.record(&blocked).unwrap());
    timeline.keep_until_done(witness.value()).unwrap();
    reactor.on_complete(pool.record(&moving).unwrap(), |_| drop((doomed, timeline))).unwrap();
    block_on(reactor.wait(pool.record(&moving).unwrap())).unwrap();
    assert_eq!(witness.alive(), 1);
    gate.open();
    eventually(|| witness.alive() == 0);
}

on_every_backend!(
    every_kind_of_fence_resolves_only_after_its_work,
    tokio_tasks_await_their_fences,
    the_fence_is_dropped_before_its_waiter_wakes,
    each_callback_runs_once_after_its_work,
    an_unrecorded_fence_resolves_to_its_error,
    a_stuck_stream_delays_no_other,
    an_older_fence_is_not_held_back_by_a_newer_one_watched_first,
    futures_resolve_after_the_reactor_and_the_pool_are_dropped,
    a_cancelled_future_frees_its_fence_while_the_work_is_pending,
    a_callback_may_panic_or_use_the_reactor_again,
    a_teardown_on_the_reactors_thread_does_not_stall_it,
);
