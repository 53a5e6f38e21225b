//! What a timeline asks the driver, and that it lets no value go early when the driver fails.

use std::sync::{Arc, Mutex, RwLock, mpsc};
use std::thread;

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::host::Call;
use gpu_event_pool::{Mark, Timeline};

use crate::lab::*;

fn marks(timeline: &Timeline<Audited>, count: usize) -> Vec<Mark<Audited>> {
    (0..count).map(|_| timeline.mark().unwrap()).collect()
}

#[test]
fn one_poll_over_ten_thousand_marks_makes_at_most_twenty_queries() {
    const MARKS: usize = 10_000;
    for finished in [0, 1, 2, 127, 3333, 5000, 8192, MARKS - 1, MARKS] {
        let lab = Lab::new();
        let pool = lab.pool();
        let timeline = pool.timeline(lab.stream()).unwrap();
        let stream = timeline.stream();
        let start = shut(stream);
        marks(&timeline, finished);
        let reached = lab.pool().record(stream).unwrap();
        let _stop = shut(stream);
        marks(&timeline, MARKS - finished);
        start.open();
        reached.synchronize().unwrap();

        let before = lab.host.calls(Call::Query);
        timeline.poll().unwrap();
        let queries = lab.host.calls(Call::Query) - before;
        assert!(queries <= 20, "{queries} queries with {finished} marks finished");
        assert_eq!(census(&pool)[1..], [MARKS - finished, 0, 0]);
    }
}

#[test]
fn a_later_mark_proves_earlier_ones_with_no_call() {
    let lab = Lab::new();
    let timeline = lab.timeline(&lab.pool());
    let earlier = marks(&timeline, 100);
    timeline.mark().unwrap().synchronize().unwrap();
    for mark in earlier {
        assert!(mark.is_complete().unwrap());
        mark.synchronize().unwrap();
    }
    timeline.poll().unwrap();
    assert_eq!([Call::Query, Call::Synchronize].map(|call| lab.host.calls(call)), [0, 1]);
}

#[test]
fn waits_that_are_already_implied_are_skipped() {
    let lab = Lab::new();
    let (timeline, other) = (lab.timeline(&lab.pool()), lab.stream());
    let gate = shut(timeline.stream());
    let mark = timeline.mark().unwrap();
    let waits =
        |stream| lab.steps.calls_in(Step::EnqueueWait, || mark.enqueue_wait(stream).unwrap());
    assert_eq!([waits(timeline.stream()), waits(&other)], [0, 1]);
    gate.open();
    timeline.mark().unwrap().synchronize().unwrap();
    assert_eq!(waits(&other), 0);
}

#[test]
fn marking_a_stuck_stream_rarely_queries() {
    let lab = Lab::new();
    let timeline = lab.timeline(&lab.pool());
    let _gate = shut(timeline.stream());
    assert!(lab.steps.calls_in(Step::Query, || drop(marks(&timeline, 10_000))) <= 100);
}

#[test]
fn a_value_whose_mark_fails_is_kept_until_something_else_proves_it() {
    in_own_process(|| {
        let proofs: [fn(&Timeline<Audited>); 3] = [
            |timeline| timeline.poll().unwrap(),
            |timeline| assert!(timeline.is_idle().unwrap()),
            |timeline| {
                let mark = timeline.mark().unwrap();
                mark.synchronize().unwrap();
                let _busy = shut(timeline.stream());
                timeline.poll().unwrap();
            },
        ];
        for prove in proofs {
            let lab = Lab::new();
            let timeline = lab.timeline(&lab.pool());
            let stream = timeline.stream();
            let earlier = timeline.mark().unwrap();
            let gate = shut(stream);
            lab.host.fail_nth(Call::Record, 1);
            assert_driver_error(timeline.keep_until_done(lab.buffer_used_on(stream)), INJECTED);
            earlier.synchronize().unwrap();
            timeline.poll().unwrap();
            assert_eq!(lab.ledger.buffers.get(), 1);
            drain(stream, gate);
            prove(&timeline);
            assert_eq!(lab.ledger.buffers.get(), 0);
        }
    });
}

#[test]
fn dropping_waits_for_a_value_that_got_no_event() {
    let lab = Lab::new();
    let timeline = lab.timeline(&lab.pool());
    let gate = shut(timeline.stream());
    lab.steps.fail_always(Step::Record);
    assert_driver_error(timeline.keep_until_done(lab.buffer_used_on(timeline.stream())), INJECTED);
    let dropper = thread::spawn(move || drop(timeline));
    eventually(|| lab.steps.calls(Step::IsIdle) > 5);
    assert_eq!(lab.ledger.buffers.get(), 1);
    gate.open();
    dropper.join().unwrap();
    assert_eq!(lab.ledger.buffers.get(), 0);
}

#[test]
fn a_failed_query_frees_no_value() {
    in_own_process(|| {
        let lab = Lab::new();
        let timeline = lab.timeline(&lab.pool());
        let _gate = shut(timeline.stream());
        timeline.keep_until_done(lab.buffer_used_on(timeline.stream())).unwrap();
        lab.host.fail_nth(Call::Query, 1);
        assert_driver_error(timeline.poll(), INJECTED);
        lab.host.fail_nth(Call::Query, 1);
        assert_driver_error(timeline.is_idle(), INJECTED);
        assert_eq!(lab.ledger.buffers.get(), 1);
    });
}

