//! One driver call of the pool fails.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use gpu_event_pool::host::Call;
use gpu_event_pool::{Error, Status};

use crate::lab::*;

#[test]
fn a_half_created_block_is_rolled_back() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(8).max_events(8).prewarm(0).build().unwrap();
    for nth in 1..=8 {
        lab.host.fail_nth(Call::Create, nth);
        assert_driver_error(pool.acquire(), INJECTED);
        let stats = pool.stats();
        assert_eq!((stats.total, stats.blocks, stats.created), (0, 0, stats.destroyed));
        assert!(lab.ledger.is_empty());
    }
    assert_eq!(pool.acquire_many(8).unwrap().len(), 8);
}

#[test]
fn a_failed_prewarm_destroys_the_blocks_before_it() {
    let lab = Lab::new();
    lab.host.fail_nth(Call::Create, 11);
    assert_driver_error(lab.builder().block_size(4).prewarm(16).build(), INJECTED);
    assert_eq!(lab.host.calls(Call::Destroy), 10);
    assert!(lab.ledger.is_empty());
}

#[test]
fn a_failed_growth_leaves_acquire_many_and_timer_with_nothing() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(1).prewarm(1).timing(true).build().unwrap();
    lab.steps.fail_always(Step::CreateBlock);
    assert_driver_error(pool.acquire_many(2), INJECTED);
    assert_driver_error(pool.timer(), INJECTED);
    assert_eq!(census(&pool), [1, 0, 0, 0]);
}

#[test]
fn a_failed_reset_retires_the_event_at_release() {
    let lab = Lab::new();
    let pool = lab.full_pool(2);
    let event = pool.record(&lab.stream()).unwrap();
    let retired = event.raw();
    event.synchronize().unwrap();
    lab.host.fail_nth(Call::Reset, 1);
    drop(event);
    assert_eq!(census(&pool), [1, 0, 0, 1]);
    let other = pool.acquire().unwrap();
    assert_ne!(other.raw(), retired);
    assert_exhausted(pool.acquire());
}

#[test]
fn a_failed_reset_retires_a_parked_event() {
    let lab = Lab::new();
    let pool = lab.full_pool(2);
    let (stream, gate) = lab.shut_stream();
    drop([(); 2].map(|()| pool.record(&stream).unwrap()));
    drain(&stream, gate);
    lab.host.fail_nth(Call::Reset, 1);
    let _survivor = pool.acquire().unwrap();
    assert_exhausted(pool.acquire());
    assert_eq!(census(&pool), [0, 1, 0, 1]);
}

#[test]
fn a_failed_reset_makes_a_second_record_take_another_event() {
    let lab = Lab::new();
    let (pool, stream) = (lab.full_pool(2), lab.stream());
    let mut event = pool.record(&stream).unwrap();
    let retired = event.raw();
    event.synchronize().unwrap();
    lab.host.fail_nth(Call::Reset, 1);
    event.record(&stream).unwrap();
    assert_ne!(event.raw(), retired);
    assert_eq!(census(&pool), [0, 1, 0, 1]);
}

#[test]
fn a_failed_record_leaves_the_lease_unrecorded() {
    for rule in RULES {
        let lab = Lab::with_rule(rule);
        let (pool, running) = (lab.pool(), lab.stream());
        let (stuck, _gate) = lab.shut_stream();
        let complete = pool.record(&running).unwrap();
        complete.synchronize().unwrap();
        for mut event in [pool.acquire().unwrap(), complete, pool.record(&stuck).unwrap()] {
            lab.host.fail_nth(Call::Record, 1);
            assert_driver_error(event.record(&running), INJECTED);
            assert_eq!((event.status().unwrap(), event.stream_id()), (Status::Unrecorded, None));
            assert!(matches!(event.synchronize(), Err(Error::NotRecorded { .. })));
            event.record(&running).unwrap();
            event.synchronize().unwrap();
        }
    }
}

#[test]
fn a_failed_wait_ties_the_event_to_no_stream() {
    let lab = Lab::new();
    let pool = lab.full_pool(1);
    let (stuck, _gate) = lab.shut_stream();
    let event = pool.record(&lab.stream()).unwrap();
    lab.host.fail_nth(Call::EnqueueWait, 1);
    assert_driver_error(event.enqueue_wait(&stuck), INJECTED);
    event.synchronize().unwrap();
    drop(event);
    assert_eq!(census(&pool), [1, 0, 0, 0]);
}

