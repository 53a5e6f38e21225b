//! Reclaiming, when many threads want to or many streams are stuck.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::lab::*;
use crate::rivals::{stick_in, while_threads_repeat};

const THREADS: usize = 8;

/// Slow queries keep one thread or another reclaiming at all times, whatever the number of cores.
#[test]
fn threads_that_retry_at_the_cap_are_answered_in_turn() {
    const CALLS: usize = 30;
    let lab = Lab::new();
    let pool = lab.full_pool(64);
    let (stream, _gate) = lab.shut_stream();
    (0..64).for_each(|_| drop(pool.record(&stream).unwrap()));
    lab.steps.intercept(Step::Query, |_| {
        thread::sleep(Duration::from_micros(500));
        Ok(())
    });
    let answers = AtomicUsize::new(0);
    let retry = |_| {
        assert_exhausted(pool.acquire());
        answers.fetch_add(1, Relaxed);
    };
    let mut overtaken_by = while_threads_repeat(THREADS - 1, retry, || {
        eventually(|| answers.load(Relaxed) > THREADS);
        [(); CALLS].map(|()| {
            let before = answers.load(Relaxed);
            assert_exhausted(pool.acquire());
            answers.load(Relaxed) - before
        })
    });
    // A call that is preempted before it joins the line can be overtaken by any number.
    overtaken_by.sort_unstable();
    assert!(overtaken_by[CALLS * 3 / 4] <= 2 * THREADS, "{overtaken_by:?}");
}

/// A thread keeps its stream shut until it is refused, so every event is parked and the cap is met.
#[test]
fn every_thread_gets_events_that_are_parked_on_healthy_streams() {
    let lab = Lab::new();
    let (pool, streams) = (lab.full_pool(64), [(); THREADS].map(|()| lab.stream()));
    let served = [(); THREADS].map(|()| AtomicUsize::new(0));
    let gates = [(); THREADS].map(|()| Mutex::new(None));
    let retry = |index: usize| {
        let (stream, mut gate) = (&streams[index], gates[index].lock().unwrap());
        match pool.acquire() {
            Ok(mut event) => {
                gate.get_or_insert_with(|| shut(stream));
                event.record(stream).unwrap();
                served[index].fetch_add(1, Relaxed);
            }
            refusal => {
                assert_exhausted(refusal);
                *gate = None;
            }
        }
    };
    let all_are_served = || served.iter().all(|count| count.load(Relaxed) >= 100);
    while_threads_repeat(THREADS, retry, || eventually(all_are_served));
}

/// Parks an event on each of many stuck streams, which leaves one free. A healthy stream then parks
/// one event at a time. Gives the queries for each of its records, and the size of the pool.
fn record_beside_stuck_streams(stuck: usize, block_size: usize, cap: usize) -> (usize, usize) {
    const RECORDS: usize = 3000;
    let lab = Lab::new();
    let builder = lab.builder().block_size(block_size).max_events(cap);
    let (pool, healthy) = (builder.prewarm(stuck + 1).build().unwrap(), lab.stream());
    let streams = Vec::from_iter((0..stuck).map(|_| lab.shut_stream()));
    streams.iter().for_each(|(stream, _)| drop(pool.record(stream).unwrap()));
    let _spare = pool.acquire_many(pool.stats().idle - 1).unwrap();
    let record = |_| {
        let gate = shut(&healthy);
        drop(pool.record(&healthy).unwrap());
        drain(&healthy, gate);
    };
    let queries = lab.steps.calls_in(Step::Query, || (0..RECORDS).for_each(record));
    (queries.div_ceil(RECORDS), pool.stats().total)
}

#[test]
fn stuck_streams_cost_a_healthy_one_a_few_queries_and_bounded_growth() {
    for (stuck, block_size) in [(1000, 64), (1000, 1), (100, 512), (10, 4)] {
        let (queries, total) = record_beside_stuck_streams(stuck, block_size, 1 << 20);
        assert!(
            queries <= 5,
            "{queries} queries beside {stuck} streams, in blocks of {block_size}"
        );
        assert!(total <= 3 * stuck + 2 * block_size, "{total} events beside {stuck} streams");
    }
}

#[test]
fn at_the_cap_a_healthy_stream_is_never_refused_and_stuck_ones_are_seldom_asked() {
    let (queries, total) = record_beside_stuck_streams(1000, 64, 1001);
    assert!(queries <= 10, "{queries} queries");
    assert_eq!(total, 1001);
}

#[test]
fn a_stream_that_was_long_stuck_is_still_asked_before_a_refusal() {
    const STREAMS: usize = 50;
    let lab = Lab::new();
    let pool = lab.full_pool(STREAMS);
    let streams = Vec::from_iter((0..STREAMS).map(|_| lab.shut_stream()));
    streams.iter().for_each(|(stream, _)| drop(pool.record(stream).unwrap()));
    let mut held = Vec::new();
    for (stream, gate) in streams.into_iter().rev() {
        (0..3).for_each(|_| assert_exhausted(pool.acquire()));
        drain(&stream, gate);
        held.push(pool.acquire().unwrap());
    }
}

#[test]
fn idle_events_serve_those_in_line_behind_a_thread_that_is_stuck_in_a_query() {
    let lab = Lab::new();
    let pool = lab.full_pool(6);
    let (stream, _gate) = lab.shut_stream();
    drop(pool.record(&stream).unwrap());
    let held = pool.acquire_many(5).unwrap();
    let (stuck, gate) = stick_in(&lab, Step::Query, Ok(()), &pool, Pool::acquire);
    thread::scope(|scope| {
        let pool = &pool;
        let others = [2, 1, 2].map(|count| scope.spawn(move || pool.acquire_many(count)));
        // The test holds either way. This only gives them time to line up.
        thread::sleep(Duration::from_millis(20));
        drop(held);
        let _all = others.map(|other| other.join().unwrap().unwrap());
        gate.open();
        assert_exhausted(stuck.join().unwrap());
    });
}
