//! `LevelZeroStream::append`, which lends events to a runtime's own launch.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use gpu_event_pool::level_zero::{Append, LevelZeroStream};

use crate::prelude::*;
use crate::support::Gate;

fn a_kernel_signals_a_lease<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    let mut event = pool.acquire().unwrap();
    for _ in 0..2 {
        let gate = launch_gate(&stream, Some(&mut event), &[]);
        assert_eq!(event.status().unwrap(), Status::Pending);
        assert_eq!(event.stream_id(), Some(stream.id()));
        blocks_until_open(gate, || event.synchronize().unwrap());
    }
    // Only a counter-based signal needs a flush after it.
    assert_eq!(rig.controls().calls(c"zeCommandListAppendBarrier"), if C { 2 } else { 0 });
}

fn a_signal_dropped_in_flight_is_tracked<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool) = (rig.stream(), rig.pool_of(1));
    let gate = launch_gate(&stream, Some(&mut pool.acquire().unwrap()), &[]);
    assert_eq!(pool.stats().parked, usize::from(rig.parks()));
    blocks_until_open(gate, || pool.close().unwrap());
}

fn a_kernel_runs_after_all_of_its_wait_list<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([consumer, producers @ ..], pool) = (rig.streams::<3>(), rig.pool());
    let gates = producers.each_ref().map(|producer| occupy(producer));
    let waits = producers.each_ref().map(|producer| pool.record(producer).unwrap());
    let (mut done, (report, reports)) = (pool.acquire().unwrap(), mpsc::channel());
    launch(&consumer, Some(&mut done), &waits.each_ref(), move || _ = report.send(())).unwrap();
    drop(waits);
    for gate in gates {
        assert!(reports.recv_timeout(GLANCE).is_err());
        gate.open();
    }
    done.synchronize().unwrap();
    reports.try_recv().unwrap();
}

fn a_wait_list_event_is_kept_until_the_list_has_passed<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([producer, consumer], pool) = (rig.streams(), rig.pool_of(1));
    let before = occupy(&consumer);
    let event = pool.record(&producer).unwrap();
    launch(&consumer, None, &[&event], || ()).unwrap();
    let _after = occupy(&consumer);
    event.synchronize().unwrap();
    drop(event);
    assert_eq!(pool.acquire().is_err(), rig.parks());
    assert_eq!(pool.trim().unwrap(), 0);
    before.open();
    eventually(|| pool.trim().unwrap() == 1);
}

fn an_empty_wait_list_and_no_signal_are_lent_as_null<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, mut lent) = (rig.stream(), None);
    let note = |arguments| {
        lent = Some(arguments);
        0
    };
    // SAFETY: no event is lent.
    unsafe { stream.append(None, &[], note) }.unwrap();
    let Append { list, signal, wait_count, waits, .. } = lent.unwrap();
    assert_eq!((list, wait_count), (stream.raw(), 0));
    assert!(signal.is_null() && waits.is_null());
}

fn unfit_events_are_refused_before_the_call<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, foreign, pool) = (rig.stream(), rig.foreign_stream(), rig.pool());
    let (mut signal, unrecorded) = (pool.record(&stream).unwrap(), pool.acquire().unwrap());
    assert_error!(launch(&foreign, None, &[&signal], || ()), WrongContext);
    assert_error!(launch(&stream, Some(&mut signal), &[&unrecorded], || ()), NotRecorded);
    assert_eq!(signal.status().unwrap(), Status::Unrecorded);
    assert_error!(launch(&foreign, Some(&mut signal), &[], || ()), WrongContext);
    assert_eq!(rig.controls().calls(c"zeCommandListAppendLaunchKernel"), 0);
}

