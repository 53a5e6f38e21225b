//! `Tracked` against streams that run in any order which their waits allow.

use std::sync::{Arc, Mutex};

use super::{PLENTY, any_timeline};
use crate::completion::{Reactor, Timeline, Tracked};
use crate::rig::{
    Buffer, Device, Work, below, bytes_alive, explore, in_threads, one_in, one_of, race,
};

/// Every use so far. The device fails the model if one runs before another that it conflicts with.
#[derive(Default)]
struct History {
    writes: Vec<Work>,
    /// Shuttle does not see this lock.
    reads: Mutex<Vec<Work>>,
}

impl History {
    fn read(&self, value: &Tracked<Buffer, Device>, timeline: &Timeline<Device>) {
        value.read(timeline).unwrap();
        let read = timeline.stream().launch_after(self.writes.clone());
        self.reads.lock().unwrap().push(read);
        value.read(timeline).unwrap().use_on(timeline.stream());
    }

    fn write(&mut self, value: &mut Tracked<Buffer, Device>, timeline: &Timeline<Device>) {
        value.write(timeline).unwrap();
        let earlier = [&self.writes[..], self.reads.get_mut().unwrap()].concat();
        self.writes.push(timeline.stream().launch_after(earlier));
        value.write(timeline).unwrap().use_on(timeline.stream());
    }
}

#[test]
fn conflicting_uses_run_in_order() {
    explore(75, || {
        let pool = Device::new().pool(one_of(&[1, PLENTY]));
        let timelines = [(); 3].map(|()| any_timeline(&pool));
        let any = || &timelines[below(3)];
        let (mut value, mut history) = (Tracked::new(Buffer::new(1), any()), History::default());
        for _ in 0..5 {
            match below(5) {
                0 => value.host().unwrap().assert_unused(),
                1 | 2 => history.write(&mut value, any()),
                _ => in_threads(2, |_| history.read(&value, any())),
            }
        }
        race(|| value.host().unwrap().assert_unused(), || any().poll().unwrap());
    });
}

#[test]
fn readers_do_not_wait_for_each_other() {
    explore(75, || {
        let pool = Device::new().pool(PLENTY);
        let [writer, stuck, free] = [(); 3].map(|()| any_timeline(&pool));
        let (mut value, mut history) = (Tracked::new(Buffer::new(1), &writer), History::default());
        history.write(&mut value, &writer);
        let gate = stuck.stream().shut();
        race(|| history.read(&value, &stuck), || history.read(&value, &free));
        free.mark().unwrap().synchronize().unwrap();
        drop((value, free, writer));
        assert_eq!(bytes_alive(), 1);
        gate.finish();
    });
}

#[test]
fn the_value_outlasts_its_uses_whoever_is_dropped_first() {
    explore(125, || {
        let pool = Device::new().pool(one_of(&[1, PLENTY]));
        let timelines = [(); 2].map(|()| any_timeline(&pool));
        let mut value = Tracked::new(Buffer::new(1), &timelines[0]);
        let mut history = History::default();
        history.write(&mut value, &timelines[0]);
        timelines[below(3)..].iter().for_each(|timeline| history.read(&value, timeline));
        race(|| drop(value), || drop((timelines, pool)));
    });
}

#[test]
fn requests_that_end_in_callbacks_share_one_streams_progress() {
    explore(75, || {
        let device = Device::new();
        let (pool, stream) = (device.pool(one_of(&[1, PLENTY])), device.stream());
        let reactor = Reactor::new().unwrap();
        in_threads(2, |_| {
            for _ in 0..2 {
                let timeline = pool.lazy_timeline(Arc::clone(&stream)).unwrap();
                let (mut value, done) = (Tracked::new(Buffer::new(1), &timeline), timeline.mark());
                value.write(&timeline).unwrap().use_on(&stream);
                if one_in(2) {
                    value.record().unwrap();
                }
                reactor.on_complete(done.unwrap(), |_| drop((timeline, value))).unwrap();
            }
        });
    });
}
