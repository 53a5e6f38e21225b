//! How often a lazy timeline records, and what it does when it cannot.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::{Error, Mark, Reactor, Timeline, Tracked};

use crate::lab::*;

fn lazy(lab: &Lab) -> Timeline<Audited> {
    Kind::Lazy.timeline(&lab.pool(), &lab.stream())
}

/// A pause can make any one mark record, so this tries until one has not.
fn unrecorded_mark(lab: &Lab, timeline: &Timeline<Audited>) -> Mark<Audited> {
    loop {
        let (records, mark) = (lab.steps.calls(Step::Record), timeline.mark().unwrap());
        if lab.steps.calls(Step::Record) == records {
            return mark;
        }
    }
}

/// Calls `issue` on a lazy timeline whose stream is shut. A pause can make that call record, so this
/// tries new streams until it has not.
fn without_a_record<T>(
    lab: &Lab,
    pool: &Pool,
    issue: impl Fn(&Timeline<Audited>) -> T,
) -> (Timeline<Audited>, Gate, T) {
    loop {
        let (stream, gate) = lab.shut_stream();
        let timeline = Kind::Lazy.timeline(pool, &stream);
        let (records, issued) = (lab.steps.calls(Step::Record), issue(&timeline));
        if lab.steps.calls(Step::Record) == records {
            return (timeline, gate, issued);
        }
        drain(&stream, gate);
    }
}

/// Makes the device keep up, however the threads are scheduled.
fn finish_before_each_query(lab: &Lab, timeline: &Timeline<Audited>) {
    let stream = Arc::downgrade(timeline.stream());
    let finish = move |_| stream.upgrade().map_or(Ok(()), |stream| stream.synchronize());
    lab.steps.intercept(Step::Query, finish);
}

#[test]
fn a_quick_polling_loop_records_and_asks_seldom() {
    const MARKS: usize = 20_000;
    let lab = Lab::with_rule(ReuseRule::Immediate);
    let (timeline, mut marks) = (lazy(&lab), VecDeque::new());
    finish_before_each_query(&lab, &timeline);
    for _ in 0..MARKS {
        marks.push_back(timeline.mark().unwrap());
        while marks.front().is_some_and(|mark| mark.is_complete().unwrap()) {
            marks.pop_front();
        }
        assert!(marks.len() <= 48);
    }
    // It is one in 32 on a quiet machine. Each pause of a busy one adds a record.
    let calls = [Step::Record, Step::Query].map(|step| lab.steps.calls(step));
    assert!(calls.iter().all(|&calls| calls < MARKS / 4), "{calls:?}");
}

#[test]
fn every_mark_is_recorded_while_the_device_is_behind_and_no_longer() {
    let lab = Lab::with_rule(ReuseRule::Immediate);
    let timeline = lazy(&lab);
    let records = |marks| {
        lab.steps.calls_in(Step::Record, || (0..marks).for_each(|_| _ = timeline.mark().unwrap()))
    };
    let gate = shut(timeline.stream());
    records(100);
    assert_eq!(records(200), 200);
    gate.open();
    finish_before_each_query(&lab, &timeline);
    assert!(records(4000) < 1000);
}

#[test]
fn a_caller_who_keeps_finding_old_work_pending_gets_an_event_for_each_mark() {
    for polls in [true, false] {
        let lab = Lab::with_rule(ReuseRule::Immediate);
        let (timeline, mut window) = (lazy(&lab), VecDeque::new());
        let mut launch_and_retire = |_| {
            window.push_back((shut(timeline.stream()), timeline.mark().unwrap()));
            if window.len() == 64 {
                let (gate, mark) = window.pop_front().unwrap();
                let limit = Duration::from_micros(200);
                assert!(
                    !if polls { mark.is_complete() } else { mark.wait_timeout(limit) }.unwrap()
                );
                gate.open();
            }
        };
        (0..128).for_each(&mut launch_and_retire);
        assert_eq!(lab.steps.calls_in(Step::Record, || (0..200).for_each(launch_and_retire)), 200);
    }
}

#[test]
fn every_mark_is_recorded_and_asked_about_while_launches_are_slow() {
    let lab = Lab::new();
    let timeline = lazy(&lab);
    // It takes a few marks to notice a change of pace, and more after a long run of quick ones.
    for (quick_marks, unnoticed) in [(1, 2), (100, 8)] {
        (0..quick_marks).for_each(|_| _ = timeline.mark().unwrap());
        for launch in 0..16 {
            thread::sleep(Duration::from_millis(2));
            let mark = timeline.mark().unwrap();
            timeline.stream().synchronize().unwrap();
            assert!(mark.is_complete().unwrap() || launch < unnoticed);
        }
    }
}

#[test]
fn waiting_one_launch_behind_does_not_wait_for_the_newest() {
    let lab = Lab::new();
    let timeline = lazy(&lab);
    // The first such wait has to. Each one for pending work teaches the timeline the caller's window.
    let mut previous_gate = shut(timeline.stream());
    let [first, _] = [(); 2].map(|()| timeline.mark().unwrap());
    assert!(!first.wait_timeout(Duration::ZERO).unwrap());
    let mut previous = timeline.mark().unwrap();
    for _ in 0..1000 {
        let (gate, next) = (shut(timeline.stream()), timeline.mark().unwrap());
        assert!(!previous.wait_timeout(Duration::ZERO).unwrap());
        std::mem::replace(&mut previous_gate, gate).open();
        assert!(previous.wait_timeout(PATIENCE).unwrap());
        previous = next;
    }
}

