//! Timers on the test driver's clock, which tests move to make long intervals at once.

use std::time::{Duration, Instant};

use gpu_event_pool::Timer;
use gpu_event_pool::level_zero::LevelZeroStream;

use crate::prelude::*;

const TICK: Duration = Duration::from_nanos(50);
const TICKS_PER_SECOND: u64 = 20_000_000;
/// About 215 seconds.
const WRAP: u64 = 1 << 32;

/// Asserts that `timer` measures a jump of the clock, give or take the time that really passes.
#[track_caller]
fn assert_times_jump<const C: bool>(
    rig: &LevelZeroRig<C>,
    timer: &mut Timer<LevelZero>,
    [first, second]: [&LevelZeroStream; 2],
    from_tick: u64,
    seconds: u64,
) {
    let began = Instant::now();
    rig.controls().set_clock(from_tick);
    timer.start(first).unwrap();
    rig.synchronize(first);
    let gate = occupy(second);
    timer.stop(second).unwrap();
    assert_eq!(timer.try_elapsed().unwrap(), None);
    rig.controls().set_clock(from_tick + seconds * TICKS_PER_SECOND);
    gate.open();
    let elapsed = timer.elapsed().unwrap();
    assert!(elapsed.abs_diff(Duration::from_secs(seconds)) <= began.elapsed(), "{elapsed:?}");
    assert_eq!(elapsed.as_nanos() % TICK.as_nanos(), 0);
}

fn an_interval_may_span_the_wrap_at_the_valid_bits<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([first, second], mut timer) = (rig.streams(), rig.timing_pool().timer().unwrap());
    for last in [&first, &second] {
        assert_times_jump(rig, &mut timer, [&first, last], WRAP - 40 * TICKS_PER_SECOND, 80);
    }
}

fn one_list_can_time_more_than_half_the_clocks_range<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, mut timer) = (rig.stream(), rig.timing_pool().timer().unwrap());
    assert_times_jump(rig, &mut timer, [&stream, &stream], 0, 150);
}

fn a_kernels_own_signal_is_stamped_with_its_end<const C: bool>(rig: &LevelZeroRig<C>) {
    let (stream, pool) = (rig.stream(), rig.timing_pool());
    let (start, mut end) = (pool.record(&stream).unwrap(), pool.acquire().unwrap());
    launch(&stream, Some(&mut end), &[], || std::thread::sleep(GLANCE)).unwrap();
    assert!(end.elapsed_since(&start).unwrap() >= GLANCE - TICK);
}

with_events!(both: [
    an_interval_may_span_the_wrap_at_the_valid_bits,
    one_list_can_time_more_than_half_the_clocks_range,
    a_kernels_own_signal_is_stamped_with_its_end,
]);
