//! After a device fault, nothing stays pending.

use std::sync::mpsc;
use std::thread;

use gpu_event_pool::Reactor;

use crate::lab::*;

#[test]
fn later_work_is_dropped_unrun() {
    let lab = Lab::new();
    let (stream, gate) = lab.doomed_stream();
    let (report, ran) = mpsc::channel();
    stream.launch(move || report.send(()).unwrap()).unwrap();
    gate.open();
    assert_eq!(ran.recv(), Err(mpsc::RecvError));
    assert_driver_error(stream.synchronize(), FAULT);
}

#[test]
fn a_fault_spreads_along_waits_and_no_further() {
    let lab = Lab::new();
    let pool = lab.pool();
    let [second, third, bystander] = [(); 3].map(|()| lab.stream());
    let (first, gate) = lab.doomed_stream();
    pool.order(&bystander, &first).unwrap();
    pool.order(&first, &second).unwrap();
    pool.order(&second, &third).unwrap();
    let (report, ran) = mpsc::channel();
    third.launch(move || report.send(()).unwrap()).unwrap();
    gate.open();
    assert_driver_error(third.synchronize(), FAULT);
    assert!(ran.try_recv().is_err());
    pool.record(&bystander).unwrap().synchronize().unwrap();
}

#[test]
fn every_question_about_unfinished_work_gives_the_fault() {
    for blocking_sync in [false, true] {
        let lab = Lab::new();
        let pool = lab.builder().timing(true).blocking_sync(blocking_sync).build().unwrap();
        let (stream, gate) = lab.shut_stream();
        let (before, mut timer) = (pool.record(&stream).unwrap(), pool.timer().unwrap());
        timer.start(&stream).unwrap();
        stream.launch(|| panic_quietly()).unwrap();
        timer.stop(&stream).unwrap();
        let after = pool.record(&stream).unwrap();
        drain(&stream, gate);

        assert_driver_error(after.status(), FAULT);
        assert_driver_error(after.is_complete(), FAULT);
        assert_driver_error(after.synchronize(), FAULT);
        assert_driver_error(after.wait_timeout(PATIENCE), FAULT);
        assert_driver_error(after.elapsed_since(&before), FAULT);
        assert_driver_error(timer.try_elapsed(), FAULT);
        assert_driver_error(timer.elapsed(), FAULT);
        assert!(before.is_complete().unwrap());
    }
}

#[test]
fn a_fault_ends_a_wait_that_has_begun() {
    let lab = Lab::new();
    let pool = lab.builder().blocking_sync(true).build().unwrap();
    let (stream, gate) = lab.doomed_stream();
    let event = pool.record(&stream).unwrap();
    let waiter = thread::spawn(move || event.synchronize());
    eventually(|| lab.steps.calls(Step::Wait) == 1);
    gate.open();
    assert_driver_error(waiter.join().unwrap(), FAULT);
}

#[test]
fn a_timeline_gives_the_fault_and_still_retires_what_came_before() {
    in_own_process(|| {
        let lab = Lab::new();
        let timeline = lab.timeline(&lab.pool());
        let stream = timeline.stream();
        let gate = shut(stream);
        timeline.keep_until_done(lab.buffer_used_on(stream)).unwrap();
        let before = timeline.mark().unwrap();
        stream.launch(|| panic_quietly()).unwrap();
        let after = timeline.mark().unwrap();
        drain(stream, gate);

        assert_driver_error(timeline.poll(), FAULT);
        assert_eq!(lab.ledger.buffers.get(), 0);
        assert_driver_error(timeline.is_idle(), FAULT);
        assert_driver_error(after.is_complete(), FAULT);
        assert_driver_error(after.synchronize(), FAULT);
        assert!(before.is_complete().unwrap());
    });
}

#[test]
fn a_fault_fails_every_affected_future_and_no_other() {
    let lab = Lab::new();
    let (pool, reactor, waiting) = (lab.pool(), Reactor::new().unwrap(), lab.stream());
    let (stream, gate) = lab.doomed_stream();
    let timeline = pool.timeline(stream.clone()).unwrap();
    pool.order(&stream, &waiting).unwrap();
    let mut doomed = Vec::new();
    for _ in 0..50 {
        doomed.push(reactor.wait(pool.record(&stream).unwrap()));
        doomed.push(reactor.wait(timeline.mark().unwrap()));
        doomed.push(reactor.wait(pool.record(&waiting).unwrap()));
    }
    gate.open();
    doomed.into_iter().for_each(|future| assert_driver_error(block_on(future), FAULT));
    block_on(reactor.wait(pool.record(&lab.stream()).unwrap())).unwrap();
}

#[test]
fn a_faulted_event_starts_its_next_lease_clean() {
    let lab = Lab::new();
    let pool = lab.full_pool(1);
    let (stream, gate) = lab.doomed_stream();
    drop(pool.record(&stream).unwrap());
    drain(&stream, gate);
    pool.record(&lab.stream()).unwrap().synchronize().unwrap();
}

#[test]
fn a_fault_ends_the_wait_in_teardown() {
    let lab = Lab::new();
    let pool = lab.pool();
    let (stream, gate) = lab.doomed_stream();
    pool.order(&stream, &lab.stream()).unwrap();
    let queries = lab.steps.calls(Step::Query);
    let closer = thread::spawn(move || pool.close());
    eventually(|| lab.steps.calls(Step::Query) > queries);
    gate.open();
    assert_driver_error(closer.join().unwrap(), FAULT);
    assert!(lab.ledger.is_empty());
}
