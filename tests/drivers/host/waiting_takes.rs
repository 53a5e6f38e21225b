//! The order in which a recycler serves takes, and what cancellations and failures do to it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use gpu_event_pool::{Error, FnFence, Reactor, Recycler};

use crate::lab::*;

#[test]
fn blocking_and_async_takes_are_served_in_the_order_that_they_came() {
    let lab = Lab::new();
    let (recycler, reactor, served) =
        (lab.recycler(1), Reactor::new().unwrap(), Mutex::new(Vec::new()));
    let timeline = Kind::Lazy.timeline(&lab.pool(), &lab.stream());
    let first = recycler.take().unwrap();
    thread::scope(|scope| {
        for index in 0..12 {
            let (recycler, reactor, served, timeline) = (&recycler, &reactor, &served, &timeline);
            scope.spawn(move || {
                let mut buffer = match index % 3 {
                    0 => recycler.take().unwrap(),
                    1 => recycler.take_timeout(PATIENCE).unwrap().unwrap(),
                    _ => block_on(recycler.take_async(reactor)).unwrap(),
                };
                assert!(!buffer.is_in_use());
                served.lock().unwrap().push(index);
                if index % 2 == 0 {
                    buffer.used_on(timeline);
                    buffer.use_on(timeline.stream());
                }
            });
            eventually(|| recycler.stats().waiting == index + 1);
        }
        drop(first);
        // The thread that has just released goes to the back too.
        let _last = recycler.take().unwrap();
        assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..12));
    });
}

#[test]
fn more_tasks_than_buffers_are_all_served_on_one_thread() {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        let (recycler, reactor) = (lab.recycler(3), Reactor::new().unwrap());
        let timeline = Arc::new(kind.timeline(&lab.pool(), &lab.stream()));
        let task = || {
            let (recycler, reactor, timeline) =
                (recycler.clone(), reactor.clone(), timeline.clone());
            tokio::spawn(async move {
                let mut buffer = recycler.take_async(&reactor).await.unwrap();
                assert!(!buffer.is_in_use());
                buffer.used_on(&timeline);
                buffer.use_on(timeline.stream());
                tokio::task::yield_now().await;
            })
        };
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            for task in [(); 300].map(|()| task()) {
                task.await.unwrap();
            }
        });
        assert_eq!(recycler.stats().created, 3);
    }
}

#[test]
fn a_cancelled_take_passes_on_its_place_or_its_value() {
    for is_granted in [false, true] {
        let lab = Lab::new();
        let (recycler, reactor) = (lab.recycler(1), Reactor::new().unwrap());
        let loan = recycler.take().unwrap();
        let mut cancelled = Box::pin(recycler.take_async(&reactor));
        assert!(poll_once(&mut cancelled).is_pending());
        thread::scope(|scope| {
            scope.spawn(|| block_on(recycler.take_async(&reactor)).unwrap());
            eventually(|| recycler.stats().waiting == 2);
            if is_granted { drop((loan, cancelled)) } else { drop((cancelled, loan)) }
        });
        let stats = recycler.stats();
        assert_eq!(
            [stats.total, stats.idle, stats.lent, stats.fenced, stats.waiting],
            [1, 1, 0, 0, 0]
        );
    }
}

#[test]
fn a_future_that_nobody_polls_holds_back_no_take_behind_it() {
    let lab = Lab::new();
    let (recycler, reactor, pool) = (lab.recycler(2), Reactor::new().unwrap(), lab.pool());
    let (stream, gate) = lab.shut_stream();
    for buffer in [(); 2].map(|()| recycler.take().unwrap()) {
        buffer.release_after(pool.record(&stream).unwrap());
    }
    let mut neglected = Box::pin(recycler.take_async(&reactor));
    assert!(poll_once(&mut neglected).is_pending());
    let _second = blocks_until_open(gate, || recycler.take().unwrap());
    assert!(matches!(poll_once(&mut neglected), Poll::Ready(Ok(_))));
}

