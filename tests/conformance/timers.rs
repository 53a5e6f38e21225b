//! The time between two events.

use std::time::Duration;

use crate::prelude::*;

fn untimed_events_give_timing_disabled(rig: &impl Rig) {
    let (stream, untimed_pool, timing_pool) = (rig.stream(), rig.pool(), rig.timing_pool());
    assert_error!(untimed_pool.timer(), TimingDisabled);
    let untimed = untimed_pool.record(&stream).unwrap();
    let timed = timing_pool.record(&stream).unwrap();
    for (end, start) in [(&untimed, &untimed), (&timed, &untimed), (&untimed, &timed)] {
        assert_error!(end.elapsed_since(start), TimingDisabled);
        assert_error!(end.try_elapsed_since(start), TimingDisabled);
    }
}

fn a_timer_is_not_recorded_until_started_and_stopped(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.timing_pool());
    let mut timer = pool.timer().unwrap();
    assert_error!(timer.stop(&stream), NotRecorded);
    assert_error!(timer.try_elapsed(), NotRecorded);
    assert_error!(timer.elapsed(), NotRecorded);
    timer.start(&stream).unwrap();
    assert_error!(timer.try_elapsed(), NotRecorded);
    assert_error!(timer.elapsed(), NotRecorded);
}

fn an_unrecorded_event_at_either_end_gives_not_recorded(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.timing_pool());
    let _gate = rig.shut(&stream);
    let (pending, unrecorded) = (pool.record(&stream).unwrap(), pool.acquire().unwrap());
    assert_error!(pending.elapsed_since(&unrecorded), NotRecorded);
    assert_error!(unrecorded.elapsed_since(&pending), NotRecorded);
}

fn a_pending_timer_gives_none_and_elapsed_waits(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.timing_pool());
    let mut timer = pool.timer().unwrap();
    timer.start(&stream).unwrap();
    let gate = rig.shut(&stream);
    timer.stop(&stream).unwrap();
    assert_eq!(timer.try_elapsed().unwrap(), None);
    let elapsed = blocks_until_open(gate, || timer.elapsed().unwrap());
    assert_eq!(timer.try_elapsed().unwrap(), Some(elapsed));
}

fn a_timer_takes_both_events_or_neither(rig: &impl Rig) {
    let pool = rig.builder().timing(true).max_events(3).build().unwrap();
    let timer = pool.timer().unwrap();
    assert_error!(pool.timer(), Exhausted);
    assert_eq!(idle_leased_parked(&pool), [1, 2, 0]);
    drop(timer);
    assert_eq!(idle_leased_parked(&pool), [3, 0, 0]);
}

fn time_50_ms_recycle_and_time_1_ms(rig: &impl Rig) {
    let stream = rig.stream();
    let pool = rig.builder().timing(true).max_events(2).build().unwrap();
    for length in [50, 1].map(Duration::from_millis) {
        let mut timer = pool.timer().unwrap();
        assert_error!(timer.try_elapsed(), NotRecorded);
        rig.assert_times(&mut timer, &stream, length);
    }
}

fn a_restart_forgets_the_last_interval(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.timing_pool());
    let mut timer = pool.timer().unwrap();
    rig.assert_times(&mut timer, &stream, GLANCE);
    timer.start(&stream).unwrap();
    assert_error!(timer.try_elapsed(), NotRecorded);
    rig.assert_times(&mut timer, &stream, Duration::from_millis(1));
}

fn a_restart_in_flight_times_only_the_new_interval(rig: &impl Rig) {
    let ([blocked, stream], pool) = (rig.streams(), rig.timing_pool());
    let mut timer = pool.timer().unwrap();
    let _gate = rig.shut(&blocked);
    timer.start(&blocked).unwrap();
    timer.stop(&blocked).unwrap();
    rig.assert_times(&mut timer, &stream, Duration::from_millis(1));
}

fn events_of_two_pools_and_streams_time_one_way_round(rig: &impl Rig) {
    let [first, second] = rig.streams();
    let (start_pool, end_pool) = (rig.timing_pool(), rig.timing_pool());
    let (mut start, mut end) = (start_pool.acquire().unwrap(), end_pool.acquire().unwrap());
    let record_start = || start.record(&first).and_then(|()| start.synchronize()).unwrap();
    let bounds = rig.hold_between(&second, GLANCE, record_start, |()| end.record(&second).unwrap());
    let elapsed = end.elapsed_since(&start).unwrap();
    assert!(bounds.contains(&elapsed), "{elapsed:?} is outside {bounds:?}");
    assert_error!(start.elapsed_since(&end), Reversed);
}

fn reversed_neighbours_on_one_stream_give_an_error(rig: &impl Rig) {
    let (stream, pool) = (rig.stream(), rig.timing_pool());
    let (start, end) = (pool.record(&stream).unwrap(), pool.record(&stream).unwrap());
    end.elapsed_since(&start).unwrap();
    assert_error!(start.elapsed_since(&end), Reversed);
    assert_eq!(end.elapsed_since(&end).unwrap(), Duration::ZERO);
}

fn a_timer_is_a_fence_for_both_of_its_ends(rig: &impl Rig) {
    use gpu_event_pool::Fence;
    let ([slow, quick], pool) = (rig.streams(), rig.timing_pool());
    let mut timer = pool.timer().unwrap();
    assert_error!(timer.is_complete(), NotRecorded);
    for ends in [[&slow, &quick], [&quick, &slow]] {
        let gate = rig.shut(&slow);
        timer.start(ends[0]).and_then(|()| timer.stop(ends[1])).unwrap();
        assert!(!timer.is_complete().unwrap() && !timer.wait_timeout(GLANCE).unwrap());
        blocks_until_open(gate, || timer.synchronize().unwrap());
        assert!(timer.is_complete().unwrap());
    }
    assert!(timer.try_elapsed().unwrap().is_some());
}

on_every_backend!(
    a_timer_is_a_fence_for_both_of_its_ends,
    untimed_events_give_timing_disabled,
    a_timer_is_not_recorded_until_started_and_stopped,
    an_unrecorded_event_at_either_end_gives_not_recorded,
    a_pending_timer_gives_none_and_elapsed_waits,
    a_timer_takes_both_events_or_neither,
    time_50_ms_recycle_and_time_1_ms,
    a_restart_forgets_the_last_interval,
    a_restart_in_flight_times_only_the_new_interval,
    events_of_two_pools_and_streams_time_one_way_round,
    reversed_neighbours_on_one_stream_give_an_error,
);
