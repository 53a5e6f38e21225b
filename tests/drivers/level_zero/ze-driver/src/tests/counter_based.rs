//! Counter-based events.

use super::fixture::*;

#[test]
fn they_start_complete_and_follow_their_latest_signal() {
    let gpu = Gpu::new();
    let ((slow, gate), fast, event) = (gpu.gated_list(), gpu.list(), gpu.counter_event(0));
    ok(event::query_status(event));
    ok(list::append_signal(slow, event));
    assert_eq!(event::query_status(event), NOT_READY);
    ok(list::append_signal(fast, event));
    ok(event::host_synchronize(event, PATIENT_NS));
    let latest = timestamps(event).unwrap();
    ok(event::host_signal(gate));
    drain(slow);
    assert_eq!(timestamps(event), Ok(latest));
    assert_eq!(gpu.breaches(), 0);
}

#[test]
fn earlier_waits_keep_their_meaning() {
    let gpu = Gpu::new();
    let ((first, first_gate), (last, _)) = (gpu.gated_list(), gpu.gated_list());
    let (waiter, fast, event) = (gpu.list(), gpu.list(), gpu.counter_event(COUNTER_FLAG_IMMEDIATE));
    ok(list::append_signal(first, event));
    ok(wait(waiter, event));
    ok(list::append_signal(fast, event));
    drain(fast);
    assert_eq!(list::host_synchronize(waiter, BRIEF_NS), NOT_READY);
    ok(list::append_signal(last, event));
    ok(event::host_signal(first_gate));
    drain(waiter);
    assert_eq!(event::query_status(event), NOT_READY);
    assert_eq!(gpu.breaches(), 0);
}

#[test]
fn one_command_may_wait_on_and_signal_the_same_event() {
    let gpu = Gpu::new();
    let event = gpu.counter_event(0);
    ok(barrier(gpu.list(), event, &[event]));
    assert_eq!(event::host_synchronize(event, PATIENT_NS), SUCCESS);
}

#[test]
fn the_host_may_not_reset_or_signal_them() {
    let gpu = Gpu::new();
    let event = gpu.counter_event(0);
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || event::host_reset(event));
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || event::host_signal(event));
    ok(event::query_status(event));
}

#[test]
fn they_need_an_in_order_list_of_the_kind_their_pool_names() {
    const NON_IMMEDIATE: u32 = 1 << 1;
    let gpu = Gpu::new();
    let unordered = gpu.try_list(QueueDesc { flags: 0, ..queue_desc() }).unwrap();
    for (list, flags) in [(unordered, 0), (gpu.list(), NON_IMMEDIATE)] {
        let event = gpu.counter_event(flags);
        gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || list::append_signal(list, event));
        gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || wait(list, event));
    }
}

#[test]
fn they_may_not_be_destroyed_in_flight() {
    let gpu = Gpu::new();
    let ((list, gate), signalled, awaited) =
        (gpu.gated_list(), gpu.counter_event(0), gpu.counter_event(0));
    ok(barrier(list, signalled, &[awaited]));
    gpu.assert_breach(OBJECT_IN_USE, || event::destroy(signalled));
    gpu.assert_breach(OBJECT_IN_USE, || event::destroy(awaited));
    ok(event::host_signal(gate));
    ok(event::host_synchronize(signalled, PATIENT_NS));
    ok(event::destroy(signalled));
    ok(event::destroy(awaited));
}
