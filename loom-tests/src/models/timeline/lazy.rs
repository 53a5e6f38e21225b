//! Marks that share events. Each must cover the work before it, and after a flush no work after it.

use std::sync::Arc;
use std::time::Duration;

use super::Buffer;
use super::driver::{Driver, Stream, pool};
use crate::completion::{Mark, Timeline, Tracked};
use crate::rig::{Data, explore, race};
use crate::sync::clock::TICK;
use crate::{Error, EventPool};

const ALL: u64 = u64::MAX;

#[derive(Clone, Copy)]
enum Kind {
    Eager,
    /// Lazy, with launches so quick that no batch fills.
    Batched,
    /// Lazy, with launches so slow that each mark tries to record.
    Slow,
}

fn timeline(kind: Kind, pool: &EventPool<Driver>) -> (Timeline<Driver>, Arc<Stream>) {
    TICK.set(if let Kind::Slow = kind { Duration::from_secs(1) } else { Duration::ZERO });
    let stream = Stream::new();
    let timeline = match kind {
        Kind::Eager => pool.timeline(Arc::new(Arc::clone(&stream))),
        Kind::Batched | Kind::Slow => pool.lazy_timeline(Arc::new(Arc::clone(&stream))),
    };
    (timeline.unwrap(), stream)
}

/// Launches work, and gives its number and its mark.
fn launch(timeline: &Timeline<Driver>) -> (u64, Mark<Driver>) {
    (timeline.stream().launch(), timeline.mark().unwrap())
}

/// The first poll may be put off.
fn poll_twice(mark: &Mark<Driver>) -> bool {
    mark.is_complete().unwrap() || mark.is_complete().unwrap()
}

