//! `Tracked` against a model, and the driver calls that it spares.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use gpu_event_pool::Tracked;

use crate::lab::*;

#[test]
fn random_reads_and_writes_see_what_a_sequential_program_would() {
    for (seed, rule) in (0..8).zip(RULES.into_iter().cycle()) {
        let (lab, mut random) = (Lab::with_rule(rule), fastrand::Rng::with_seed(seed));
        let pool = lab.pool();
        let mut timelines =
            Vec::from_iter((0..4).map(|i| Kind::BOTH[i % 2].timeline(&pool, &lab.stream())));
        // Two timelines may follow one stream.
        timelines.push(Kind::Lazy.timeline(&pool, timelines[0].stream()));
        let fresh = |timeline| {
            (0, Tracked::new((Arc::new(AtomicU64::new(0)), lab.buffer()), &timelines[timeline]))
        };
        let mut values = [0, 1, 2].map(fresh);
        for _ in 0..2000 {
            let index = random.usize(..timelines.len());
            let (timeline, (model, value)) = (&timelines[index], &mut values[random.usize(..3)]);
            let (expected, dawdles) = (*model, random.bool());
            let (cell, buffer) = match random.u8(..20) {
                0 => {
                    assert_eq!(value.host().unwrap().0.load(Relaxed), expected);
                    continue;
                }
                1 => {
                    (*model, *value) = fresh(index);
                    continue;
                }
                2..9 => {
                    *model += 1;
                    &*value.write(timeline).unwrap()
                }
                _ => value.read(timeline).unwrap(),
            };
            let (cell, ledger, next) = (Arc::clone(cell), Arc::clone(&lab.ledger), *model);
            let kernel = move || {
                if dawdles {
                    thread::yield_now();
                }
                ledger.forbid(cell.swap(next, Relaxed) != expected, "a use ran out of order");
            };
            timeline.stream().launch(kernel).unwrap();
            buffer.use_on(timeline.stream());
        }
    }
}

#[test]
fn it_records_only_when_the_value_changes_stream() {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        let [first, second, third] = [(); 3].map(|()| kind.timeline(&lab.pool(), &lab.stream()));
        let mut value = Tracked::new((), &first);
        let _gates = [&first, &second, &third].map(|timeline| shut(timeline.stream()));
        let calls = || [Step::Record, Step::EnqueueWait].map(|step| lab.steps.calls(step));
        for _ in 0..100 {
            value.write(&first).unwrap();
            value.read(&first).unwrap();
        }
        assert_eq!(calls(), [0, 0]);
        on_threads(4, |_| [&second, &third].map(|timeline| value.read(timeline).unwrap()));
        assert_eq!(calls(), [1, 2]);
        (0..100).for_each(|_| *value.write(&second).unwrap() = ());
        assert_eq!(calls(), [3, 4]);
    }
}

#[test]
fn dropped_values_are_freed_by_later_drops_alone() {
    in_own_process(|| {
        for kind in Kind::BOTH {
            let lab = Lab::new();
            let timeline = kind.timeline(&lab.pool(), &lab.stream());
            for _ in 0..2000 {
                drop(Tracked::new(lab.buffer_used_on(timeline.stream()), &timeline));
                timeline.stream().synchronize().unwrap();
                assert!(lab.ledger.buffers.get() <= 128);
            }
        }
    });
}

#[test]
fn a_capturing_stream_is_refused_and_loses_no_value() {
    let lab = Lab::new();
    let timeline = lab.timeline(&lab.pool());
    let mut value = Tracked::new(lab.buffer(), &timeline);
    lab.steps.is_capturing.store(true, Relaxed);
    assert_error!(value.read(&timeline), Captured);
    assert_error!(value.write(&timeline), Captured);
    assert_error!(value.host(), Captured);
    drop(value);
    assert_eq!((lab.steps.calls(Step::Record), lab.ledger.buffers.get()), (0, 1));
    lab.steps.is_capturing.store(false, Relaxed);
    timeline.poll().unwrap();
    assert_eq!(lab.ledger.buffers.get(), 0);
}

#[test]
fn a_fault_fails_the_host_and_leaks_the_value() {
    let lab = Lab::new().allowing_leaks();
    let (stream, gate) = lab.doomed_stream();
    let timeline = Kind::Eager.timeline(&lab.pool(), &stream);
    let mut value = Tracked::new(lab.buffer(), &timeline);
    gate.open();
    assert_driver_error(value.host(), FAULT);
    drop((value, timeline));
    assert_eq!(lab.ledger.buffers.get(), 1);
}

