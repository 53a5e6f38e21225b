//! Pools and threads that end while the others go on.

use std::cell::RefCell;
use std::sync::Barrier;
use std::thread;

use gpu_event_pool::Error;

use crate::lab::*;
use crate::owned::{Owned, close_at_rest};
use crate::run::Run;

pub fn close_races_with_the_last_handles(run: &Run) {
    const POOLS: usize = 20;
    let stream = run.lab.stream();
    run.repeat(|random| {
        let pools = Vec::from_iter((0..POOLS).map(|_| run.lab.full_pool(run.threads * 4)));
        let step = Barrier::new(run.threads + 1);
        let finish_with = |(pool, mut again): (Option<Pool>, Event), owned: Owned| {
            step.wait();
            drop(pool);
            // While its event is in flight this takes another, from a pool that may be closed.
            again.record(&stream).unwrap();
            drop(owned);
        };
        thread::scope(|scope| {
            for index in 0..run.threads {
                let share = |pool: &Pool| {
                    let clone = ((random + index) % 4 == 0).then(|| pool.clone());
                    ((clone, pool.record(&stream).unwrap()), Owned::acquire(pool))
                };
                let (shares, step) = (Vec::from_iter(pools.iter().map(share)), &step);
                scope.spawn(move || {
                    shares.into_iter().for_each(|(users, owned)| finish_with(users, owned));
                    step.wait();
                    step.wait();
                });
            }
            for pool in pools {
                step.wait();
                assert!(matches!(pool.close(), Ok(()) | Err(Error::InUse { .. })));
            }
            // Teardown must not depend on these threads ending.
            step.wait();
            let is_torn_down = run.lab.ledger.is_empty();
            step.wait();
            assert!(is_torn_down);
        });
        POOLS * run.threads * 2
    });
}

pub fn threads_come_and_go(run: &Run) {
    const EACH: usize = 8;
    let pool = run.lab.full_pool(run.threads * EACH);
    run.on_each_thread(|_| {
        |random| {
            let pool = pool.clone();
            let short_lived =
                thread::spawn(move || Owned::many(&pool, EACH).split_off(random % EACH));
            drop(short_lived.join().unwrap());
            EACH
        }
    });
    close_at_rest(pool);
}

pub fn thread_local_destructors_release_and_acquire(run: &Run) {
    struct Farewell(Vec<Owned>, Pool);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.clear();
            drop(Owned::many(&self.1, 2));
        }
    }
    thread_local!(static FAREWELLS: RefCell<Vec<Farewell>> = const { RefCell::new(Vec::new()) });

    let shared = run.lab.full_pool(run.threads * 2);
    run.on_each_thread(|_| {
        |random| {
            let pools = [shared.clone(), run.lab.full_pool(2)];
            let live = move || {
                // The order of first use decides whether the pool's own thread-local is gone first.
                if random % 2 == 0 {
                    FAREWELLS.with(|_| ());
                }
                FAREWELLS.set(pools.map(|pool| Farewell(Owned::many(&pool, 2), pool)).into());
            };
            thread::spawn(live).join().unwrap();
            8
        }
    });
    close_at_rest(shared);
}
