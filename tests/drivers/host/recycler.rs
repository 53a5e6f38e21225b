//! A recycler whose fences are stuck or failing lets no value go early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::host::{Call, HostStream};
use gpu_event_pool::{Error, FnFence, Recycled};

use crate::lab::*;

fn use_and_release(buffer: Recycled<Buffer>, pool: &Pool, stream: &HostStream) {
    buffer.use_on(stream);
    buffer.release_after(pool.record(stream).unwrap());
}

#[test]
fn only_the_oldest_value_of_a_stuck_stream_is_asked_about() {
    let lab = Lab::new();
    let (pool, recycler) = (lab.pool(), lab.recycler(500));
    let (stuck, _gate) = lab.shut_stream();
    (0..500).for_each(|_| use_and_release(recycler.take().unwrap(), &pool, &stuck));
    let refuse = || assert!(recycler.try_take().unwrap().is_none());
    // A take looks at its own stream, then at all, and once more from the line.
    assert_eq!(lab.steps.calls_in(Step::Query, refuse), 3);
}

#[test]
fn a_value_waits_for_all_its_fences_in_any_order() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let lab = Lab::new();
        let (pool, recycler) = (lab.pool(), lab.recycler(1));
        let streams = [(); 3].map(|()| lab.stream());
        let gates = order.map(|index| (&streams[index], shut(&streams[index])));
        let timelines = [0, 1].map(|index| Kind::BOTH[index].timeline(&pool, &streams[index]));
        let mut buffer = recycler.take().unwrap();
        timelines.iter().for_each(|timeline| buffer.used_on(timeline));
        streams[..2].iter().for_each(|stream| buffer.use_on(stream));
        use_and_release(buffer, &pool, &streams[2]);
        for (stream, gate) in gates {
            assert!(recycler.try_take().unwrap().is_none());
            drain(stream, gate);
        }
        assert!(recycler.try_take().unwrap().is_some());
    }
}

#[test]
fn a_failed_query_is_reported_and_the_value_comes_back_later() {
    let lab = Lab::new();
    let (pool, recycler) = (lab.pool(), lab.recycler(1));
    let (stream, gate) = lab.shut_stream();
    use_and_release(recycler.take().unwrap(), &pool, &stream);
    lab.host.fail_nth(Call::Query, 3);
    assert_driver_error(recycler.take(), INJECTED);
    assert!(recycler.try_take().unwrap().is_none());
    gate.open();
    assert!(!recycler.take().unwrap().is_in_use());
}

#[test]
fn a_fault_ends_a_waiting_take_and_leaks_the_value() {
    let lab = Lab::new().allowing_leaks();
    let (pool, recycler) = (lab.pool(), lab.recycler(1));
    let (stream, gate) = lab.doomed_stream();
    use_and_release(recycler.take().unwrap(), &pool, &stream);
    let taker = thread::spawn(move || recycler.take().map(drop));
    eventually(|| lab.steps.calls(Step::Query) > 0);
    gate.open();
    assert_driver_error(taker.join().unwrap(), FAULT);
    drop(pool);
    assert_eq!((lab.ledger.buffers.get(), lab.ledger.events.get()), (1, 0));
}

#[test]
fn an_unrecorded_fence_leaks_its_value_and_spares_the_others() {
    let lab = Lab::new().allowing_leaks();
    let (pool, recycler) = (lab.pool(), lab.recycler(2));
    recycler.take().unwrap().release_after(pool.acquire().unwrap());
    let other = recycler.take().unwrap();
    assert!(matches!(recycler.take(), Err(Error::NotRecorded { .. })));
    drop(other);
    drop((recycler.take().unwrap(), recycler));
    assert_eq!(lab.ledger.buffers.get(), 1);
}

#[test]
fn dropping_goes_on_waiting_after_one_failed_wait() {
    let lab = Lab::new();
    let (pool, recycler) = (lab.pool(), lab.recycler(1));
    let (stream, gate) = lab.shut_stream();
    use_and_release(recycler.take().unwrap(), &pool, &stream);
    lab.host.fail_nth(Call::Synchronize, 1);
    let dropper = thread::spawn(move || drop(recycler));
    eventually(|| lab.host.calls(Call::Synchronize) == 2);
    gate.open();
    dropper.join().unwrap();
    assert_eq!(lab.ledger.buffers.get(), 0);
}

#[test]
fn dropping_leaks_a_value_if_the_driver_keeps_failing() {
    let lab = Lab::with_rule(ReuseRule::Immediate).allowing_leaks();
    let recycler = lab.recycler(1);
    let (stream, _gate) = lab.shut_stream();
    use_and_release(recycler.take().unwrap(), &lab.pool(), &stream);
    lab.steps.fail_always(Step::Wait);
    drop(recycler);
    assert_eq!((lab.ledger.buffers.get(), lab.ledger.events.get()), (1, 0));
}

#[test]
fn a_fence_that_ends_its_pool_does_not_make_try_take_wait() {
    let lab = Lab::new();
    let (pool, recycler, running) = (lab.pool(), lab.recycler(1), lab.stream());
    let (stuck, _gate) = lab.shut_stream();
    drop(pool.record(&stuck).unwrap());
    use_and_release(recycler.take().unwrap(), &pool, &running);
    running.synchronize().unwrap();
    drop(pool);
    assert!(recycler.try_take().unwrap().is_some());
}

#[test]
fn a_fence_that_a_capture_holds_up_fails_no_take_that_another_value_can_serve() {
    let lab = Lab::new();
    let (pool, recycler, (stream, gate)) = (lab.pool(), lab.recycler(2), lab.shut_stream());
    let timeline = lab.timeline(&pool);
    let [held_up, healthy] = [(); 2].map(|()| recycler.take().unwrap());
    use_and_release(healthy, &pool, &stream);
    lab.steps.is_capturing.store(true, Relaxed);
    let captured = timeline.poll().unwrap_err();
    lab.steps.is_capturing.store(false, Relaxed);
    let is_over = Arc::new(AtomicBool::new(false));
    let theirs = Arc::clone(&is_over);
    held_up.release_after(FnFence::new(move || {
        theirs.load(Relaxed).then_some(true).ok_or(captured.clone())
    }));
    blocks_until_open(gate, || recycler.take().unwrap());
    is_over.store(true, Relaxed);
}

#[test]
fn a_value_behind_a_captured_event_is_leaked_and_replaced() {
    let lab = Lab::with_rule(ReuseRule::Immediate).allowing_leaks();
    let (pool, stream, recycler) = (lab.pool(), lab.stream(), lab.recycler(1));
    lab.steps.is_capturing.store(true, Relaxed);
    recycler.take().unwrap().release_after(Arc::new(pool.record(&stream).unwrap()));
    lab.steps.is_capturing.store(false, Relaxed);
    drop((recycler.try_take().unwrap().unwrap(), recycler));
    assert_eq!(lab.ledger.buffers.get(), 1);
}