/// Finishes the work one at a time. No mark may complete before its own, and all must in the end.
fn assert_never_early(stream: &Stream, marks: &[(u64, Mark<Driver>)]) {
    for finished in 0..marks.len() as u64 {
        stream.finish(finished);
        for (work, mark) in marks {
            assert!(!poll_twice(mark) || *work <= finished, "complete before its work");
        }
    }
    stream.finish(ALL);
    assert!(marks.iter().all(|(_, mark)| poll_twice(mark)));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn marks_from_two_threads_cover_the_work_of_both() {
    for kind in [Kind::Eager, Kind::Batched, Kind::Slow] {
        explore(1, move || {
            let pool = pool(2);
            let (timeline, stream) = timeline(kind, &pool);
            let marks = race(|| launch(&timeline), || launch(&timeline));
            assert_never_early(&stream, &<[_; 2]>::from(marks));
        });
    }
}

/// Another timeline on the stream makes numbers with no event.
#[test]
fn an_eager_mark_covers_the_work_of_every_lower_number() {
    let records = explore(2, || {
        let pool = pool(2);
        let (timeline, stream) = timeline(Kind::Eager, &pool);
        let lazy = pool.lazy_timeline(Arc::clone(timeline.stream())).unwrap();
        let (first_work, _) = launch(&timeline);
        let unrecorded = || launch(&lazy);
        let (eager, racing) = race(|| timeline.mark().unwrap(), unrecorded);
        assert_never_early(&stream, &[(first_work, eager), racing]);
        stream.records()
    });
    assert_eq!(records, [2, 3]);
}

/// A lazy mark records without looking at the newest number again.
#[test]
fn a_lazy_marks_record_covers_the_work_of_every_lower_number() {
    explore(2, || {
        let pool = pool(2);
        let (timeline, stream) = timeline(Kind::Slow, &pool);
        let follower = &timeline.follower;
        let unrecorded = || (stream.launch(), Mark::at(follower, follower.progress().issue()));
        let (recording, racing) = race(|| launch(&timeline), unrecorded);
        assert_never_early(&stream, &[recording, racing]);
    });
}

#[test]
fn a_flush_covers_no_mark_whose_work_it_misses() {
    let records = explore(2, || {
        let pool = pool(2);
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let earlier = launch(&timeline);
        let (racing, ()) = race(|| launch(&timeline), || timeline.flush().unwrap());
        assert_never_early(&stream, &[earlier, racing]);
        stream.records()
    });
    assert_eq!(records, [1, 2]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_mark_waits_for_nothing_queued_after_a_flush() {
    let records = explore(1, || {
        let pool = pool(2);
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let (_, mark) = launch(&timeline);
        let flush = || timeline.flush().unwrap();
        race(flush, || (flush(), stream.shut()));
        stream.finish(ALL);
        assert!(mark.is_complete().unwrap());
        stream.records()
    });
    assert_eq!(records, [1, 2]);
}

/// Retiring an event writes `covered` again, so it must pass on the newer record too.
#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_flush_is_a_barrier_while_older_marks_pass() {
    explore(1, || {
        let pool = pool(3);
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let flush = || timeline.flush().unwrap();
        let (_, older) = launch(&timeline);
        flush();
        let (_, mark) = launch(&timeline);
        stream.finish(ALL);
        race(|| (flush(), poll_twice(&older)), || (flush(), stream.shut()));
        assert!(mark.is_complete().unwrap());
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn an_idle_check_passes_no_mark_whose_work_it_misses() {
    for kind in [Kind::Eager, Kind::Batched] {
        let was_idle = explore(3, move || {
            let pool = pool(1);
            let (timeline, stream) = timeline(kind, &pool);
            let (mark, was_idle) = race(|| launch(&timeline), || timeline.is_idle().unwrap());
            assert_never_early(&stream, &[mark]);
            was_idle
        });
        assert_eq!(was_idle, [false, true]);
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_failed_record_completes_nothing() {
    let failed = explore(1, || {
        let pool = pool(2);
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let (work, mark) = launch(&timeline);
        stream.fail_next_record();
        let (flushed, polled) = race(|| timeline.flush(), || mark.wait_timeout(Duration::ZERO));
        assert!(matches!(polled, Ok(false) | Err(Error::Driver { .. })));
        assert_never_early(&stream, &[(work, mark)]);
        (flushed.is_err(), polled.is_err())
    });
    assert_eq!(failed, [(false, true), (true, false)]);
}

#[test]
fn an_idle_stream_proves_a_mark_and_shows_its_work() {
    let seen = explore(1, || {
        let (pool, output) = (pool(1), Data::new());
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let (work, mark) = launch(&timeline);
        let finish_and_mark = || {
            output.increment();
            stream.finish(work);
            launch(&timeline)
        };
        let read_if_idle = || timeline.is_idle().unwrap().then(|| output.read());
        let (later, seen) = race(finish_and_mark, read_if_idle);
        assert!(seen.is_none() || mark.is_complete().unwrap());
        assert!(!poll_twice(&later.1));
        stream.finish(ALL);
        later.1.synchronize().unwrap();
        seen
    });
    assert_eq!(seen, [None, Some(1)]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn two_threads_that_spin_on_marks_do_not_put_each_other_off_for_ever() {
    explore(1, || {
        let pool = pool(2);
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let ((_, first), (_, second)) = (launch(&timeline), launch(&timeline));
        stream.finish(ALL);
        let resolves = |mark| (0..3).any(|_| Mark::<Driver>::is_complete(mark).unwrap());
        assert_eq!(race(|| resolves(&first), || resolves(&second)), (true, true));
    });
}

#[test]
fn a_mark_that_outlives_its_timeline_keeps_its_event_until_it_passes() {
    explore(2, || {
        let pool = pool(2);
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let (work, mark) = launch(&timeline);
        let (clone, ()) = race(move || mark.clone(), || drop(timeline));
        assert_eq!(pool.stats().leased, 1);
        stream.shut();
        let marks = [(work, clone)];
        assert_never_early(&stream, &marks);
        pool.close().unwrap();
    });
}

#[test]
fn a_passed_mark_keeps_no_pool_from_closing() {
    let records = explore(2, || {
        let pool = pool(1);
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let ((_, passed), _) = (launch(&timeline), stream.finish(1));
        assert!(timeline.is_idle().unwrap());
        let (_, mark) = launch(&timeline);
        race(|| drop(mark), || drop(timeline));
        stream.finish(ALL);
        // This mark keeps all that the timeline shared.
        assert!(passed.is_complete().unwrap());
        pool.close().unwrap();
        stream.records()
    });
    assert_eq!(records, [1]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_value_kept_during_a_poll_goes_after_its_work_and_by_the_next_poll() {
    explore(2, || {
        let (pool, memory) = (pool(2), [(); 2].map(|()| Arc::new(Data::new())));
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let keep = |memory| {
            let work = stream.launch();
            timeline.keep_until_done(Buffer(Arc::clone(memory))).unwrap();
            work
        };
        let first = keep(&memory[0]);
        timeline.flush().unwrap();
        stream.finish(first);
        race(|| keep(&memory[1]), || timeline.poll().unwrap());
        assert_eq!((memory[0].read(), memory[1].read()), (1, 0));
        stream.finish(ALL);
        timeline.poll().unwrap();
        assert_eq!(memory[1].read(), 1);
    });
}

#[test]
fn a_value_dropped_beside_its_timeline_is_freed_by_one_of_them() {
    explore(2, || {
        let (pool, memory) = (pool(2), Arc::new(Data::new()));
        let (timeline, stream) = timeline(Kind::Batched, &pool);
        let mut value = Tracked::new(Buffer(Arc::clone(&memory)), &timeline);
        stream.launch();
        value.record().unwrap();
        stream.finish(ALL);
        // Loom cannot see the order that the standard `Arc` gives its last drop, so that comes later.
        let _last = Arc::clone(&timeline.follower);
        race(|| drop(value), || drop(timeline));
        assert_eq!(memory.read(), 1);
    });
}
