//! Events that outlive the list that signalled them. Freed memory is checked after each scenario.

use std::env;
use std::process::Command;
use std::sync::{Arc, mpsc};

use gpu_event_pool::level_zero::LevelZeroStream;
use gpu_event_pool::{PooledEvent, Reactor};

use crate::prelude::*;
use crate::support::deadline::test_name;
use crate::support::level_zero::loader::{LOADER, create_event, create_pool};

/// Without this, the scenarios below could pass because nothing is looking.
fn the_check_sees_the_drivers_write(rig: &OrdinaryRig) {
    const IS_VICTIM: &str = "GPU_EVENT_POOL_TEST_CORRUPTS_THE_HEAP";
    if env::var_os(IS_VICTIM).is_none() {
        let mut victim = Command::new(env::current_exe().unwrap());
        victim.args(["--exact", "--ignored", &test_name()]).env(IS_VICTIM, "1");
        let printed = String::from_utf8(victim.output().unwrap().stderr).unwrap();
        return assert!(printed.contains("WRITE AFTER FREE"), "the driver is mended? {printed}");
    }
    let stream = rig.stream();
    // SAFETY: this keeps to the API's rules, and the process is there to be damaged.
    unsafe {
        let event = create_event(create_pool(&rig.backend(), 1).unwrap(), 0);
        (LOADER.zeCommandListAppendBarrier)(stream.raw(), event, 0, std::ptr::null_mut());
        drop(stream);
        (LOADER.zeEventQueryStatus)(event);
    }
}

fn anything_may_be_done_with_an_event_whose_stream_is_gone<const C: bool>(rig: &LevelZeroRig<C>) {
    let uses: [fn(PooledEvent<LevelZero>, &LevelZeroStream); 6] = [
        |event, _| drop(event),
        |event, _| assert!(event.is_complete().unwrap()),
        |event, _| event.synchronize().unwrap(),
        |event, _| assert!(event.elapsed_since(&event).unwrap().is_zero()),
        |event, other| event.enqueue_wait(other).unwrap(),
        |mut event, other| event.record(other).unwrap(),
    ];
    for use_event in uses {
        let ([stream, other], pool) = (rig.streams(), rig.timing_pool());
        let event = pool.record(&stream).unwrap();
        drop(stream);
        use_event(event, &other);
        pool.close().unwrap();
    }
}

fn events_released_in_flight_outlive_their_streams<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([producer, waiter], pool) = (rig.streams(), rig.pool());
    let gate = rig.shut(&producer);
    (0..100).for_each(|_| pool.order(&producer, &waiter).unwrap());
    gate.open();
    drop((producer, waiter));
    assert!(pool.trim().unwrap() > 0);
}

fn an_event_moved_in_flight_outlives_both_streams<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([first, second], pool) = (rig.streams(), rig.pool());
    let gate = rig.shut(&first);
    let mut event = pool.record(&first).unwrap();
    event.record(&second).unwrap();
    gate.open();
    drop((first, second));
    assert!(event.is_complete().unwrap());
}

fn events_outlive_a_list_of_a_second_adoption<const C: bool>(rig: &LevelZeroRig<C>) {
    let (lender, pool) = (rig.backend(), rig.pool());
    let (driver, device) = (lender.raw_driver(), lender.raw_device());
    // SAFETY: the rig outlives it and its stream.
    let adopted = unsafe { LevelZero::adopt(driver, device, lender.raw_context()) }.unwrap();
    let event = pool.record(&adopted.stream().unwrap()).unwrap();
    assert!(event.is_complete().unwrap());
}

fn events_outlive_a_stream_that_the_cleanup_thread_ends<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool, reactor) = (rig.stream(), rig.pool(), Reactor::new().unwrap());
    let [first, unasked] = [(); 2].map(|()| pool.record(&stream).unwrap());
    let (report, reports) = mpsc::channel();
    reactor
        .on_complete(first, move |_| report.send(Arc::into_inner(stream).is_some()).unwrap())
        .unwrap();
    assert!(reports.recv().unwrap());
    drop(reactor);
    assert!(gpu_event_pool::wait_for_cleanup(PATIENCE));
    assert!(unasked.is_complete().unwrap());
}

fn streams_end_while_other_threads_use_their_events<const C: bool>(rig: &LevelZeroRig<C>) {
    let (gpu, pool) = (rig.backend(), rig.pool());
    for _ in 0..20 {
        let stream = gpu.stream().unwrap();
        let events: Vec<_> = (0..50).map(|_| pool.record(&stream).unwrap()).collect();
        let other = gpu.stream().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| drop(stream));
            for mut event in events {
                event.is_complete().unwrap();
                event.record(&other).unwrap();
            }
        });
    }
    pool.close().unwrap();
}

mod canary {
    use super::the_check_sees_the_drivers_write;
    on_intel_driver!(ordinary: [the_check_sees_the_drivers_write]);
}

on_intel_driver!(both: [
    anything_may_be_done_with_an_event_whose_stream_is_gone,
    events_released_in_flight_outlive_their_streams,
    an_event_moved_in_flight_outlives_both_streams,
    events_outlive_a_list_of_a_second_adoption,
    events_outlive_a_stream_that_the_cleanup_thread_ends,
    streams_end_while_other_threads_use_their_events,
]);