#[test]
fn dropping_goes_on_waiting_after_one_failed_wait() {
    let lab = Lab::new();
    let timeline = lab.timeline(&lab.pool());
    let gate = shut(timeline.stream());
    timeline.keep_until_done(lab.buffer_used_on(timeline.stream())).unwrap();
    lab.host.fail_nth(Call::Synchronize, 1);
    let dropper = thread::spawn(move || drop(timeline));
    eventually(|| lab.host.calls(Call::Synchronize) == 2);
    gate.open();
    dropper.join().unwrap();
    assert!(lab.ledger.is_empty());
}

#[test]
fn dropping_leaks_a_value_if_the_driver_keeps_failing() {
    let lab = Lab::with_rule(ReuseRule::Immediate).allowing_leaks();
    let timeline = lab.timeline(&lab.pool());
    let _gate = shut(timeline.stream());
    timeline.keep_until_done(lab.buffer_used_on(timeline.stream())).unwrap();
    for step in [Step::Query, Step::Wait, Step::IsIdle] {
        lab.steps.fail_always(step);
    }
    drop(timeline);
    assert_eq!((lab.ledger.buffers.get(), lab.ledger.events.get()), (1, 0));
}

#[test]
fn dropping_after_a_fault_leaks_only_the_values_behind_it() {
    let lab = Lab::new().allowing_leaks();
    let timeline = lab.timeline(&lab.pool());
    let gate = shut(timeline.stream());
    timeline.keep_until_done(lab.buffer()).unwrap();
    timeline.stream().launch(|| panic_quietly()).unwrap();
    timeline.keep_until_done(lab.buffer()).unwrap();
    gate.open();
    drop(timeline);
    assert_eq!((lab.ledger.buffers.get(), lab.ledger.events.get()), (1, 0));
}

#[test]
fn a_mark_that_outlives_its_timeline_keeps_no_finished_event_from_the_pool() {
    let lab = Lab::new();
    let (pool, stream) = (lab.full_pool(8), lab.stream());
    let timeline = pool.timeline(stream.clone()).unwrap();
    let passed = timeline.mark().unwrap();
    passed.synchronize().unwrap();
    let gate = shut(&stream);
    let pending = marks(&timeline, 8).swap_remove(3);
    drop(timeline);
    assert!(!pending.is_complete().unwrap());
    drain(&stream, gate);
    pool.close().unwrap();
    assert!(passed.is_complete().unwrap() && pending.is_complete().unwrap());
}

#[test]
fn a_drop_marks_a_value_that_has_no_event_rather_than_wait_for_an_idle_stream() {
    let lab = Lab::new();
    let (stream, first_gate) = lab.shut_stream();
    let timeline = lab.pool().timeline(stream.clone()).unwrap();
    lab.steps.fail_nth(Step::Record, 1);
    assert_driver_error(timeline.keep_until_done(lab.buffer_used_on(&stream)), INJECTED);
    thread::scope(|scope| {
        let dropping = scope.spawn(|| drop(timeline));
        eventually(|| lab.host.calls(Call::Synchronize) > 0);
        let _never_idle = shut(&stream);
        first_gate.open();
        dropping.join().unwrap();
    });
}

#[test]
fn a_backlog_of_values_is_freed_within_128_calls_and_never_builds_up_again() {
    in_own_process(|| {
        for (kind, backlog) in
            Kind::BOTH.into_iter().flat_map(|kind| [(kind, 5000), (kind, 4993), (kind, 130)])
        {
            let (lab, old, new) = (Lab::new(), Witness::default(), Witness::default());
            let timeline = kind.timeline(&lab.pool(), &lab.stream());
            let gate = shut(timeline.stream());
            (0..backlog).for_each(|_| timeline.keep_until_done(old.value()).unwrap());
            drain(timeline.stream(), gate);
            for calls in 1..=1000 {
                timeline.keep_until_done(new.value()).unwrap();
                timeline.stream().synchronize().unwrap();
                assert!(
                    new.alive() <= 256 && (calls < 128 || old.alive() == 0),
                    "after {calls} calls"
                );
            }
        }
    });
}

#[test]
fn a_pending_mark_answers_is_idle_without_asking_the_stream() {
    let lab = Lab::new();
    let timeline = lab.timeline(&lab.pool());
    let _gate = shut(timeline.stream());
    timeline.mark().unwrap();
    assert_eq!(lab.steps.calls_in(Step::IsIdle, || assert!(!timeline.is_idle().unwrap())), 0);
}

#[test]
fn the_last_mark_of_a_dropped_timeline_releases_its_events() {
    let lab = Lab::with_rule(ReuseRule::Immediate);
    let (pool, (stream, _gate)) = (lab.pool(), lab.shut_stream());
    let mut marks = marks(&pool.timeline(stream).unwrap(), 1000);
    marks.truncate(1);
    assert!(!marks[0].is_complete().unwrap());
    drop(marks);
    assert_eq!(pool.stats().leased, 0);
}

