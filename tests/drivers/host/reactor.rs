//! The reactor, where it takes call counts or a misbehaving caller to see that it works.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use gpu_event_pool::host::{Call, HostStream};
use gpu_event_pool::{EventPool, Reactor};

use crate::lab::*;

/// Returns once the reactor has taken in all that came before. It uses a context of its own.
fn flush(reactor: &Reactor) {
    let lab = Lab::new();
    block_on(reactor.wait(lab.full_pool(1).record(&lab.stream()).unwrap())).unwrap();
}

#[test]
fn only_the_oldest_of_a_hundred_thousand_stuck_fences_is_asked_about() {
    const FENCES: usize = 100_000;
    let lab = Lab::new();
    let reactor = Reactor::new().unwrap();
    let pool = EventPool::new(lab.host.clone()).unwrap();
    let (stream, gate) = lab.shut_stream();
    // Both pools share the host, and only this one's queries also count as steps.
    let oldest = reactor.wait(lab.pool().record(&stream).unwrap());
    let rest = Vec::from_iter((1..FENCES).map(|_| reactor.wait(pool.record(&stream).unwrap())));
    flush(&reactor);
    let sweeps = lab.steps.calls(Step::Query);
    eventually(|| lab.steps.calls(Step::Query) > sweeps + 10);
    let all_queries = lab.host.calls(Call::Query) as usize;
    assert!(all_queries <= lab.steps.calls(Step::Query));
    gate.open();
    rest.into_iter().chain([oldest]).for_each(|future| block_on(future).unwrap());
}

#[test]
fn a_fence_handed_over_late_does_not_wait_behind_a_newer_one() {
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let (stream, first_gate) = lab.shut_stream();
    let older = pool.record(&stream).unwrap();
    let second_gate = shut(&stream);
    let newer = reactor.wait(pool.record(&stream).unwrap());
    flush(&reactor);
    let older = reactor.wait(older);
    first_gate.open();
    block_on(older).unwrap();
    assert_eq!(pool.stats().leased, 1);
    second_gate.open();
    block_on(newer).unwrap();
}

#[test]
fn an_idle_reactor_makes_no_query_and_wakes_again() {
    let lab = Lab::new();
    let (pool, stream, reactor) = (lab.pool(), lab.stream(), Reactor::new().unwrap());
    for _ in 0..3 {
        block_on(reactor.wait(pool.record(&stream).unwrap())).unwrap();
        let many_naps = || thread::sleep(Duration::from_millis(30));
        assert_eq!(lab.steps.calls_in(Step::Query, many_naps), 0);
    }
}

#[test]
fn cancelled_futures_free_their_fences_while_the_stream_is_stuck() {
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let (stream, gate) = lab.shut_stream();
    let mut futures = Vec::from_iter((0..50).map(|_| reactor.wait(pool.record(&stream).unwrap())));
    let survivor = futures.swap_remove(25);
    drop((reactor, futures));
    eventually(|| census(&pool) == [14, 1, 49, 0]);
    gate.open();
    block_on(survivor).unwrap();
}

#[test]
fn the_fence_is_dropped_before_the_wake() {
    struct Witness(Pool, mpsc::Sender<usize>);
    impl Wake for Witness {
        fn wake(self: Arc<Self>) {
            self.1.send(self.0.stats().leased).unwrap();
        }
    }
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let (stream, gate) = lab.shut_stream();
    let (report, leased_at_wake) = mpsc::channel();
    let witness = Waker::from(Arc::new(Witness(pool.clone(), report)));
    let mut future = reactor.wait(pool.record(&stream).unwrap());
    // Only the newest waker counts.
    for waker in [Waker::noop(), &witness] {
        assert!(Pin::new(&mut future).poll(&mut Context::from_waker(waker)).is_pending());
    }
    gate.open();
    assert_eq!(leased_at_wake.recv().unwrap(), 0);
}

#[test]
fn a_failed_query_fails_only_its_own_future() {
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let (stream, gate) = lab.shut_stream();
    lab.host.fail_nth(Call::Query, 3);
    let [first, second] = [(); 2].map(|()| reactor.wait(pool.record(&stream).unwrap()));
    assert_driver_error(block_on(first), INJECTED);
    gate.open();
    block_on(second).unwrap();
}

#[test]
fn the_reactor_survives_callbacks_and_wakers_that_panic() {
    struct Explosive;
    impl Wake for Explosive {
        fn wake(self: Arc<Self>) {
            panic_quietly()
        }
    }
    let lab = Lab::new();
    let (pool, reactor) = (lab.pool(), Reactor::new().unwrap());
    let (stream, gate) = lab.shut_stream();
    reactor.on_complete(pool.record(&stream).unwrap(), |_| panic_quietly()).unwrap();
    let [mut woken_badly, last] = [(); 2].map(|()| reactor.wait(pool.record(&stream).unwrap()));
    let waker = Waker::from(Arc::new(Explosive));
    assert!(Pin::new(&mut woken_badly).poll(&mut Context::from_waker(&waker)).is_pending());
    gate.open();
    block_on(last).unwrap();
    block_on(woken_badly).unwrap();
}

#[test]
fn callbacks_may_use_the_reactor_and_drop_its_last_clone() {
    fn chain(
        reactor: Reactor,
        pool: Pool,
        stream: Arc<HostStream>,
        links: mpsc::Sender<u32>,
        left: u32,
    ) {
        let fence = pool.record(&stream).unwrap();
        let again = reactor.clone();
        let callback = move |outcome: Result<_, _>| {
            outcome.unwrap();
            links.send(left).unwrap();
            drop(again.wait(pool.record(&stream).unwrap()));
            if left > 0 {
                chain(again, pool, stream, links, left - 1);
            }
        };
        reactor.on_complete(fence, callback).unwrap();
    }
    let lab = Lab::new();
    let (link, links) = mpsc::channel();
    chain(Reactor::new().unwrap(), lab.pool(), lab.stream(), link, 200);
    assert!(links.iter().eq((0..=200).rev()));
}