#[test]
fn a_take_that_times_out_leaves_the_line() {
    let lab = Lab::new();
    let recycler = lab.recycler(1);
    let loan = recycler.take().unwrap();
    assert!(recycler.take_timeout(Duration::from_millis(2)).unwrap().is_none());
    assert_eq!((recycler.stats().waiting, recycler.stats().lent), (0, 1));
    drop(loan);
    assert!(recycler.take_timeout(Duration::ZERO).unwrap().is_some());
}

#[test]
fn a_storm_of_timeouts_never_gets_a_buffer_that_is_in_use() {
    let lab = Lab::new();
    let (recycler, reactor, pool) = (lab.recycler(4), Reactor::new().unwrap(), lab.pool());
    let timelines = Arc::new(Kind::BOTH.map(|kind| kind.timeline(&pool, &lab.stream())));
    let client = |seed| {
        let (recycler, reactor, timelines) = (recycler.clone(), reactor.clone(), timelines.clone());
        tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..100 {
                let timeline = &timelines[random.usize(..2)];
                let request = async {
                    let mut buffer = recycler.take_async(&reactor).await.unwrap();
                    assert!(!buffer.is_in_use());
                    buffer.used_on(timeline);
                    timeline.stream().launch(|| thread::sleep(Duration::from_micros(200))).unwrap();
                    buffer.use_on(timeline.stream());
                    reactor.wait(timeline.mark().unwrap()).await.unwrap();
                };
                let _ = tokio::time::timeout(Duration::from_millis(random.u64(..4)), request).await;
            }
        })
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_time().build();
    runtime.unwrap().block_on(async {
        for client in Vec::from_iter((0..24).map(client)) {
            client.await.unwrap();
        }
    });
    assert!(reactor.stats().cancelled > 0);
    assert_eq!([(); 4].map(|()| recycler.take().unwrap()).len(), lab.ledger.buffers.get());
}

#[test]
fn finished_fences_of_warm_buffers_do_not_exhaust_a_pool() {
    let lab = Lab::new();
    let (pool, recycler, stream) = (lab.full_pool(64), lab.recycler(100), lab.stream());
    drop([(); 100].map(|()| recycler.take().unwrap()));
    for _ in 0..1000 {
        recycler.take().unwrap().release_after(pool.record(&stream).unwrap());
        stream.synchronize().unwrap();
    }
    assert_eq!(pool.acquire_many(64).unwrap().len(), 64);
}

#[test]
fn a_value_that_waits_for_one_stream_lets_go_of_anothers_finished_event() {
    let lab = Lab::new();
    let (pool, recycler, running) = (lab.full_pool(8), lab.recycler(4), lab.stream());
    let (stuck, _gate) = lab.shut_stream();
    let stuck = pool.timeline(stuck).unwrap();
    for mut buffer in [(); 4].map(|()| recycler.take().unwrap()) {
        buffer.used_on(&stuck);
        buffer.release_after(pool.record(&running).unwrap());
    }
    running.synchronize().unwrap();
    assert_eq!(pool.acquire_many(8).unwrap().len(), 8);
}

#[test]
fn a_failing_fence_is_reported_once_and_then_only_when_no_value_can_come() {
    let lab = Lab::new();
    let (pool, recycler, is_failing) =
        (lab.pool(), lab.recycler(2), Arc::new(AtomicBool::new(true)));
    let fence = || {
        let is_failing = Arc::clone(&is_failing);
        FnFence::new(move || {
            if is_failing.load(Relaxed) { Err(Error::unavailable("down")) } else { Ok(true) }
        })
    };
    let [broken, healthy] = [(); 2].map(|()| recycler.take().unwrap());
    let (stream, gate) = lab.shut_stream();
    broken.release_after(fence());
    healthy.release_after(pool.record(&stream).unwrap());
    assert_error!(recycler.take(), Unavailable);
    assert!(recycler.try_take().unwrap().is_none());
    blocks_until_open(gate, || recycler.take().unwrap()).release_after(fence());
    for _ in 0..3 {
        assert_error!(recycler.take(), Unavailable);
    }
    is_failing.store(false, Relaxed);
    let _both = [(); 2].map(|()| recycler.take().unwrap());
}

