//! `SizedRecycler`'s sizes, budget and fairness.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use gpu_event_pool::{FnFence, Reactor, SizedRecycler};

use crate::lab::*;

/// Counts itself in the bytes that exist.
struct Allocation {
    buffer: Buffer,
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, SeqCst);
    }
}

/// Its factory fails if it would ever break the budget.
fn audited(lab: &Lab, budget: usize) -> SizedRecycler<Allocation> {
    let (total, ledger) = (Arc::new(AtomicUsize::new(0)), Arc::clone(&lab.ledger));
    SizedRecycler::new(budget, move |bytes| {
        if total.fetch_add(bytes, SeqCst) + bytes > budget {
            return Err("over budget".into());
        }
        Ok(Allocation { buffer: Buffer::new(&ledger), bytes, total: Arc::clone(&total) })
    })
}

#[test]
fn a_value_is_large_enough_and_at_most_a_quarter_more() {
    let recycler = SizedRecycler::new(usize::MAX, Ok);
    let around_powers =
        (12..usize::BITS).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
    for bytes in (0..20_000).chain(around_powers).chain([usize::MAX - 1, usize::MAX]) {
        let size = *recycler.take(bytes).unwrap();
        assert!(size >= bytes && (bytes < 64 || size - bytes <= bytes / 4), "{size} for {bytes}");
    }
}

#[test]
fn the_whole_budget_can_be_had_and_more_is_refused_at_once() {
    let (recycler, reactor) = (SizedRecycler::new(5000, Ok), Reactor::new().unwrap());
    let all = recycler.take(4999).unwrap();
    assert_eq!(*all, 5000);
    assert_error!(recycler.take(5001), InvalidConfig);
    assert_error!(recycler.try_take(usize::MAX), InvalidConfig);
    assert_error!(recycler.take_timeout(5001, PATIENCE), InvalidConfig);
    assert_error!(block_on(recycler.take_async(5001, &reactor)), InvalidConfig);
    assert_error!(SizedRecycler::new(0, Ok).take(0), InvalidConfig);
}

#[test]
fn only_as_many_idle_values_are_evicted_as_make_room() {
    let lab = Lab::new();
    let recycler = audited(&lab, 16 << 10);
    let mut small = Vec::from_iter((0..4).map(|_| recycler.take(4 << 10).unwrap()));
    small.pop();
    assert!(recycler.try_take(8 << 10).unwrap().is_none());
    assert_eq!(recycler.stats().idle, 1);
    small.clear();
    let _large = recycler.take(8 << 10).unwrap();
    let stats = recycler.stats();
    assert_eq!([stats.idle, stats.lent, stats.bytes, stats.created], [2, 1, 16 << 10, 5]);
}

#[test]
fn a_value_in_use_is_neither_evicted_nor_trimmed() {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        let (recycler, timeline) = (audited(&lab, 8192), kind.timeline(&lab.pool(), &lab.stream()));
        let gate = shut(timeline.stream());
        let [mut used, idle] = [(); 2].map(|()| recycler.take(4096).unwrap());
        used.used_on(&timeline);
        used.buffer.use_on(timeline.stream());
        drop((used, idle));
        assert_eq!((recycler.trim(), recycler.stats().bytes), (4096, 4096));
        blocks_until_open(gate, || drop(recycler.take(8192).unwrap()));
        assert_eq!((recycler.trim(), lab.ledger.buffers.get()), (8192, 0));
    }
}

#[test]
fn small_takes_cannot_starve_a_large_one() {
    let lab = Lab::new();
    let recycler = audited(&lab, 16 << 10);
    let [first, second] = [(); 2].map(|()| recycler.take(4096).unwrap());
    thread::scope(|scope| {
        let large = scope.spawn(|| recycler.take(16 << 10).unwrap());
        eventually(|| recycler.stats().waiting == 1);
        drop(first);
        assert!(recycler.take_timeout(4096, GLANCE).unwrap().is_none());
        drop(second);
        assert_eq!(large.join().unwrap().bytes, 16 << 10);
    });
}

#[test]
fn a_failed_factory_gives_back_the_room_of_what_it_evicted() {
    let recycler =
        SizedRecycler::new(8192, |bytes| if bytes == 8192 { Err("no".into()) } else { Ok(()) });
    drop(recycler.take(4096).unwrap());
    assert_error!(recycler.take(8192), Create);
    assert_eq!((recycler.stats().bytes, recycler.stats().total), (0, 0));
    let _both = [(); 2].map(|()| recycler.take(4096).unwrap());
}

