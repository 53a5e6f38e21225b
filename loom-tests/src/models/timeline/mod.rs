//! A timeline's count of passed marks. `lazy` has the marks that share events.

mod driver;
mod lazy;

use std::sync::Arc;

use crate::backend::ReuseRule::{ExplicitReset, Immediate};
use crate::rig::{Data, Stream, explore, pool, race};

#[test]
fn a_mark_proved_by_a_later_one_shows_the_finished_work() {
    let seen = explore(3, || {
        let (stream, output) = (Arc::new(Stream::new()), Data::new());
        let timeline = pool(Immediate, 2).timeline(Arc::clone(&stream)).unwrap();
        let (earlier, later) = (timeline.mark().unwrap(), timeline.mark().unwrap());
        let finish_and_ask = || {
            output.increment();
            stream.finish_all();
            assert!(later.is_complete().unwrap());
        };
        race(finish_and_ask, || earlier.is_complete().unwrap().then(|| output.read())).1
    });
    assert_eq!(seen, [None, Some(1)]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn marks_from_two_threads_stand_only_for_earlier_work() {
    explore(2, || {
        let stream = Arc::new(Stream::new());
        let timeline = pool(ExplicitReset, 3).timeline(Arc::clone(&stream)).unwrap();
        let marks = race(|| timeline.mark().unwrap(), || timeline.mark().unwrap());
        let later = timeline.mark().unwrap();
        stream.finish(2);
        assert!(marks.0.is_complete().unwrap() && marks.1.is_complete().unwrap());
        assert!(!later.is_complete().unwrap());
        stream.finish_all();
    });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn passed_never_falls_when_two_threads_retire_marks() {
    explore(3, || {
        let (pool, stream) = (pool(ExplicitReset, 2), Arc::new(Stream::new()));
        let timeline = pool.timeline(Arc::clone(&stream)).unwrap();
        let (earlier, later) = (timeline.mark().unwrap(), timeline.mark().unwrap());
        stream.finish_all();
        let answers = race(|| earlier.is_complete().unwrap(), || later.is_complete().unwrap());
        assert_eq!(answers, (true, true));
        assert_eq!((later.follower.progress().passed(), pool.stats().leased), (2, 0));
    });
}

/// Writes, when dropped, to the memory that the device works on.
struct Buffer(Arc<Data>);

impl Drop for Buffer {
    fn drop(&mut self) {
        self.0.increment();
    }
}

#[test]
fn a_kept_value_is_dropped_only_after_its_work() {
    explore(1, || {
        let (stream, memory) = (Arc::new(Stream::new()), Arc::new(Data::new()));
        let timeline = pool(Immediate, 2).timeline(Arc::clone(&stream)).unwrap();
        timeline.keep_until_done(Buffer(Arc::clone(&memory))).unwrap();
        let mark = timeline.mark().unwrap();
        let finish_and_ask = || {
            memory.increment();
            stream.finish_all();
            mark.synchronize().unwrap();
        };
        race(finish_and_ask, || drop(timeline));
        assert_eq!(memory.read(), 2);
    });
}