#[test]
fn a_failed_query_or_host_wait_is_not_remembered() {
    let lab = Lab::new();
    let pool = lab.pool();
    let (stream, gate) = lab.shut_stream();
    let event = pool.record(&stream).unwrap();
    lab.host.fail_nth(Call::Query, 1);
    lab.host.fail_nth(Call::Synchronize, 1);
    assert_driver_error(event.status(), INJECTED);
    assert_driver_error(event.synchronize(), INJECTED);
    assert_eq!(event.status().unwrap(), Status::Pending);
    gate.open();
    event.synchronize().unwrap();
}

#[test]
fn failing_queries_keep_an_event_in_flight_parked() {
    for step in [Step::Query, Step::HasPassed] {
        let lab = Lab::new();
        let (pool, running) = (lab.full_pool(1), lab.stream());
        let (stuck, gate) = lab.shut_stream();
        let event = pool.record(&running).unwrap();
        event.enqueue_wait(&stuck).unwrap();
        running.synchronize().unwrap();
        lab.steps.fail_always(step);
        drop(event);
        assert_exhausted(pool.acquire());
        assert_eq!(pool.trim().unwrap(), 0);
        assert_eq!([Call::Reset, Call::Destroy].map(|call| lab.host.calls(call)), [0, 0]);
        lab.steps.restore(step);
        drain(&stuck, gate);
        assert_eq!(pool.trim().unwrap(), 1);
    }
}

#[test]
fn teardown_goes_on_waiting_after_one_failed_query() {
    let lab = Lab::new();
    let pool = lab.full_pool(1);
    let (stream, gate) = lab.shut_stream();
    drop(pool.record(&stream).unwrap());
    let queries = lab.host.calls(Call::Query);
    lab.host.fail_nth(Call::Query, 1);
    let closer = thread::spawn(move || pool.close());
    eventually(|| lab.host.calls(Call::Query) > queries + 5);
    assert_eq!(lab.ledger.events.get(), 1);
    gate.open();
    assert_driver_error(closer.join().unwrap(), INJECTED);
}

#[test]
fn teardown_leaks_an_event_and_its_block_if_queries_keep_failing() {
    let lab = Lab::new().allowing_leaks();
    let pool = lab.builder().block_size(4).prewarm(8).build().unwrap();
    let (stream, _gate) = lab.shut_stream();
    drop(pool.record(&stream).unwrap());
    lab.steps.fail_always(Step::Query);
    assert_driver_error(pool.close(), INJECTED);
    assert_eq!((lab.ledger.events.get(), lab.ledger.blocks.get()), (1, 1));
}

#[test]
fn close_reports_the_first_error_and_destroys_the_rest() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(4).prewarm(12).build().unwrap();
    lab.steps.intercept(Step::DestroyEvent, |n| match n {
        1 => Ok(()),
        2 => Err(Error::driver("destroy", 7, "FIRST")),
        _ => Err(Error::driver("destroy", 8, "LATER")),
    });
    lab.steps.fail_always(Step::DestroyBlock);
    assert_driver_error(pool.close(), "FIRST");
    assert!(lab.ledger.is_empty());
}

#[test]
fn trim_reports_a_failed_destroy_and_the_pool_grows_again() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(4).max_events(8).build().unwrap();
    lab.host.fail_nth(Call::Destroy, 2);
    assert_driver_error(pool.trim(), INJECTED);
    assert!(lab.ledger.is_empty());
    assert_eq!(pool.acquire_many(8).unwrap().len(), 8);
}

#[test]
fn an_event_that_needs_a_reset_is_not_recorded_in_a_capture() {
    let lab = Lab::new();
    let (pool, stream) = (lab.full_pool(1), lab.stream());
    lab.steps.is_capturing.store(true, Relaxed);
    assert!(matches!(pool.record(&stream), Err(Error::Captured { .. })));
    assert_eq!((lab.host.calls(Call::Record), census(&pool)), (0, [1, 0, 0, 0]));
}
