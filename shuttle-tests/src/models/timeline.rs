//! Runs of marks that are too long for loom, and so reach every choice of batch.

use std::time::Duration;

use super::{PLENTY, any_timeline};
use crate::completion::Mark;
use crate::rig::{
    Buffer, Device, Work, below, bytes_alive, explore, in_threads, one_in, one_of, race, spin_until,
};
use crate::sync::clock::advance;

fn finish(mark: &Mark<Device>, work: &Work) {
    match below(3) {
        0 => mark.synchronize().unwrap(),
        1 => spin_until(|| mark.is_complete().unwrap()),
        _ => spin_until(|| mark.wait_timeout(Duration::ZERO).unwrap()),
    }
    assert!(work.is_finished());
}

#[test]
fn lazy_marks_from_many_threads_are_never_early_and_all_resolve() {
    explore(75, || {
        let device = Device::new();
        let pool = device.pool(one_of(&[1, 2, PLENTY]));
        let timeline = pool.lazy_timeline(device.stream()).unwrap();
        let launch_time = Duration::from_micros(one_of(&[0, 200, 2000]));
        in_threads(3, |_| {
            let mut marks = Vec::new();
            for _ in 0..10 {
                advance(launch_time);
                let work = timeline.stream().launch();
                marks.push((timeline.mark().unwrap(), work));
                let (mark, work) = &marks[below(marks.len())];
                match below(10) {
                    0 => finish(mark, work),
                    1 => timeline.poll().unwrap(),
                    2 => assert!(!timeline.is_idle().unwrap() || work.is_finished()),
                    _ => assert!(!mark.is_complete().unwrap() || work.is_finished()),
                }
            }
            marks.iter().for_each(|(mark, work)| finish(mark, work));
        });
    });
}

#[test]
fn a_flushed_mark_never_waits_for_later_work() {
    explore(125, || {
        let device = Device::new();
        let timeline = device.pool(PLENTY).lazy_timeline(device.stream()).unwrap();
        let flush_and_shut = || {
            let (work, mark) = (timeline.stream().launch(), timeline.mark().unwrap());
            timeline.flush().unwrap();
            let gate = timeline.stream().shut();
            finish(&mark, &work);
            gate.finish();
        };
        let mark_and_flush = |_| drop((timeline.mark().unwrap(), timeline.flush().unwrap()));
        race(flush_and_shut, || in_threads(2, mark_and_flush));
    });
}

#[test]
fn a_poll_between_marks_resolves_with_no_event_to_be_had() {
    explore(12, || {
        let device = Device::new();
        let pool = device.pool(1);
        let (timeline, _only) = (pool.lazy_timeline(device.stream()).unwrap(), pool.acquire());
        in_threads(2, |_| {
            let (work, first) = (timeline.stream().launch(), timeline.mark().unwrap());
            spin_until(|| timeline.mark().and_then(|_| first.is_complete()).unwrap());
            assert!(work.is_finished());
        });
    });
}

#[test]
fn kept_values_go_after_their_work_even_at_the_cap() {
    explore(75, || {
        let pool = Device::new().pool(one_of(&[1, PLENTY]));
        let timeline = any_timeline(&pool);
        in_threads(2, |_| {
            for _ in 0..3 {
                let buffer = Buffer::new(1);
                buffer.use_on(timeline.stream());
                timeline.keep_until_done(buffer).unwrap();
                if one_in(2) {
                    timeline.poll().unwrap();
                }
            }
        });
        if one_in(2) {
            spin_until(|| timeline.is_idle().unwrap());
            assert_eq!(bytes_alive(), 0);
        }
        drop(timeline);
        assert_eq!(bytes_alive(), 0);
        pool.close().unwrap();
    });
}
