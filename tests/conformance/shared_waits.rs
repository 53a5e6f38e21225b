//! Using an event while another thread waits for it.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use crate::prelude::*;

fn a_waiting_thread_blocks_no_query_or_stream_wait(rig: &impl Rig) {
    let [producer, consumer] = rig.streams();
    for sleeps in [false, true] {
        let pool = rig.builder().blocking_sync(sleeps).build().unwrap();
        let gate = rig.shut(&producer);
        let event = pool.record(&producer).unwrap();
        let (both_run, (report, reports)) = (Barrier::new(2), mpsc::channel());
        thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                both_run.wait();
                event.synchronize().unwrap();
            });
            scope.spawn(|| {
                both_run.wait();
                // Nothing shows when the waiter is inside the driver, so it is given several chances.
                for _ in 0..3 {
                    thread::sleep(GLANCE);
                    assert_eq!(event.status().unwrap(), Status::Pending);
                    assert!(!event.wait_timeout(Duration::ZERO).unwrap());
                    event.enqueue_wait(&consumer).unwrap();
                }
                report.send(()).unwrap();
            });
            let (outcome, waiter_left_early) =
                (reports.recv_timeout(PATIENCE), waiter.is_finished());
            gate.open();
            assert_eq!(outcome, Ok(()), "the calls did not return while the stream was shut");
            assert!(!waiter_left_early);
        });
        rig.synchronize(&consumer);
    }
}

on_every_backend!(a_waiting_thread_blocks_no_query_or_stream_wait);
