//! Host streams and call counts, with no pool involved.

use std::sync::mpsc;
use std::thread;

use gpu_event_pool::host::{Call, Host};
use gpu_event_pool::{Backend, Error, EventPool};

use crate::lab::*;

#[test]
fn work_runs_in_order_on_another_thread() {
    let lab = Lab::new();
    let (stream, gate) = lab.shut_stream();
    let (report, reports) = mpsc::channel();
    for number in 0..100 {
        let report = report.clone();
        stream.launch(move || report.send((number, thread::current().id())).unwrap()).unwrap();
    }
    assert!(reports.try_recv().is_err());
    drain(&stream, gate);
    let (numbers, threads): (Vec<_>, Vec<_>) = reports.try_iter().unzip();
    assert_eq!(numbers, Vec::from_iter(0..100));
    assert!(!threads.contains(&thread::current().id()));
}

#[test]
fn a_dropped_stream_finishes_its_work_and_ends_its_thread() {
    thread_local!(static UNTIL_EXIT: std::cell::OnceCell<Buffer> = const { std::cell::OnceCell::new() });
    let lab = Lab::new();
    let (stream, gate) = lab.shut_stream();
    let (buffer, (report, ran)) = (lab.buffer(), mpsc::channel());
    let work = move || report.send(UNTIL_EXIT.with(|cell| cell.set(buffer).is_ok())).unwrap();
    stream.launch(work).unwrap();
    drop(stream);
    gate.open();
    assert!(ran.recv().unwrap());
    eventually(|| lab.ledger.buffers.get() == 0);
}

#[test]
fn work_may_launch_on_its_own_stream_but_not_wait_for_it() {
    let lab = Lab::new();
    let stream = lab.stream();
    let (own, (report, reports)) = (stream.clone(), mpsc::channel());
    let work = move || {
        let waited = own.synchronize();
        own.launch(move || report.send(waited).unwrap()).unwrap();
    };
    stream.launch(work).unwrap();
    assert!(matches!(reports.recv().unwrap(), Err(Error::Unsupported { .. })));
}

#[test]
fn a_panic_whose_payload_panics_is_an_ordinary_fault() {
    struct Payload;
    impl Drop for Payload {
        fn drop(&mut self) {
            panic_quietly()
        }
    }
    let lab = Lab::new();
    let stream = lab.stream();
    stream.launch(|| std::panic::resume_unwind(Box::new(Payload))).unwrap();
    assert_driver_error(stream.synchronize(), FAULT);
}

#[test]
fn an_injected_failure_strikes_once_and_can_be_replaced_or_cancelled() {
    let lab = Lab::new();
    let (host, stream) = (&lab.host, lab.stream());
    let failures = || [(); 3].map(|()| host.is_idle(&stream).is_err());
    host.fail_nth(Call::Query, 2);
    assert_eq!(failures(), [false, true, false]);
    host.fail_nth(Call::Query, 1);
    host.fail_nth(Call::Query, 3);
    assert_eq!(failures(), [false, false, true]);
    host.fail_nth(Call::Query, 1);
    host.fail_nth(Call::Query, 0);
    assert_eq!(failures(), [false; 3]);
    assert_eq!(host.calls(Call::Query), 9);
}

#[test]
fn clones_share_their_counts_and_other_hosts_do_not() {
    let (host, other) = (Host::new(), Host::new());
    other.fail_nth(Call::Create, 1);
    EventPool::new(host.clone()).unwrap().close().unwrap();
    assert_eq!([Call::Create, Call::Destroy].map(|call| host.calls(call)), [64, 64]);
    assert_eq!(other.calls(Call::Create), 0);
}
