//! The `zeTest*` exports.

use std::sync::mpsc;
use std::thread;

use super::fixture::*;

#[test]
fn objects_and_calls_are_counted_by_context() {
    const EVENTS: u32 = 100_000;
    let (gpu, other) = (Gpu::new(), Gpu::new());
    let (pool, list) = (gpu.pool(TIMED), gpu.list());
    let events: Vec<_> =
        (0..EVENTS).map(|index| try_event(pool, event_desc(index)).unwrap()).collect();
    assert_eq!(controls::live_objects(gpu.0), u64::from(EVENTS) + 2);
    assert_eq!(controls::live_objects(other.0), 0);
    for event in events {
        ok(event::host_reset(event));
        ok(event::destroy(event));
    }
    ok(event::destroy_pool(pool));
    ok(list::destroy(list));
    ok(context::destroy(gpu.0));
    assert_eq!(gpu.calls(c"zeEventHostReset"), u64::from(EVENTS));
    assert_eq!(other.calls(c"zeEventHostReset"), 0);
    assert_eq!((controls::live_objects(gpu.0), gpu.breaches()), (0, 0));
}

#[test]
fn only_the_nth_call_from_now_fails_and_it_has_no_effect() {
    let gpu = Gpu::new();
    let pool = gpu.pool(0);
    try_event(pool, event_desc(0)).unwrap();
    gpu.fail_nth(c"zeEventCreate", 2);
    try_event(pool, event_desc(1)).unwrap();
    assert_eq!(try_event(pool, event_desc(2)), Err(OUT_OF_HOST_MEMORY));
    try_event(pool, event_desc(2)).unwrap();
    assert_eq!((gpu.calls(c"zeEventCreate"), gpu.breaches()), (4, 0));
}

#[test]
fn a_bad_question_is_a_breach_and_never_answers_zero() {
    let gpu = Gpu::new();
    assert_eq!(gpu.calls(c"zeEventRecord"), u64::MAX);
    gpu.fail_nth(c"zeEventCreate", 0);
    assert_eq!(gpu.breaches(), 2);
    assert_eq!(controls::breaches(Handle::DEVICE), u64::MAX);
}

#[test]
fn a_breach_in_no_context_reaches_the_process_total() {
    let before = controls::breaches(Handle::NULL);
    assert_eq!(event::destroy(Handle::NULL), INVALID_NULL_HANDLE);
    assert!(controls::breaches(Handle::NULL) > before);
}

#[test]
fn losing_the_device_wakes_waiters_fails_calls_and_allows_teardown() {
    let gpu = Gpu::new();
    let (pool, list) = (gpu.pool(TIMED), gpu.list());
    let [gate, event] = [0, 1].map(|index| try_event(pool, event_desc(index)).unwrap());
    ok(barrier(list, event, &[gate]));
    let waiters = [
        thread::spawn(move || event::host_synchronize(event, u64::MAX)),
        thread::spawn(move || list::host_synchronize(list, u64::MAX)),
    ];
    eventually(|| {
        gpu.calls(c"zeEventHostSynchronize") + gpu.calls(c"zeCommandListHostSynchronize") == 2
    });
    controls::lose_device(gpu.0);
    assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [DEVICE_LOST; 2]);
    assert_eq!(event::query_status(event), DEVICE_LOST);
    assert_eq!(event::host_reset(event), DEVICE_LOST);
    assert_eq!(list::append_signal(list, event), DEVICE_LOST);
    assert_eq!(timestamps(event), Err(DEVICE_LOST));
    assert_eq!(try_event(pool, event_desc(2)), Err(DEVICE_LOST));
    ok(event::destroy(event));
    ok(event::destroy(gate));
    ok(event::destroy_pool(pool));
    ok(list::destroy(list));
    ok(context::destroy(gpu.0));
    assert_eq!(gpu.breaches(), 0);
}

#[test]
fn a_lost_list_starts_no_more_kernels_and_its_destroy_does_not_block() {
    let gpu = Gpu::new();
    let list = gpu.list();
    let (first, started) = mpsc::channel();
    let second = first.clone();
    let (release, released) = mpsc::channel();
    ok(launch(list, Handle::NULL, &[], move || {
        first.send(()).unwrap();
        released.recv().unwrap()
    }));
    ok(launch(list, Handle::NULL, &[], move || second.send(()).unwrap()));
    started.recv().unwrap();
    controls::lose_device(gpu.0);
    ok(list::destroy(list));
    release.send(()).unwrap();
    assert!(started.recv_timeout(std::time::Duration::from_nanos(BRIEF_NS)).is_err());
}