fn a_call_that_fails_or_panics_ties_up_nothing<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([producer, consumer], pool) = (rig.streams(), rig.pool_of(2));
    let (mut signal, wait) = (pool.acquire().unwrap(), pool.record(&producer).unwrap());
    wait.synchronize().unwrap();
    let _gate = occupy(&consumer);

    rig.controls().fail_nth(c"zeCommandListAppendLaunchKernel", 1);
    let outcome = launch(&consumer, Some(&mut signal), &[&wait], || ());
    assert_failed(outcome, "zeCommandListAppend", INJECTED);
    assert_eq!(signal.status().unwrap(), Status::Unrecorded);

    // SAFETY: the call appends nothing.
    let panics = || unsafe { consumer.append(Some(&mut signal), &[&wait], |_| panic!("a bug")) };
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert_eq!(signal.status().unwrap(), Status::Unrecorded);

    drop((signal, wait));
    assert_eq!(pool.trim().unwrap(), 2);
    launch(&consumer, None, &[], || ()).unwrap();
}

/// Launches a kernel that waits on the pool's only event, with the back end's own barrier after it
/// failing. The event must stay in use until the gate before the kernel opens.
fn launch_without_barrier<const C: bool>(
    rig: &LevelZeroRig<C>,
    pool: &EventPool<LevelZero>,
    consumer: &LevelZeroStream,
) -> Gate {
    let event = pool.record(&rig.stream()).unwrap();
    let gate = occupy(consumer);
    let barriers = rig.controls().calls(c"zeCommandListAppendBarrier");
    rig.controls().fail_nth(c"zeCommandListAppendBarrier", 1);
    launch(consumer, None, &[&event], || ()).expect("the kernel is queued all the same");
    assert_eq!(rig.controls().calls(c"zeCommandListAppendBarrier"), barriers + 1);
    drop(event);
    assert_eq!(pool.trim().unwrap(), 0);
    gate
}

fn after_a_failed_barrier_an_idle_list_frees_the_event<const C: bool>(rig: &LevelZeroRig<C>) {
    let (consumer, pool) = (rig.stream(), rig.pool_of(1));
    launch_without_barrier(rig, &pool, &consumer).open();
    rig.synchronize(&consumer);
    assert_eq!(pool.trim().unwrap(), 1);
}

fn after_a_failed_barrier_a_later_wait_frees_the_event<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([other, consumer], pool, other_pool) = (rig.streams(), rig.pool_of(1), rig.pool());
    let gate = launch_without_barrier(rig, &pool, &consumer);
    other_pool.order(&other, &consumer).unwrap();
    let _never_idle = occupy(&consumer);
    assert_eq!(pool.trim().unwrap(), 0);
    gate.open();
    eventually(|| pool.trim().unwrap() == 1);
}

fn a_signal_whose_barrier_fails_completes_when_the_list_is_idle<const C: bool>(
    rig: &LevelZeroRig<C>,
) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let (wait, mut signal) = (pool.record(&stream).unwrap(), pool.acquire().unwrap());
    rig.controls().fail_nth(c"zeCommandListAppendBarrier", 1);
    let gate = launch_gate(&stream, Some(&mut signal), &[&wait]);
    blocks_until_open(gate, || signal.synchronize().unwrap());
}

fn launches_records_and_waits_from_many_threads_never_overlap<const C: bool>(
    rig: &LevelZeroRig<C>,
) {
    let (stream, pool) = (rig.stream(), rig.pool());
    on_threads(4, |_| {
        for _ in 0..50 {
            let (before, mut done) = (pool.record(&stream).unwrap(), pool.acquire().unwrap());
            launch(&stream, Some(&mut done), &[&before], || ()).unwrap();
            done.enqueue_wait(&stream).unwrap();
        }
    });
    assert_eq!(rig.controls().breaches(), 0);
}

with_events!(both: [
    a_kernel_signals_a_lease,
    a_signal_dropped_in_flight_is_tracked,
    a_kernel_runs_after_all_of_its_wait_list,
    a_wait_list_event_is_kept_until_the_list_has_passed,
    an_empty_wait_list_and_no_signal_are_lent_as_null,
    unfit_events_are_refused_before_the_call,
    a_call_that_fails_or_panics_ties_up_nothing,
    after_a_failed_barrier_an_idle_list_frees_the_event,
    after_a_failed_barrier_a_later_wait_frees_the_event,
    a_signal_whose_barrier_fails_completes_when_the_list_is_idle,
    launches_records_and_waits_from_many_threads_never_overlap,
]);
