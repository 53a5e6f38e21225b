//! The process ends while a pool is still in use.

use std::cell::RefCell;
use std::sync::{LazyLock, mpsc};
use std::thread;

use gpu_event_pool::host::Host;
use gpu_event_pool::{EventPool, PooledEvent, Reactor};

use crate::lab::*;

const READY: &str = "exiting with leases held";

static POOL: LazyLock<EventPool<Host>> = LazyLock::new(|| EventPool::new(Host::new()).unwrap());

thread_local!(static LEASES: RefCell<Vec<PooledEvent<Host>>> = const { RefCell::new(Vec::new()) });

/// Leaves leases in this thread's storage and in others', pending for ever, with threads still busy.
fn get_busy() {
    let stream = POOL.backend().stream().unwrap();
    std::mem::forget(shut(&stream));
    Reactor::new().unwrap().on_complete(POOL.record(&stream).unwrap(), drop).unwrap();
    let hold_leases =
        move || LEASES.set(vec![POOL.acquire().unwrap(), POOL.record(&stream).unwrap()]);
    hold_leases();
    let (report, holding) = mpsc::channel();
    for churns in [false, true] {
        let (hold_leases, report) = (hold_leases.clone(), report.clone());
        thread::spawn(move || {
            hold_leases();
            report.send(()).unwrap();
            loop {
                if churns { drop(POOL.acquire_many(200).unwrap()) } else { thread::park() }
            }
        });
        holding.recv().unwrap();
    }
    println!("{READY}");
}

fn assert_clean_exits(end: fn()) {
    if is_subprocess() {
        // Never dropped, so that it also ends a hang in the exit itself.
        std::mem::forget(Watchdog::start());
        get_busy();
        return end();
    }
    for _ in 0..20 {
        assert!(rerun().contains(READY));
    }
}

#[test]
fn returning_from_main_gives_code_zero() {
    assert_clean_exits(|| ());
}

#[test]
fn calling_exit_gives_code_zero() {
    assert_clean_exits(|| std::process::exit(0));
}
