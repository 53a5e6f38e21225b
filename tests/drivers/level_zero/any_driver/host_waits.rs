//! Host waits that meet other work, or other threads, on the same list.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use gpu_event_pool::Backend;

use crate::prelude::*;
use crate::support::Gate;

fn unfinished_work_is_never_done_while_another_thread_waits<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool, stop) = (rig.stream(), rig.pool(), Arc::new(AtomicBool::new(false)));
    let timeline = pool.timeline(Arc::clone(&stream)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                stream.synchronize().unwrap();
            }
        });
        // Also if an assertion fails.
        let _stop = Gate::new({
            let stop = Arc::clone(&stop);
            move || stop.store(true, Relaxed)
        });
        // Only the newest append can make the list read as idle, so this comes after each one. The
        // pause lets the other thread finish a call that overlapped it.
        let assert_busy = || {
            thread::sleep(Duration::from_micros(200));
            assert!(!pool.backend().is_idle(&stream).unwrap());
            assert!(!timeline.is_idle().unwrap());
        };
        for _ in 0..300 {
            let (witness, gate) = (Witness::default(), rig.shut(&stream));
            assert_busy();
            let event = pool.record(&stream).unwrap();
            assert_busy();
            assert!(!event.is_complete().unwrap());
            timeline.keep_until_done(witness.value()).unwrap();
            assert_busy();
            assert_eq!(witness.alive(), 1);
            gate.open();
            stream.synchronize().unwrap();
        }
    });
}

fn a_wait_for_an_event_ignores_later_work<const C: bool>(rig: &LevelZeroRig<C>) {
    let stream = rig.stream();
    for pool in [rig.pool(), rig.timing_pool()] {
        let earlier_work = rig.shut(&stream);
        let [first, second] = [(); 2].map(|()| pool.record(&stream).unwrap());
        let _later_work = rig.shut(&stream);
        assert!(!first.wait_timeout(GLANCE).unwrap());
        earlier_work.open();
        assert!(first.wait_timeout(PATIENCE).unwrap());
        second.synchronize().unwrap();
    }
}

fn synchronize_ends_on_a_list_that_is_never_idle<const C: bool>(rig: &LevelZeroRig<C>) {
    let stream = rig.stream();
    thread::scope(|scope| {
        let mut gate = rig.shut(&stream);
        let waiter = scope.spawn(|| stream.synchronize().unwrap());
        eventually(|| {
            std::mem::replace(&mut gate, rig.shut(&stream)).open();
            waiter.is_finished()
        });
    });
}

fn queries_do_not_wait_for_an_append_in_progress<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool) = (rig.stream(), rig.pool());
    let event = pool.record(&stream).unwrap();
    thread::scope(|scope| {
        let ((enter, entered), (_leave, left)) = (mpsc::channel(), mpsc::channel::<()>());
        let linger = move |_| {
            enter.send(()).unwrap();
            left.recv().unwrap_err();
            0
        };
        // SAFETY: no event is lent.
        scope.spawn(|| unsafe { stream.append(None, &[], linger) }.unwrap());
        entered.recv().unwrap();
        assert!(!pool.backend().is_idle(&stream).unwrap());
        eventually(|| event.is_complete().unwrap());
    });
}

on_any_driver!(both: [
    unfinished_work_is_never_done_while_another_thread_waits,
    a_wait_for_an_event_ignores_later_work,
    synchronize_ends_on_a_list_that_is_never_idle,
    queries_do_not_wait_for_an_append_in_progress,
]);