#[test]
fn timelines_on_one_stream_share_their_events() {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        let (pool, stream) = (lab.pool(), lab.stream());
        let earlier = kind.timeline(&pool, &stream).mark().unwrap();
        kind.timeline(&pool, &stream).mark().unwrap().synchronize().unwrap();
        assert_eq!(lab.steps.calls_in(Step::Query, || assert!(earlier.is_complete().unwrap())), 0);
    }
}

#[test]
fn a_drop_waits_for_its_own_values_and_not_for_another_timelines() {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        let (pool, (stream, first_gate)) = (lab.pool(), lab.shut_stream());
        let [first, second] = [(); 2].map(|()| kind.timeline(&pool, &stream));
        first.keep_until_done(lab.buffer_used_on(&stream)).unwrap();
        first.flush().unwrap();
        let _second_gate = shut(&stream);
        second.keep_until_done(lab.buffer_used_on(&stream)).unwrap();
        blocks_until_open(first_gate, || drop(first));
        assert_eq!(lab.ledger.buffers.get(), 1);
    }
}

#[test]
fn a_lazy_mark_resolves_while_another_timeline_makes_all_the_new_marks() {
    let lab = Lab::new();
    let (pool, stream) = (lab.pool(), lab.stream());
    let [eager, lazy] = Kind::BOTH.map(|kind| kind.timeline(&pool, &stream));
    let mark = lazy.mark().unwrap();
    let poll = |_| {
        eager.mark().unwrap();
        stream.synchronize().unwrap();
        mark.is_complete().unwrap()
    };
    assert!((0..40).any(poll));
}

#[test]
fn a_poll_does_not_follow_another_threads_record_into_a_full_launch_queue() {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        let timeline = kind.timeline(&lab.pool(), &lab.stream());
        // Every call on the stream is stuck, as on CUDA.
        let queue = Arc::new(RwLock::new(()));
        for step in [Step::Record, Step::IsIdle] {
            let queue = Arc::clone(&queue);
            lab.steps.intercept(step, move |_| {
                drop(queue.read());
                Ok(())
            });
        }
        thread::scope(|scope| {
            let _full = queue.write().unwrap();
            scope.spawn(|| timeline.mark().and_then(|_| timeline.flush()).unwrap());
            eventually(|| lab.steps.calls(Step::Record) == 1);
            timeline.poll().unwrap();
        });
    }
}

#[test]
fn a_value_kept_while_a_capture_elsewhere_bars_the_stream_is_freed_later() {
    in_own_process(|| {
        for kind in Kind::BOTH {
            let lab = Lab::new();
            let timeline = kind.timeline(&lab.pool(), &lab.stream());
            // The crate's own error is the only way to get one of this variant.
            lab.steps.is_capturing.store(true, std::sync::atomic::Ordering::Relaxed);
            let captured = timeline.poll().unwrap_err();
            lab.steps.is_capturing.store(false, std::sync::atomic::Ordering::Relaxed);
            lab.steps.intercept(Step::StreamInfo, move |_| Err(captured.clone()));
            assert_error!(timeline.keep_until_done(lab.buffer()), Captured);
            lab.steps.restore(Step::StreamInfo);
            assert_eq!(lab.ledger.buffers.get(), 1);
            timeline.poll().unwrap();
            assert_eq!(lab.ledger.buffers.get(), 0);
        }
    });
}

#[test]
fn a_timeline_stays_bounded_while_other_calls_make_all_its_records() {
    in_own_process(|| {
        for kind in Kind::BOTH {
            let lab = Lab::new();
            let (pool, other) = (lab.pool(), lab.stream());
            let timeline = kind.timeline(&pool, &lab.stream());
            for _ in 0..1000 {
                drop(gpu_event_pool::Tracked::new(lab.buffer(), &timeline));
                timeline.mark().unwrap().enqueue_wait(&other).unwrap();
                other.synchronize().unwrap();
                assert!(lab.ledger.buffers.get() <= 256 && pool.stats().leased <= 256);
            }
        }
    });
}

#[test]
fn a_poll_stays_out_of_the_driver_until_the_last_stuck_record_has_left_it() {
    let lab = Lab::new();
    let (timeline, (free_slot, slots)) = (lab.timeline(&lab.pool()), mpsc::channel());
    let (_gate, slots) = (shut(timeline.stream()), Mutex::new(slots));
    lab.steps.intercept(Step::Record, move |_| {
        let _ = slots.lock().unwrap().recv();
        Ok(())
    });
    thread::scope(|scope| {
        let free_slot = free_slot;
        let markers = [1, 2].map(|records| {
            let marker = scope.spawn(|| timeline.mark().unwrap());
            eventually(|| lab.steps.calls(Step::Record) == records);
            marker
        });
        free_slot.send(()).unwrap();
        eventually(|| markers.iter().any(|marker| marker.is_finished()));
        timeline.poll().unwrap();
    });
}