#[test]
fn a_failed_record_completes_nothing_and_is_tried_again() {
    let lab = Lab::new();
    let (timeline, other, reactor) = (lazy(&lab), lab.stream(), Reactor::new().unwrap());
    let gate = shut(timeline.stream());
    lab.steps.fail_always(Step::Record);
    // A mark that tries to record fails, so the one that succeeds has no event.
    let mark = std::iter::repeat_with(|| timeline.mark()).find_map(Result::ok).unwrap();
    assert_driver_error(timeline.flush(), INJECTED);
    assert_driver_error(mark.synchronize(), INJECTED);
    assert_driver_error(mark.wait_timeout(PATIENCE), INJECTED);
    assert_driver_error(mark.enqueue_wait(&other), INJECTED);
    assert_driver_error(mark.is_complete().and_then(|_| mark.is_complete()), INJECTED);
    assert_driver_error(block_on(reactor.wait(mark.clone())), INJECTED);
    lab.steps.restore(Step::Record);
    assert!(!mark.wait_timeout(GLANCE).unwrap());
    gate.open();
    mark.synchronize().unwrap();
}

#[test]
fn an_unrecorded_mark_gives_captured_until_the_capture_ends() {
    let lab = Lab::new();
    let (timeline, reactor) = (lazy(&lab), Reactor::new().unwrap());
    let flushed = timeline.mark().unwrap();
    timeline.flush().unwrap();
    let mark = unrecorded_mark(&lab, &timeline);
    lab.steps.is_capturing.store(true, Relaxed);
    let records = lab.steps.calls_in(Step::Record, || {
        assert_error!(mark.is_complete(), Captured);
        assert_error!(mark.synchronize(), Captured);
        assert_error!(block_on(reactor.wait(mark.clone())), Captured);
        assert_error!(timeline.mark(), Captured);
        assert_error!(timeline.flush(), Captured);
        flushed.synchronize().unwrap();
        drop(timeline);
    });
    assert_eq!(records, 0);
    lab.steps.is_capturing.store(false, Relaxed);
    mark.synchronize().unwrap();
}

#[test]
fn a_drop_during_a_capture_frees_earlier_values_after_it() {
    in_own_process(|| {
        let lab = Lab::new();
        let (timeline, gate, ()) = without_a_record(&lab, &lab.pool(), |timeline| {
            timeline.keep_until_done(lab.buffer_used_on(timeline.stream())).unwrap()
        });
        lab.steps.is_capturing.store(true, Relaxed);
        assert_eq!(lab.steps.calls_in(Step::Record, || drop(timeline)), 0);
        assert_eq!(lab.ledger.buffers.get(), 1);
        lab.steps.is_capturing.store(false, Relaxed);
        gate.open();
        eventually(|| lab.ledger.buffers.get() == 0);
    });
}

#[test]
fn a_fault_ends_every_wait_on_an_unrecorded_mark() {
    type Wait = fn(&Mark<Audited>) -> Result<(), Error>;
    let waits: [Wait; 4] = [
        |mark| mark.synchronize(),
        |mark| mark.wait_timeout(PATIENCE).map(drop),
        |mark| {
            eventually(|| !matches!(mark.is_complete(), Ok(false)));
            mark.is_complete().map(drop)
        },
        |mark| block_on(Reactor::new()?.wait(mark.clone())),
    ];
    for wait in waits {
        let lab = Lab::new();
        let (timeline, gate, mark) = without_a_record(&lab, &lab.pool(), |timeline| {
            timeline.stream().launch(|| panic_quietly()).unwrap();
            timeline.mark().unwrap()
        });
        drain(timeline.stream(), gate);
        assert_driver_error(wait(&mark), FAULT);
        assert_driver_error(timeline.is_idle(), FAULT);
    }
}

#[test]
fn the_crates_own_threads_never_record() {
    in_own_process(|| {
        let lab = Lab::new();
        let (timeline, reactor, recorders) =
            (lazy(&lab), Reactor::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let noted = Arc::clone(&recorders);
        lab.steps.intercept(Step::Record, move |_| {
            noted.lock().unwrap().push(thread::current().id());
            Ok(())
        });
        for _ in 0..50 {
            block_on(reactor.wait(unrecorded_mark(&lab, &timeline))).unwrap();
            let recycler = lab.recycler(1);
            let (mut buffer, tracked) = (recycler.take().unwrap(), Tracked::new((), &timeline));
            buffer.used_on(&timeline);
            reactor.on_complete(timeline.mark().unwrap(), |_| drop((buffer, tracked))).unwrap();
            drop(block_on(recycler.take_async(&reactor)).unwrap());
            recycler.take().unwrap().release_after(unrecorded_mark(&lab, &timeline));
            let value = block_on(recycler.take_async(&reactor)).unwrap();
            drop(recycler);
            let mut last = value;
            last.used_on(&timeline);
            let orphan = lazy(&lab);
            reactor.on_complete(timeline.mark().unwrap(), |_| drop(last)).unwrap();
            orphan.keep_until_done(lab.buffer()).unwrap();
            reactor.on_complete(timeline.mark().unwrap(), |_| drop(orphan)).unwrap();
        }
        eventually(|| lab.ledger.buffers.get() == 0);
        assert!(
            recorders.lock().unwrap().iter().all(|recorder| *recorder == thread::current().id())
        );
    });
}
