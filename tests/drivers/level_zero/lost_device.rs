//! After the device is lost, nothing stays pending and everything is still destroyed.

use std::sync::Arc;

use gpu_event_pool::{Reactor, Recycler};

use crate::prelude::*;
use crate::support::Gate;

/// Runs `call` on another thread, and loses the device once it is blocked.
fn lose_device_during<const C: bool, T: Send>(
    rig: &LevelZeroRig<C>,
    call: impl FnOnce() -> T + Send,
) -> T {
    let controls = rig.controls();
    blocks_until_open(Gate::new(move || controls.lose_device()), call)
}

fn every_call_on_unfinished_work_fails<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([stream, other], pool) = (rig.streams(), rig.timing_pool());
    let _gate = occupy(&stream);
    let (mut event, mut timer) = (pool.record(&stream).unwrap(), pool.timer().unwrap());
    timer.start(&stream).and_then(|()| timer.stop(&stream)).unwrap();
    rig.controls().lose_device();
    assert_lost(event.status());
    assert_lost(event.is_complete());
    assert_lost(event.synchronize());
    assert_lost(event.wait_timeout(GLANCE));
    assert_lost(event.enqueue_wait(&other));
    assert_lost(timer.try_elapsed());
    assert_lost(timer.elapsed());
    assert_lost(stream.synchronize());
    assert_lost(event.record(&other));
    assert_eq!(event.status().unwrap(), Status::Unrecorded);
    assert_lost(EventPool::new(rig.backend()));
    assert_lost(rig.backend().stream());
}

fn waits_in_progress_end<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, reactor) = (rig.stream(), Reactor::new().unwrap());
    let pools = [false, true].map(|sleeps| rig.builder().blocking_sync(sleeps).build().unwrap());
    let _gate = occupy(&stream);
    let events = pools.each_ref().map(|pool| Arc::new(pool.record(&stream).unwrap()));
    let wait = |thread: usize| match (thread / 2, &events[thread % 2]) {
        (0, event) => event.synchronize(),
        (1, event) => event.wait_timeout(10 * PATIENCE).map(drop),
        (_, event) => block_on(reactor.wait(Arc::clone(event))),
    };
    lose_device_during(rig, || on_threads(6, wait)).into_iter().for_each(assert_lost);
}

fn the_loss_ends_a_teardowns_wait<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool());
    let _gate = occupy(&producer);
    pool.order(&producer, &waiter).unwrap();
    assert_lost(lose_device_during(rig, || pool.close()));
    drop((producer, waiter));
    assert_eq!(rig.controls().live_objects(), 0);
}

fn an_event_that_cannot_be_reset_is_retired<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    let _gate = occupy(&stream);
    drop(pool.record(&stream).unwrap());
    rig.controls().lose_device();
    assert_eq!(pool.acquire().is_err(), rig.parks());
    assert_eq!((pool.stats().parked, pool.stats().retired), (0, usize::from(rig.parks())));
}

fn held_values_are_leaked_rather_than_let_go<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool, witness) = (rig.stream(), rig.pool(), Witness::default());
    let timeline = pool.timeline(Arc::clone(&stream)).unwrap();
    let mut value = Some(witness.value());
    let recycler = Recycler::new(1, move || Ok(value.take()));
    let _gate = occupy(&stream);
    let mark = timeline.mark().unwrap();
    timeline.keep_until_done(witness.value()).unwrap();
    recycler.take().unwrap().release_after(mark.clone());

    assert_lost(lose_device_during(rig, || recycler.take()));
    assert_lost(mark.is_complete());
    assert_lost(mark.synchronize());
    assert_lost(timeline.poll());
    assert_lost(timeline.is_idle());
    assert_lost(timeline.keep_until_done(witness.value()));
    drop((timeline, recycler));
    assert_eq!(witness.alive(), 3);
}

with_events!(both: [
    every_call_on_unfinished_work_fails,
    waits_in_progress_end,
    the_loss_ends_a_teardowns_wait,
    an_event_that_cannot_be_reset_is_retired,
    held_values_are_leaked_rather_than_let_go,
]);