#[test]
fn forty_threads_with_random_sizes_keep_to_the_budget() {
    const BUDGET: usize = 64 << 10;
    let lab = Lab::new();
    let (recycler, reactor, pool) =
        (audited(&lab, BUDGET), Reactor::new().unwrap(), lab.full_pool(8));
    let timelines =
        [Kind::Eager, Kind::Lazy, Kind::Lazy].map(|kind| kind.timeline(&pool, &lab.stream()));
    on_threads(40, |seed| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for _ in 0..100 {
            let most = BUDGET >> random.u32(..6);
            let bytes = random.usize(..=most);
            let value = match random.u8(..10) {
                0 => recycler.try_take(bytes).unwrap(),
                1 => recycler.take_timeout(bytes, Duration::from_micros(300)).unwrap(),
                2 => {
                    assert!(recycler.trim() <= BUDGET);
                    None
                }
                3..6 => Some(block_on(recycler.take_async(bytes, &reactor)).unwrap()),
                _ => Some(recycler.take(bytes).unwrap()),
            };
            let Some(mut value) = value else { continue };
            assert!(value.bytes >= bytes && !value.buffer.is_in_use());
            for timeline in timelines.iter().filter(|_| random.bool()) {
                value.used_on(timeline);
                value.buffer.use_on(timeline.stream());
            }
        }
    });
    assert_eq!(recycler.take(BUDGET).unwrap().bytes, recycler.stats().bytes);
}

#[test]
fn try_take_waits_for_the_factory_if_finished_values_can_make_room() {
    for kind in [None, Some(Kind::Eager), Some(Kind::Lazy)] {
        let (lab, (open, opened)) = (Lab::new(), mpsc::channel::<()>());
        let timeline = kind.map(|kind| kind.timeline(&lab.pool(), &lab.stream()));
        let recycler = SizedRecycler::new(4096, move |bytes| {
            if bytes == 512 {
                opened.recv().unwrap_err();
            }
            Ok(bytes)
        });
        let loans = [(); 3].map(|()| recycler.take(1024).unwrap());
        thread::scope(|scope| {
            let gate = Gate::new(move || drop(open));
            let _small = scope.spawn(|| recycler.take(512).unwrap());
            eventually(|| recycler.stats().total == 4);
            for mut loan in loans {
                timeline.iter().for_each(|timeline| loan.used_on(timeline));
            }
            timeline.iter().for_each(|timeline| timeline.stream().synchronize().unwrap());
            assert!(blocks_until_open(gate, || {
                assert!(recycler.try_take(4096).unwrap().is_none());
                recycler.try_take(2048).unwrap().is_some()
            }));
        });
    }
}

/// The take that finds the fence complete has the next turn at the factory when it drops the fence.
#[test]
fn a_fence_may_try_to_take_as_it_is_dropped() {
    struct TakesWhenDropped(Arc<SizedRecycler<usize>>);
    impl Drop for TakesWhenDropped {
        fn drop(&mut self) {
            self.0.try_take(256).unwrap();
        }
    }
    let _watchdog = Watchdog::start();
    for pending_polls in 0..6 {
        let recycler = Arc::new(SizedRecycler::new(2048, Ok));
        let (taker, polls) = (TakesWhenDropped(Arc::clone(&recycler)), AtomicUsize::new(0));
        recycler.take(1024).unwrap().release_after(FnFence::new(move || {
            let _owned = &taker;
            Ok(polls.fetch_add(1, SeqCst) >= pending_polls)
        }));
        assert_eq!(*recycler.take(1536).unwrap(), 1536);
        assert_eq!(Arc::strong_count(&recycler), 1);
    }
}

#[test]
fn the_least_recently_used_values_make_room() {
    const KIB: usize = 1 << 10;
    for (kind, keeps_one_hot) in [(None, false), (None, true), (Some(Kind::Lazy), true)] {
        let lab = Lab::new();
        let timeline = kind.map(|kind| kind.timeline(&lab.pool(), &lab.stream()));
        let recycler = SizedRecycler::new(8192 * KIB, Ok);
        let take = |bytes| {
            let mut value = recycler.take(bytes).unwrap();
            timeline.iter().for_each(|timeline| value.used_on(timeline));
            value
        };
        // Another thread's shard, whose clock has run ahead, holds the stale values.
        on_threads(1, |_| (0..10).for_each(|_| drop([(); 128].map(|()| take(64 * KIB)))));
        let before = recycler.stats().created;
        for bytes in [1024 * KIB, 2048 * KIB].repeat(50) {
            drop(take(bytes));
            if keeps_one_hot {
                drop(take(64 * KIB));
            }
            timeline.iter().for_each(|it| it.mark().unwrap().synchronize().unwrap());
        }
        assert_eq!(recycler.stats().created - before, 2);
    }
}

#[test]
fn a_factory_that_runs_out_of_memory_gets_the_idle_values_freed() {
    const DEVICE: usize = 8192;
    let lab = Lab::new();
    let (total, ledger) = (Arc::new(AtomicUsize::new(0)), Arc::clone(&lab.ledger));
    let recycler = SizedRecycler::new(1 << 20, move |bytes| {
        if total.load(SeqCst) + bytes > DEVICE {
            return Err("out of memory".into());
        }
        total.fetch_add(bytes, SeqCst);
        Ok(Allocation { buffer: Buffer::new(&ledger), bytes, total: Arc::clone(&total) })
    });
    let timeline = Kind::Lazy.timeline(&lab.pool(), &lab.stream());
    let [idle, mut finished] = [(); 2].map(|()| recycler.take(DEVICE / 2).unwrap());
    finished.used_on(&timeline);
    drop((idle, finished));
    timeline.stream().synchronize().unwrap();
    let all = recycler.take(DEVICE).unwrap();
    assert_error!(recycler.take(64).map(drop), Create);
    assert_eq!(recycler.stats().bytes, all.bytes);
}
