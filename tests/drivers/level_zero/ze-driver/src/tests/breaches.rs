//! Each rule for ordinary events, pools, lists and contexts is enforced.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::fixture::*;

#[test]
fn an_unrun_signal_forbids_reset_and_destroy() {
    let gpu = Gpu::new();
    let ((list, gate), event) = (gpu.gated_list(), gpu.event());
    ok(list::append_signal(list, event));
    gpu.assert_breach(OBJECT_IN_USE, || event::host_reset(event));
    gpu.assert_breach(OBJECT_IN_USE, || event::destroy(event));
    ok(event::host_signal(gate));
    drain(list);
    ok(event::destroy(event));
}

#[test]
fn an_unpassed_wait_forbids_reset_and_destroy_and_the_reset_hangs_the_list() {
    let gpu = Gpu::new();
    let ((list, gate), event) = (gpu.gated_list(), gpu.event());
    ok(event::host_signal(event));
    ok(wait(list, event));
    gpu.assert_breach(OBJECT_IN_USE, || event::destroy(event));
    gpu.assert_breach(OBJECT_IN_USE, || event::host_reset(event));
    ok(event::host_signal(gate));
    assert_eq!(list::host_synchronize(list, BRIEF_NS), NOT_READY);
    ok(event::host_signal(event));
    drain(list);
}

#[test]
fn a_second_signal_needs_a_reset() {
    let gpu = Gpu::new();
    let ((list, gate), event) = (gpu.gated_list(), gpu.event());
    let assert_signals_refused = || {
        gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || list::append_signal(list, event));
        gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || event::host_signal(event));
    };
    ok(list::append_signal(list, event));
    assert_signals_refused();
    ok(event::host_signal(gate));
    drain(list);
    assert_signals_refused();
    ok(event::host_reset(event));
    ok(list::append_signal(list, event));
}

#[test]
fn an_index_must_be_free_and_in_range() {
    let gpu = Gpu::new();
    let pool = gpu.try_pool(PoolDesc { count: 2, ..pool_desc(0) }, None).unwrap();
    let first = try_event(pool, event_desc(1)).unwrap();
    for index in [1, 2] {
        gpu.assert_breach(INVALID_ARGUMENT, || try_event(pool, event_desc(index)).unwrap_err());
    }
    ok(event::destroy(first));
    assert_ne!(try_event(pool, event_desc(1)).unwrap(), first);
}

fn assert_race_is_caught(gpu: &Gpu, call: impl Fn() + Sync) {
    let deadline = Instant::now() + Duration::from_nanos(PATIENT_NS);
    let race = || {
        while gpu.breaches() == 0 && Instant::now() < deadline {
            call();
        }
    };
    thread::scope(|scope| {
        scope.spawn(race);
        race();
    });
    assert!(gpu.breaches() > 0);
}

#[test]
fn concurrent_creation_in_one_pool_is_caught() {
    let gpu = Gpu::new();
    let pool = gpu.try_pool(PoolDesc { count: u32::MAX, ..pool_desc(0) }, None).unwrap();
    let next_index = AtomicU32::new(0);
    assert_race_is_caught(&gpu, || {
        _ = try_event(pool, event_desc(next_index.fetch_add(1, Relaxed)))
    });
}

#[test]
fn concurrent_appends_to_one_list_are_caught() {
    let gpu = Gpu::new();
    let list = gpu.list();
    assert_race_is_caught(&gpu, || _ = barrier(list, Handle::NULL, &[]));
}

#[test]
fn owners_must_outlive_their_objects() {
    let gpu = Gpu::new();
    let pool = gpu.pool(0);
    let event = try_event(pool, event_desc(0)).unwrap();
    gpu.assert_breach(OBJECT_IN_USE, || event::destroy_pool(pool));
    ok(event::destroy(event));
    gpu.assert_breach(OBJECT_IN_USE, || context::destroy(gpu.0));
    ok(event::destroy_pool(pool));
    let list = gpu.list();
    gpu.assert_breach(OBJECT_IN_USE, || context::destroy(gpu.0));
    ok(list::destroy(list));
    ok(context::destroy(gpu.0));
    assert_eq!(gpu.breaches(), 3);
}

#[test]
fn a_busy_list_cannot_be_destroyed() {
    let gpu = Gpu::new();
    let (list, gate) = gpu.gated_list();
    gpu.assert_breach(OBJECT_IN_USE, || list::destroy(list));
    ok(event::host_signal(gate));
    drain(list);
    ok(list::destroy(list));
}

