//! A back end, a factory or a value panics, and everything else goes on working.

use gpu_event_pool::{Error, Reactor, Recycler, Status};

use crate::lab::*;

#[test]
fn a_panic_in_create_leaves_the_pool_able_to_grow_to_its_cap() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(4).max_events(8).prewarm(0).build().unwrap();
    lab.steps.panic_nth(Step::CreateBlock, 1);
    assert!(panics(|| pool.acquire()));
    let _all = pool.acquire_many(8).unwrap();
    assert_exhausted(pool.acquire());
}

#[test]
fn a_panic_half_way_through_a_block_rolls_it_back() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(4).prewarm(0).build().unwrap();
    lab.steps.panic_nth(Step::CreateEvent, 3);
    assert!(panics(|| pool.acquire()));
    assert_eq!((pool.stats().blocks, lab.ledger.events.get()), (0, 0));
    drop(pool.acquire().unwrap());
}

#[test]
fn a_panic_in_record_leaves_the_lease_unrecorded_and_usable() {
    let lab = Lab::new();
    let (pool, stream) = (lab.pool(), lab.stream());
    let mut event = pool.record(&stream).unwrap();
    lab.steps.panic_nth(Step::Record, 1);
    assert!(panics(|| event.record(&stream)));
    assert_eq!(event.status().unwrap(), Status::Unrecorded);
    event.record(&stream).unwrap();
    event.synchronize().unwrap();
}

#[test]
fn a_panic_in_release_leaks_the_event_rather_than_reissue_it() {
    let lab = Lab::new().allowing_leaks();
    let pool = lab.full_pool(2);
    let (stream, _gate) = lab.shut_stream();
    let event = pool.record(&stream).unwrap();
    lab.steps.panic_nth(Step::Query, 1);
    assert!(panics(|| drop(event)));
    let other = pool.record(&lab.stream()).unwrap();
    other.synchronize().unwrap();
    assert_exhausted(pool.acquire());
}

#[test]
fn a_panic_in_reclaim_strands_no_parked_event() {
    let lab = Lab::new();
    let pool = lab.full_pool(2);
    let (first, first_gate) = lab.shut_stream();
    let (then, then_gate) = lab.shut_stream();
    (0..2).for_each(|_| pool.record(&first).unwrap().enqueue_wait(&then).unwrap());
    drain(&first, first_gate);
    // By the second query, the first event is on its way to the other stream's lane.
    lab.steps.panic_nth(Step::Query, 2);
    assert!(panics(|| pool.acquire()));
    drain(&then, then_gate);
    assert_eq!(pool.acquire_many(2).unwrap().len(), 2);
}

#[test]
fn a_panic_in_trim_strands_no_idle_event() {
    let lab = Lab::new();
    let pool = lab.full_pool(4);
    lab.steps.panic_nth(Step::MayDestroy, 2);
    assert!(panics(|| pool.trim()));
    assert_eq!(pool.acquire_many(4).unwrap().len(), 4);
}

#[test]
fn a_timeline_survives_a_panic_in_mark_and_in_poll() {
    in_own_process(|| {
        let lab = Lab::new();
        let timeline = lab.timeline(&lab.pool());
        let gate = shut(timeline.stream());
        timeline.keep_until_done(lab.buffer_used_on(timeline.stream())).unwrap();
        lab.steps.panic_nth(Step::Record, 1);
        lab.steps.panic_nth(Step::Query, 1);
        assert!(panics(|| timeline.mark()) && panics(|| timeline.poll()));
        gate.open();
        timeline.mark().unwrap().synchronize().unwrap();
        timeline.poll().unwrap();
        assert_eq!(lab.ledger.buffers.get(), 0);
    });
}

#[test]
fn a_kept_value_that_panics_when_dropped_takes_no_other_with_it() {
    in_own_process(|| {
        struct Explosive;
        impl Drop for Explosive {
            fn drop(&mut self) {
                panic_quietly()
            }
        }
        let lab = Lab::new();
        let timeline = lab.timeline(&lab.pool());
        let gate = shut(timeline.stream());
        timeline.keep_until_done(Explosive).unwrap();
        timeline.keep_until_done(lab.buffer()).unwrap();
        drain(timeline.stream(), gate);
        assert!(panics(|| timeline.poll()));
        timeline.poll().unwrap();
        assert_eq!(lab.ledger.buffers.get(), 0);
    });
}

#[test]
fn a_panic_in_the_reactors_query_fails_only_that_future() {
    let lab = Lab::new();
    let (pool, stream, reactor) = (lab.pool(), lab.stream(), Reactor::new().unwrap());
    lab.steps.panic_nth(Step::Query, 1);
    let [first, second] = [(); 2].map(|()| block_on(reactor.wait(pool.record(&stream).unwrap())));
    assert!(matches!((first, second), (Err(Error::Driver { .. }), Ok(()))));
}

#[test]
fn a_factory_that_panics_or_fails_gives_its_place_back() {
    let _watchdog = Watchdog::start();
    let mut calls = 0;
    let recycler = Recycler::new(1, move || {
        calls += 1;
        match calls {
            1 => panic_quietly(),
            2 => Err("out of memory".into()),
            _ => Ok(calls),
        }
    });
    assert!(panics(|| recycler.take()));
    assert!(matches!(recycler.take(), Err(Error::Create { .. })));
    assert_eq!(*recycler.take().unwrap(), 3);
}

#[test]
fn a_panic_in_a_recyclers_query_loses_no_value() {
    let lab = Lab::new();
    let (pool, recycler, running) = (lab.pool(), lab.recycler(2), lab.stream());
    let (stuck, gate) = lab.shut_stream();
    let timeline = pool.timeline(stuck.clone()).unwrap();
    for mut buffer in [(); 2].map(|()| recycler.take().unwrap()) {
        buffer.used_on(&timeline);
        buffer.release_after(pool.record(&running).unwrap());
    }
    running.synchronize().unwrap();
    // By the third query, the first value is on its way to the stuck stream's lane.
    lab.steps.panic_nth(Step::Query, 3);
    assert!(panics(|| recycler.try_take()));
    drain(&stuck, gate);
    assert!([(); 2].map(|()| recycler.try_take().unwrap()).iter().all(Option::is_some));
}
