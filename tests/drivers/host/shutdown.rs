//! Stopping a reactor, its counts, and fences that are slow to drop.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use gpu_event_pool::{Error, Fence, FnFence, Reactor};

use crate::lab::*;

fn complete() -> impl Fence {
    FnFence::new(|| Ok(true))
}

#[test]
fn after_shutdown_a_pool_always_closes() {
    let lab = Lab::new();
    let stream = lab.stream();
    for round in 0..300 {
        let (pool, reactor) = (lab.full_pool(2), Reactor::new().unwrap());
        let (gate, event) = (shut(&stream), pool.record(&stream).unwrap());
        let futures = [
            reactor.wait(pool.record(&stream).unwrap()),
            reactor.wait(FnFence::new(move || event.is_complete())),
        ];
        if round % 2 == 0 {
            block_on(reactor.wait(complete())).unwrap();
        }
        drop(futures);
        reactor.shutdown(PATIENCE).unwrap();
        gate.open();
        pool.close().unwrap();
    }
}

#[test]
fn a_refused_shutdown_loses_no_future() {
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let (stream, gate) = lab.shut_stream();
    let future = reactor.wait(pool.record(&stream).unwrap());
    assert_error!(reactor.clone().shutdown(PATIENCE), InUse);
    assert_error!(reactor.shutdown(Duration::from_millis(2)), TimedOut);
    gate.open();
    block_on(future).unwrap();
}

#[test]
fn shutdown_waits_for_what_is_pending_under_any_spin() {
    for spin in [Duration::ZERO, Duration::from_millis(1), Duration::MAX] {
        let lab = Lab::new();
        let reactor = Reactor::builder().spin(spin).build().unwrap();
        let (stream, gate) = lab.shut_stream();
        let mut future = reactor.wait(lab.pool().record(&stream).unwrap());
        blocks_until_open(gate, || reactor.shutdown(Duration::MAX).unwrap());
        assert!(poll_once(&mut future).is_ready());
    }
}

#[test]
fn a_callback_cannot_wait_for_its_own_reactor() {
    let (reactor, (hand_over, handed)) = (Reactor::new().unwrap(), mpsc::channel::<Reactor>());
    let (report, outcome) = mpsc::channel();
    let callback = move |_| report.send(handed.recv().unwrap().shutdown(Duration::MAX)).unwrap();
    reactor.on_complete(complete(), callback).unwrap();
    hand_over.send(reactor).unwrap();
    assert_error!(outcome.recv_timeout(PATIENCE).unwrap(), Unsupported);
}

#[test]
fn stats_count_each_way_that_a_wait_ends() {
    let reactor = Reactor::new().unwrap();
    let mut stuck = Vec::from_iter((0..5).map(|_| reactor.wait(FnFence::new(|| Ok(false)))));
    block_on(reactor.wait(complete())).unwrap();
    assert_error!(
        block_on(reactor.wait(FnFence::new(|| Err(Error::unavailable("down"))))),
        Unavailable
    );
    stuck.truncate(2);
    eventually(|| reactor.stats().cancelled == 3);
    let stats = reactor.stats();
    assert_eq!([stats.pending, stats.resolved, stats.failed], [2, 2, 1]);
}

#[test]
fn cancelled_futures_pile_up_nowhere_even_while_the_reactor_is_busy() {
    let lab = Lab::new();
    let (pool, stream, reactor) = (lab.full_pool(1), lab.stream(), Reactor::new().unwrap());
    let (begin, begun) = mpsc::channel();
    let (_finish, finished) = mpsc::channel::<()>();
    reactor.on_complete(complete(), move |_| _ = begin.send(()).map(|()| finished.recv())).unwrap();
    begun.recv().unwrap();
    let event = Arc::new(pool.record(&stream).unwrap());
    for _ in 0..100_000 {
        drop(reactor.wait(Arc::clone(&event)));
        assert_eq!((Arc::strong_count(&event), reactor.stats().pending), (1, 0));
    }
}

#[test]
fn a_busy_stream_costs_few_queries_and_takes_turns_with_others() {
    const FENCES: usize = 10_000;
    let lab = Lab::new();
    let (pool, reactor, order) =
        (lab.pool(), Reactor::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (busy, quiet) = (lab.stream(), lab.stream());
    let (begin, begun) = mpsc::channel();
    let (finish, finished) = mpsc::channel::<()>();
    reactor.on_complete(complete(), move |_| _ = begin.send(()).map(|()| finished.recv())).unwrap();
    begun.recv().unwrap();
    for stream in std::iter::repeat_n(&busy, FENCES).chain([&quiet]) {
        let (order, id) = (Arc::clone(&order), stream.id());
        reactor
            .on_complete(pool.record(stream).unwrap(), move |_| order.lock().unwrap().push(id))
            .unwrap();
    }
    busy.synchronize().and(quiet.synchronize()).unwrap();
    let queries = lab.steps.calls_in(Step::Query, || {
        drop(finish);
        reactor.shutdown(PATIENCE).unwrap();
    });
    assert!(queries < 100, "{queries}");
    assert!(order.lock().unwrap().iter().position(|id| *id == quiet.id()).unwrap() <= 1024);
}

#[test]
fn a_fence_that_is_slow_to_drop_delays_no_other_future() {
    /// Its drop lasts until the test ends.
    struct Slow(Mutex<mpsc::Receiver<()>>);
    impl Drop for Slow {
        fn drop(&mut self) {
            let _ = self.0.get_mut().unwrap().recv();
        }
    }
    // It blocks the cleanup thread, which other tests need.
    in_own_process(|| {
        let lab = Lab::new();
        let (reactor, (_finish, finished)) = (Reactor::new().unwrap(), mpsc::channel());
        let slow = Slow(Mutex::new(finished));
        reactor.on_complete(FnFence::new(move || Ok(slow.0.lock().is_ok())), drop).unwrap();
        let (_finish_destroy, destroyed) = mpsc::channel::<()>();
        let destroyed = Mutex::new(destroyed);
        lab.steps.intercept(Step::DestroyEvent, move |_| Ok(_ = destroyed.lock().unwrap().recv()));
        let last_owner = lab.pool().record(&lab.stream()).unwrap();
        block_on(reactor.wait(last_owner)).unwrap();
        block_on(reactor.wait(complete())).unwrap();
        drop((_finish, _finish_destroy));
    });
}

#[test]
fn a_closure_is_dropped_before_its_future_resolves_and_not_asked_once_complete() {
    let (reactor, is_done) = (Reactor::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let theirs = Arc::clone(&is_done);
    let fence = FnFence::new(move || Ok(theirs.swap(false, Relaxed)));
    assert!(!fence.is_complete().unwrap() && !fence.wait_timeout(GLANCE).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| is_done.store(true, Relaxed));
        fence.synchronize().unwrap();
    });
    let mut future = reactor.wait(fence);
    block_on(&mut future).unwrap();
    assert_eq!(Arc::strong_count(&is_done), 1);
}
