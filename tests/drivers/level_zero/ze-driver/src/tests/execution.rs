//! Legal use runs in order, keeps time, and is never reported.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::fixture::*;

#[test]
fn kernels_run_in_order_between_their_waits_and_their_signal() {
    let gpu = Gpu::new();
    let (list, gate, done) = (gpu.list(), gpu.event(), gpu.event());
    let (first, ran) = mpsc::channel();
    let second = first.clone();
    ok(launch(list, Handle::NULL, &[gate], move || {
        first.send((1, event::query_status(gate))).unwrap()
    }));
    ok(launch(list, done, &[], move || second.send((2, event::query_status(done))).unwrap()));
    assert_eq!(event::host_synchronize(done, BRIEF_NS), NOT_READY);
    ok(event::host_signal(gate));
    ok(event::host_synchronize(done, u64::MAX));
    assert_eq!(ran.try_iter().collect::<Vec<_>>(), [(1, SUCCESS), (2, NOT_READY)]);
    assert_eq!(gpu.breaches(), 0);
}

#[test]
fn a_visible_signal_frees_everything_its_command_used() {
    let gpu = Gpu::new();
    let (producer, first, second) = (gpu.list(), gpu.event(), gpu.event());
    for _ in 0..300 {
        let consumer = gpu.list();
        ok(barrier(consumer, second, &[first]));
        ok(list::append_signal(producer, first));
        while event::query_status(second) == NOT_READY {
            thread::yield_now();
        }
        ok(event::host_reset(first));
        ok(event::host_reset(second));
        ok(list::destroy(consumer));
    }
    assert_eq!(gpu.breaches(), 0);
}

#[test]
fn threads_with_their_own_pools_and_lists_do_not_race() {
    let gpu = Gpu::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let (pool, list) = (gpu.pool(TIMED), gpu.list());
                for index in 0..200 {
                    ok(list::append_signal(list, try_event(pool, event_desc(index)).unwrap()));
                }
                drain(list);
            });
        }
    });
    assert_eq!(gpu.breaches(), 0);
}

#[test]
fn a_synchronous_list_finishes_each_command_within_the_append() {
    let gpu = Gpu::new();
    let list = gpu.try_list(QueueDesc { mode: QUEUE_MODE_SYNCHRONOUS, ..queue_desc() }).unwrap();
    let event = gpu.event();
    ok(launch(list, event, &[], || thread::sleep(Duration::from_millis(5))));
    assert_eq!(event::query_status(event), SUCCESS);
}

#[test]
fn timestamps_wrap_at_32_bits() {
    const NEAR_WRAP: u64 = (1 << 32) - 1_000;
    let gpu = Gpu::new();
    let (context, list, event) = (gpu.0, gpu.list(), gpu.event());
    controls::set_clock(context, 1 << 31);
    ok(launch(list, event, &[], move || {
        controls::set_clock(context, NEAR_WRAP);
        thread::sleep(Duration::from_millis(1));
    }));
    drain(list);
    let span = timestamps(event).unwrap();
    assert!((1 << 31..1 << 32).contains(&span.start), "{span:?}");
    assert!((19_000..1 << 31).contains(&span.end), "{span:?}");
}

#[test]
fn a_bare_signal_has_a_true_end_and_a_garbage_start() {
    let gpu = Gpu::new();
    let (list, events) = (gpu.list(), [(); 8].map(|()| gpu.event()));
    controls::set_clock(gpu.0, 1 << 30);
    events.iter().for_each(|&event| ok(list::append_signal(list, event)));
    drain(list);
    let spans = events.map(|event| timestamps(event).unwrap());
    assert!(spans.iter().all(|span| (1 << 30..1 << 31).contains(&span.end)));
    assert!(spans.is_sorted_by_key(|span| span.end));
    assert!(spans.iter().any(|span| span.start.abs_diff(span.end) > 1 << 20));
}

#[test]
fn timestamps_survive_a_reset() {
    let gpu = Gpu::new();
    let (list, event) = (gpu.list(), gpu.event());
    ok(launch(list, event, &[], || ()));
    drain(list);
    let old = timestamps(event).unwrap();
    ok(event::host_reset(event));
    assert_eq!(timestamps(event), Err(NOT_READY));
    ok(event::host_signal(event));
    assert_eq!(timestamps(event), Ok(old));
}