#[test]
fn a_slow_factory_holds_back_no_take_of_a_free_value() {
    let _watchdog = Watchdog::start();
    let (finish, finished) = mpsc::channel();
    let recycler = Recycler::new(10, move || Ok(finished.recv()?));
    finish.send("first").unwrap();
    let loan = recycler.take().unwrap();
    thread::scope(|scope| {
        let slow = scope.spawn(|| *recycler.take().unwrap());
        eventually(|| recycler.stats().total == 2);
        assert!(recycler.take_timeout(Duration::ZERO).unwrap().is_none());
        let quick = scope.spawn(|| *recycler.try_take().unwrap().unwrap());
        eventually(|| recycler.stats().waiting == 1);
        drop(loan);
        assert_eq!(quick.join().unwrap(), "first");
        finish.send("second").unwrap();
        assert_eq!(slow.join().unwrap(), "second");
    });
}

#[test]
fn a_factory_may_use_its_own_recycler() {
    static RECYCLER: OnceLock<Recycler<usize>> = OnceLock::new();
    let _watchdog = Watchdog::start();
    let recycler = RECYCLER.get_or_init(|| {
        Recycler::new(3, || {
            let own = RECYCLER.get().unwrap();
            assert!(own.try_take()?.is_none() && own.take_timeout(PATIENCE)?.is_none());
            assert_error!(own.take(), Unsupported);
            Ok(own.stats().created)
        })
    });
    assert_eq!([(); 3].map(|()| recycler.take().unwrap()).map(|value| *value), [0, 1, 2]);
}

#[test]
fn a_ready_value_is_found_in_few_queries_among_a_thousand_stuck_streams() {
    let lab = Lab::new();
    let (pool, recycler) = (lab.pool(), lab.recycler(1001));
    let ((stuck, _gate), running) = (lab.shut_stream(), lab.stream());
    let buffers = Vec::from_iter((0..1001).map(|_| recycler.take().unwrap()));
    // A recycler sees each pool's marks as a stream of their own.
    for buffer in buffers.into_iter().skip(1) {
        buffer.release_after(Kind::Eager.timeline(&lab.full_pool(1), &stuck).mark().unwrap());
    }
    let queries = lab.steps.calls_in(Step::Query, || {
        for _ in 0..5000 {
            recycler.take().unwrap().release_after(pool.record(&running).unwrap());
            running.synchronize().unwrap();
        }
    });
    assert!(queries < 5000 * 4, "{queries}");
    drop(_gate);
}

#[test]
fn try_take_waits_for_the_factory_while_there_is_capacity() {
    let _watchdog = Watchdog::start();
    for _ in 0..50 {
        let recycler = Recycler::new(8, || {
            thread::sleep(Duration::from_micros(200));
            Ok(())
        });
        let loans = on_threads(12, |_| recycler.try_take().unwrap());
        assert_eq!(loans.iter().flatten().count(), 8);
    }
}

#[test]
fn a_closure_that_panics_fails_only_its_own_value_which_is_leaked() {
    let lab = Lab::new().allowing_leaks();
    let recycler = lab.recycler(2);
    let [first, second] = [(); 2].map(|()| recycler.take().unwrap());
    first.release_after(FnFence::new(|| panic_quietly()));
    second.release_after(FnFence::new(|| Ok(true)));
    let healthy = recycler.take().unwrap();
    assert_error!(recycler.take(), Driver);
    drop((healthy, recycler));
    assert_eq!(lab.ledger.buffers.get(), 1);
}

#[test]
fn try_take_finds_finished_work_behind_a_lazy_mark() {
    let lab = Lab::new();
    let (recycler, timeline) = (lab.recycler(1), Kind::Lazy.timeline(&lab.pool(), &lab.stream()));
    for _ in 0..100 {
        recycler.try_take().unwrap().unwrap().used_on(&timeline);
        timeline.stream().synchronize().unwrap();
    }
}
