//! How the back end learns that a list has passed a wait, and what that costs.

use gpu_event_pool::{Backend, Reactor};

use crate::prelude::*;

fn pending_waits_do_not_use_up_max_events<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool_of(2));
    let gate = occupy(&waiter);
    let event = pool.record(&producer).unwrap();
    (0..100).for_each(|_| event.enqueue_wait(&waiter).unwrap());
    assert_eq!(idle_leased_parked(&pool), [1, 1, 0]);
    let last = pool.record(&waiter).unwrap();
    blocks_until_open(gate, || last.synchronize().unwrap());
}

fn passed_waits_do_not_pile_up_driver_objects<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool());
    // It is never released, so no release prompts the back end to look.
    let event = pool.record(&producer).unwrap();
    let objects_after_a_wait = || {
        event.enqueue_wait(&waiter).unwrap();
        rig.synchronize(&waiter);
        rig.controls().live_objects()
    };
    let first = objects_after_a_wait();
    (0..100).for_each(|_| assert_eq!(objects_after_a_wait(), first));
}

fn dropping_a_busy_stream_waits_and_frees_its_events<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool_of(1));
    let gate = occupy(&producer);
    pool.record(&producer).unwrap().enqueue_wait(&waiter).unwrap();
    blocks_until_open(gate, || drop(waiter));
    assert_eq!(pool.trim().unwrap(), 1);
    // A counter-based record also takes one of the list's own events, from a pool of its own.
    assert_eq!(rig.controls().live_objects(), if C { 3 } else { 1 }, "only the producer is left");
}

fn a_busy_stream_dropped_by_a_callback_is_handed_on<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([busy, moving], pool, reactor) = (rig.streams(), rig.pool(), Reactor::new().unwrap());
    let gate = occupy(&busy);
    reactor.on_complete(pool.record(&moving).unwrap(), |_| drop(busy)).unwrap();
    block_on(reactor.wait(pool.record(&moving).unwrap())).unwrap();
    let lists_destroyed = || rig.controls().calls(c"zeCommandListDestroy");
    assert_eq!(lists_destroyed(), 0);
    gate.open();
    eventually(|| lists_destroyed() == 1);
}

/// On Intel's driver that overlap marks unfinished work as done, but only now and then.
fn the_list_is_never_asked_during_an_append<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, gpu, controls) = (rig.stream(), rig.backend(), rig.controls());
    let questions = move || controls.calls(c"zeCommandListHostSynchronize");
    std::thread::scope(|scope| {
        let _gate = occupy(&stream);
        scope.spawn(|| stream.synchronize().unwrap());
        eventually(|| questions() > 1);
        let linger = |_| {
            let before = questions();
            assert_eq!(on_threads(1, |_| gpu.is_idle(&stream).unwrap()), [false]);
            std::thread::sleep(GLANCE);
            assert_eq!(questions(), before);
            0
        };
        // SAFETY: no event is lent.
        unsafe { stream.append(None, &[], linger) }.unwrap();
    });
}

with_events!(both: [
    the_list_is_never_asked_during_an_append,
    pending_waits_do_not_use_up_max_events,
    passed_waits_do_not_pile_up_driver_objects,
    dropping_a_busy_stream_waits_and_frees_its_events,
    a_busy_stream_dropped_by_a_callback_is_handed_on,
]);
