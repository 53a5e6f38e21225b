//! Races through the free list's unsafe code, each short enough for Miri to run on many schedules.

use std::thread;
use std::time::Duration;

use gpu_event_pool::host::{Call, Host};
use gpu_event_pool::{Error, EventPool};

/// Runs `scenario` on a small pool, and checks that every event is destroyed by its end.
fn with_pool(cap: usize, scenario: impl FnOnce(&Host, EventPool<Host>)) {
    let host = Host::new();
    let builder = EventPool::builder(host.clone()).block_size(2).max_events(cap).prewarm(0);
    scenario(&host, builder.build().unwrap());
    assert_eq!(host.calls(Call::Destroy), host.calls(Call::Create));
}

/// Joins each thread by hand, because a scope does not wait for thread-local destructors.
fn race(sides: &[&(dyn Fn() + Sync)]) {
    thread::scope(|scope| {
        let threads = Vec::from_iter(sides.iter().map(|side| scope.spawn(side)));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn threads_rob_each_other_while_one_trims() {
    with_pool(3, |_, pool| {
        let single = || (0..8).for_each(|_| drop(pool.acquire().unwrap()));
        let pair = || (0..4).for_each(|_| drop(pool.acquire_many(2).unwrap()));
        race(&[&single, &pair, &|| (0..3).for_each(|_| _ = pool.trim().unwrap())]);
        assert_eq!(pool.stats().leased, 0);
    });
}

#[test]
fn waiters_share_one_event() {
    with_pool(1, |_, pool| {
        let wait =
            || (0..4).for_each(|_| drop(pool.acquire_timeout(Duration::MAX).unwrap().unwrap()));
        race(&[&wait, &wait, &wait]);
        assert_eq!(pool.stats().idle, 1);
    });
}

/// A release may free the pool, or have it freed under it.
#[test]
fn the_last_releases_race_the_close() {
    for is_warm in [false, true] {
        with_pool(4, |_, pool| {
            let threads = [(); 2].map(|()| {
                let (event, clone) = (pool.acquire().unwrap(), is_warm.then(|| pool.clone()));
                thread::spawn(move || {
                    clone.into_iter().for_each(|pool| drop(pool.acquire().unwrap()));
                    drop(event);
                })
            });
            assert!(matches!(pool.close(), Ok(()) | Err(Error::InUse { .. })));
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }
}

#[test]
fn events_in_flight_are_parked_and_recorded_again_after_the_close() {
    with_pool(8, |host, pool| {
        let threads = [(); 2].map(|()| {
            let (mut event, stream) = (pool.acquire().unwrap(), host.stream().unwrap());
            thread::spawn(move || {
                (0..3).for_each(|_| event.record(&stream).unwrap());
                event.synchronize().unwrap();
            })
        });
        drop(pool);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn full_magazines_pass_between_threads() {
    const EVENTS: usize = 140;
    with_pool(EVENTS, |_, pool| {
        let events = pool.acquire_many(EVENTS).unwrap();
        let releaser = thread::spawn(move || drop(events));
        let take = |_| pool.acquire_timeout(Duration::MAX).unwrap().unwrap();
        let _all = Vec::from_iter((0..EVENTS).map(take));
        releaser.join().unwrap();
        assert_eq!(pool.stats().leased, EVENTS);
    });
}