#[test]
fn events_stay_in_their_context_and_a_refused_append_holds_nothing() {
    let (gpu, other) = (Gpu::new(), Gpu::new());
    let (list, own, foreign) = (gpu.list(), gpu.event(), other.event());
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || barrier(list, foreign, &[own]));
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || barrier(list, own, &[foreign]));
    ok(event::destroy(own));
    assert_eq!(other.breaches(), 0);
}

#[test]
fn the_host_cannot_see_a_device_only_pool() {
    let gpu = Gpu::new();
    let event = try_event(gpu.pool(POOL_FLAG_KERNEL_TIMESTAMP), event_desc(0)).unwrap();
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || event::query_status(event));
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || event::host_synchronize(event, 1));
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || event::host_signal(event));
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || timestamps(event).unwrap_err());
}

#[test]
fn an_untimed_pool_has_no_timestamps() {
    let gpu = Gpu::new();
    let event = try_event(gpu.pool(POOL_FLAG_HOST_VISIBLE), event_desc(0)).unwrap();
    gpu.assert_breach(INVALID_SYNCHRONIZATION_OBJECT, || timestamps(event).unwrap_err());
}

#[test]
fn a_wrong_stype_is_caught() {
    let gpu = Gpu::new();
    let header = header(0);
    let refused = |create: &dyn Fn() -> Result<Handle, Status>| {
        gpu.assert_breach(INVALID_ARGUMENT, || create().unwrap_err());
    };
    refused(&|| gpu.try_pool(PoolDesc { header, ..pool_desc(0) }, None));
    refused(&|| gpu.try_pool(pool_desc(0), Some(CounterBasedDesc { header, flags: 0 })));
    refused(&|| try_event(gpu.pool(0), EventDesc { header, ..event_desc(0) }));
    refused(&|| gpu.try_list(QueueDesc { header, ..queue_desc() }));
}

#[test]
fn descriptors_must_fit_the_device() {
    let gpu = Gpu::new();
    let empty = PoolDesc { count: 0, ..pool_desc(0) };
    gpu.assert_breach(INVALID_ARGUMENT, || gpu.try_pool(empty, None).unwrap_err());
    for (ordinal, index) in [(2, 0), (1, 1)] {
        let desc = QueueDesc { ordinal, index, ..queue_desc() };
        gpu.assert_breach(INVALID_ARGUMENT, || gpu.try_list(desc).unwrap_err());
    }
    let copier = gpu.try_list(QueueDesc { ordinal: 0, ..queue_desc() }).unwrap();
    gpu.assert_breach(INVALID_COMMAND_LIST_TYPE, || launch(copier, Handle::NULL, &[], || ()));
}

#[test]
fn stale_handles_are_charged_to_their_context() {
    let gpu = Gpu::new();
    let (pool, list) = (gpu.pool(TIMED), gpu.list());
    let event = try_event(pool, event_desc(0)).unwrap();
    ok(event::destroy(event));
    gpu.assert_breach(INVALID_NULL_HANDLE, || wait(list, event));
    ok(list::destroy(list));
    ok(event::destroy_pool(pool));
    ok(context::destroy(gpu.0));
    gpu.assert_breach(INVALID_NULL_HANDLE, || event::query_status(event));
    gpu.assert_breach(INVALID_NULL_HANDLE, || event::host_reset(event));
    gpu.assert_breach(INVALID_NULL_HANDLE, || event::destroy(event));
    gpu.assert_breach(INVALID_NULL_HANDLE, || try_event(pool, event_desc(0)).unwrap_err());
    gpu.assert_breach(INVALID_NULL_HANDLE, || barrier(list, Handle::NULL, &[]));
    gpu.assert_breach(INVALID_NULL_HANDLE, || gpu.try_list(queue_desc()).unwrap_err());
    gpu.assert_breach(INVALID_NULL_HANDLE, || context::destroy(gpu.0));
}

#[test]
fn destroying_an_event_under_a_host_wait_is_caught() {
    let gpu = Gpu::new();
    let event = gpu.event();
    let waiter = thread::spawn(move || event::host_synchronize(event, u64::MAX));
    eventually(|| gpu.calls(c"zeEventHostSynchronize") == 1);
    gpu.assert_breach(INVALID_NULL_HANDLE, || {
        ok(event::destroy(event));
        waiter.join().unwrap()
    });
}
