//! The Level Zero tests of each scenario, sorted by whether its streams may share a hardware queue.

/// Defines `by_queues!(scenario, { if they may share }, { if they may not })`.
macro_rules! need_separate_queues {
    ($dollar:tt $($scenario:ident)+) => {
        macro_rules! by_queues {
            $(($scenario, $dollar shared:tt, { $dollar($dollar test:item)? }) => {
                $dollar($dollar test)?
            };)+
            ($dollar other:ident, { $dollar($dollar test:item)? }, $dollar separate:tt) => {
                $dollar($dollar test)?
            };
        }
    };
}

// A scenario belongs here if it waits for one stream while another, shut earlier, stays shut.
need_separate_queues! { $
    a_later_user_waits_for_the_recorded_use_and_no_later_work
    a_mark_retired_before_a_blocked_stream_reaches_its_wait_strands_nothing
    a_restart_in_flight_times_only_the_new_interval
    a_stuck_stream_delays_no_other
    a_stuck_stream_holds_back_only_its_own_events
    a_stuck_value_is_skipped
    a_teardown_on_the_reactors_thread_does_not_stall_it
    a_value_used_on_two_streams_waits_for_both
    an_event_dropped_before_a_blocked_stream_reaches_its_wait_survives_churn
    an_event_stays_parked_until_every_waiting_stream_has_passed
    an_idle_streams_pages_spare_a_wait_for_a_busy_ones
    dropping_an_event_whose_stream_is_blocked_completes_no_other_lease
    order_ignores_later_work_on_the_first_stream
    re_recording_an_event_whose_stream_is_blocked_ignores_the_late_signal
    re_recording_leaves_earlier_waits_their_old_meaning
    readers_on_different_streams_do_not_wait_for_each_other
    the_few_pages_that_have_no_event_cause_no_refusal
}

macro_rules! level_zero_tests {
    ($($scenario:ident)+) => {
        level_zero_tests!(@kind level_zero, separate_queues_level_zero, false, $($scenario)+);
        level_zero_tests!(
            @kind level_zero_counter_based, separate_queues_level_zero_counter_based, true,
            $($scenario)+
        );
    };
    (@kind $shared:ident, $separate:ident, $counter_based:literal, $($scenario:ident)+) => {
        mod $shared {
            $(by_queues!($scenario, {
                #[test]
                #[ignore = "needs the Level Zero loader and a driver"]
                fn $scenario() {
                    use crate::support::{checks::run, level_zero::LevelZeroRig};
                    run::<LevelZeroRig<$counter_based>>(super::$scenario);
                }
            }, {});)+
        }
        mod $separate {
            $(by_queues!($scenario, {}, {
                #[test]
                #[ignore = "needs a Level Zero device whose streams do not share a hardware queue"]
                fn $scenario() {
                    use crate::support::{checks::run, level_zero::LevelZeroRig};
                    run(LevelZeroRig::<$counter_based>::require_separate_queues::<4>);
                    run::<LevelZeroRig<$counter_based>>(super::$scenario);
                }
            });)+
        }
    };
}