#[test]
fn a_value_that_keeps_changing_stream_holds_few_events() {
    in_own_process(|| {
        for kind in Kind::BOTH {
            let lab = Lab::new();
            let pool = lab.pool();
            let timelines = [(); 2].map(|()| kind.timeline(&pool, &lab.stream()));
            let mut value = Tracked::new((), &timelines[0]);
            for timeline in timelines.iter().cycle().take(1500) {
                value.read(timeline).unwrap();
                value.write(timeline).unwrap();
                timeline.stream().synchronize().unwrap();
                assert!(pool.stats().leased <= 2 * 256);
            }
        }
    });
}

#[test]
fn a_value_that_is_only_read_forgets_streams_that_are_over() {
    let lab = Lab::new();
    let (pool, other_pool) = (lab.pool(), lab.pool());
    for second_pool in [None, Some(&pool), Some(&other_pool)] {
        let weights = [(); 2].map(|()| Tracked::new(lab.buffer(), &lab.timeline(&pool)));
        let (stuck, _gate) = lab.shut_stream();
        weights[0].read(&Kind::Lazy.timeline(&pool, &stuck)).unwrap().use_on(&stuck);
        drop(stuck);
        let request = |_| {
            let first = lab.timeline(&pool);
            let second = second_pool.map(|pool| Kind::Lazy.timeline(pool, first.stream()));
            for timeline in second.iter().chain([&first]) {
                weights.iter().for_each(|weight| _ = weight.read(timeline).unwrap());
            }
            first.stream().synchronize().unwrap();
            Arc::downgrade(first.stream())
        };
        let streams = Vec::from_iter((0..200).map(request));
        assert!(streams.iter().filter(|stream| stream.strong_count() > 0).count() <= 8);
        // The lab checks that the stuck reader was not forgotten.
        drop(weights);
    }
}

#[test]
fn a_stream_that_its_user_still_holds_is_never_asked_about() {
    let lab = Lab::new();
    let pool = lab.pool();
    let weights = Tracked::new((), &lab.timeline(&pool));
    let streams = [(); 40].map(|()| lab.stream());
    let read = |stream| _ = weights.read(&Kind::Lazy.timeline(&pool, stream)).unwrap();
    assert_eq!(lab.steps.calls_in(Step::IsIdle, || streams.iter().for_each(read)), 0);
}

#[test]
fn a_stream_ordered_value_is_kept_where_no_wait_can_be_queued() {
    in_own_process(|| {
        for is_unused in [false, true] {
            let (lab, witness) = (Lab::new(), Witness::default());
            let timeline = lab.timeline(&lab.pool());
            let mut value = Tracked::stream_ordered(witness.value(), &timeline);
            if is_unused {
                value.host().unwrap();
            }
            lab.steps.is_capturing.store(true, Relaxed);
            drop(value);
            lab.steps.is_capturing.store(false, Relaxed);
            assert_eq!(witness.alive(), 1);

            let gate = shut(timeline.stream());
            drop_in_callback(Tracked::stream_ordered(witness.value(), &timeline));
            timeline.poll().unwrap();
            assert_eq!(witness.alive(), if is_unused { 1 } else { 2 });
            drain(timeline.stream(), gate);
            timeline.poll().unwrap();
            assert_eq!(witness.alive(), 0);
        }
    });
}

#[test]
fn nothing_is_freed_during_its_streams_capture() {
    in_own_process(|| {
        let (lab, witness) = (Lab::new(), Witness::default());
        let pool = lab.pool();
        let [own, other] = [(); 2].map(|()| lab.timeline(&pool));
        let [mut recorded, mut read] =
            [(); 2].map(|()| Tracked::stream_ordered(witness.value(), &own));
        read.read(&other).unwrap();
        recorded.record().and(read.record()).unwrap();
        let gate = shut(own.stream());
        own.keep_until_done(witness.value()).unwrap();
        let marks = [&own, &other].map(|timeline| timeline.mark().unwrap());
        gate.open();
        marks.iter().for_each(|mark| mark.synchronize().unwrap());

        lab.steps.is_capturing.store(true, Relaxed);
        drop((recorded, read, Tracked::new((), &own)));
        assert_eq!(witness.alive(), 3);
        lab.steps.is_capturing.store(false, Relaxed);
        other.poll().and(own.poll()).unwrap();
        assert_eq!(witness.alive(), 0);
    });
}
