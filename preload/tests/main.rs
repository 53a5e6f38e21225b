//! Programs must give the same results with and without the library.
//!
//! The scenarios are C programs, in `programs`. They run against a stand-in for the driver by each of
//! the three routes, and with `--ignored` on a GPU. The sources are built into this binary, so it runs
//! on any machine with a C compiler if the library lies beside it.

#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

mod rig;

use rig::{Driver, Report, Route, Run, compare};

/// Makes a test of each scenario on that driver. The report must show that it ran on recycled objects.
macro_rules! scenarios {
    ($driver:expr, $attributes:tt; $($name:ident $(saves $($half:ident)and+)?,)*) => {
        $(scenarios!(@one $driver, $attributes, $name, $($($half)+)?);)*
    };
    (@one $driver:expr, [$($attribute:meta)?], $name:ident, $($half:ident)*) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            for &route in $driver.routes() {
                let _report = compare(&Run::scenario($driver, route, stringify!($name)));
                $(assert!(_report.$half.saved > 0, "{route:?}: {_report:?}");)*
            }
        }
    };
}

/// Makes a test of each scenario that fills the device. The report must show that much was cached.
macro_rules! on_a_full_device {
    ($driver:expr, $attributes:tt; $($name:ident,)*) => {
        $(on_a_full_device!(@one $driver, $attributes, $name);)*
    };
    (@one $driver:expr, [$($attribute:meta)?], $name:ident) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            let report = compare(&Run::scenario($driver, Route::Link, stringify!($name)).alone());
            assert!(report.peak_mib >= 120, "{report:?}");
        }
    };
}

macro_rules! on_either_driver {
    ($driver:expr, [$($attribute:meta)?]) => {
        scenarios! {
            $driver, [$($attribute)?];
            pending_events_are_not_reissued saves events,
            a_finished_record_proves_nothing_about_later_ones saves events,
            an_unseen_record_still_orders_work saves events,
            records_by_launches_and_contexts_are_seen saves events,
            a_new_event_has_no_time saves events,
            a_capture_takes_a_recycled_event_for_a_new_one saves events,
            an_unseen_record_still_joins_a_capture saves events,
            an_event_last_recorded_on_the_capturing_stream_acts_as_new saves events,
            a_capture_that_began_unseen_stays_valid saves events,
            captured_events_are_not_reissued saves events,
            a_free_on_another_stream_waits_for_that_stream saves memory,
            a_free_keeps_the_legacy_streams_order,
            a_plain_free_returns_the_block saves memory,
            a_new_stream_inherits_nothing_with_its_handle saves events and memory,
            per_thread_streams_share_nothing saves events,
            a_thread_that_ends_keeps_nothing saves events,
            a_trim_empties_every_cache,
            a_trim_uses_no_handle_that_was_destroyed_unseen,
            a_trim_in_an_unseen_capture_loses_nothing saves memory,
            a_trim_leaves_a_capture_valid saves memory,
            caching_resumes_after_an_abandoned_capture saves memory,
            emptying_makes_no_stream_wait_for_another,
            calls_from_a_host_function_lose_nothing saves events and memory,
            blocks_keep_to_their_pool saves memory,
            an_unseen_free_confuses_nothing,
            an_unseen_block_at_our_address_is_not_cached saves memory,
            threads_work_beside_captures_and_trims saves events and memory,
            errors_are_the_drivers saves events and memory,
            contexts_share_nothing saves events and memory,
            a_forked_child_gets_the_drivers_answers saves events,
            a_program_may_clean_up_at_exit saves events,
        }

        #[test]
        $(#[$attribute])?
        fn every_route_saves_nearly_every_call() {
            for route in Route::ALL {
                let Report { events, memory, .. } = compare(&Run::scenario($driver, route, "steady_work"));
                assert_eq!((events.seen, memory.seen), (4000, 4000), "{route:?}");
                assert!(events.saved > 3600 && memory.saved > 3900, "{route:?}: {events:?}, {memory:?}");
            }
        }

        #[test]
        $(#[$attribute])?
        fn the_cache_is_bounded() {
            let run = Run::scenario($driver, Route::Link, "the_cache_is_bounded");
            let report = compare(&run.with("GPU_EVENT_POOL_CACHE_MIB", "32"));
            assert!((16..=32).contains(&report.peak_mib), "{report:?}");
        }

        /// A real driver's reset can wait for as long as other processes keep starting.
        #[test]
        $(#[$attribute])?
        fn a_context_may_end_and_start_again() {
            for &route in $driver.routes() {
                let report = compare(&Run::scenario($driver, route, "a_context_may_end_and_start_again").alone());
                assert!(report.events.saved > 0 && report.memory.saved > 0, "{route:?}: {report:?}");
            }
        }

        on_a_full_device! {
            $driver, [$($attribute)?];
            cached_memory_goes_back_before_a_failure,
            a_failure_waits_for_frees_behind_a_kernel,
            an_idle_threads_cache_does_not_wait_for_other_streams,
        }
    };
}

mod stand_in {
    use super::*;

    on_either_driver!(Driver::StandIn, []);
    // These need a driver whose queues, handles, timing and free memory can be foreseen.
    scenarios! {
        Driver::StandIn, [];
        a_stream_that_is_far_behind_keeps_few_events,
        an_event_with_racing_records_is_not_reissued saves events,
        other_calls_get_cached_memory_too,
        a_plain_free_keeps_an_earlier_owners_order,
        nor_after_a_plain_free,
        a_racing_free_hides_no_cached_memory,
        a_free_of_what_was_freed_unseen_is_refused,
        a_thread_may_end_with_work_pending,
        nor_after_an_unseen_destroy saves events and memory,
    }

    fn steady_work() -> Run {
        Run::scenario(Driver::StandIn, Route::ProcAddress, "steady_work")
    }

    #[test]
    fn each_half_can_be_turned_off() {
        let report = compare(&steady_work().with("GPU_EVENT_POOL_EVENTS", "0"));
        assert!(report.events.saved == 0 && report.memory.saved > 0, "{report:?}");
        for name in ["GPU_EVENT_POOL_MEMORY", "GPU_EVENT_POOL_CACHE_MIB"] {
            let report = compare(&steady_work().with(name, "0"));
            assert!(report.events.saved > 0, "{report:?}");
            assert_eq!((report.memory.saved, report.peak_mib), (0, 0));
        }
    }

    #[test]
    fn a_lone_thread_that_mostly_waits_gets_the_drivers_events() {
        let run = Run::scenario(Driver::StandIn, Route::Link, "a_lone_thread_that_mostly_waits");
        let events = compare(&run).events;
        assert!((1..events.seen / 2).contains(&events.saved), "{events:?}");
    }

    #[test]
    fn an_old_driver_keeps_its_memory() {
        let name = "emptying_makes_no_stream_wait_for_another";
        assert_eq!(compare(&Run::scenario(Driver::OldStandIn, Route::Dlsym, name)).peak_mib, 0);
        assert!(
            compare(&Run::scenario(Driver::OldStandIn, Route::Dlsym, "steady_work")).events.saved
                > 0
        );
    }

    #[test]
    fn the_driver_may_be_loaded_lazily_and_first_used_in_a_child() {
        assert!(compare(&Run::program("late_start")).events.saved > 0);
    }

    #[test]
    fn it_is_silent_unless_asked() {
        assert_eq!(steady_work().preloaded().stderr, "");
    }

    #[test]
    fn a_bad_value_gets_a_message_and_the_default() {
        for (name, value, rest) in [
            ("GPU_EVENT_POOL_EVENTS", "no", "0 or 1; using 1"),
            ("GPU_EVENT_POOL_MEMORY", "2", "0 or 1; using 1"),
            ("GPU_EVENT_POOL_REPORT", "yes", "0 or 1; using 0"),
            ("GPU_EVENT_POOL_CACHE_MIB", "1G", "a whole number from 0 to 262144; using 256"),
            ("GPU_EVENT_POOL_CACHE_MIB", "-1", "a whole number from 0 to 262144; using 256"),
        ] {
            let expected = format!("gpu-event-pool: {name} is \"{value}\", but must be {rest}\n");
            assert_eq!(steady_work().with(name, value).preloaded().stderr, expected);
        }
    }

    #[test]
    fn a_process_without_cuda_notices_nothing() {
        let run = Run::program("no_cuda").with("GPU_EVENT_POOL_REPORT", "1");
        run.bare();
        assert_eq!(run.with("GPU_EVENT_POOL_EVENTS", "bad").preloaded().stderr, "");
    }
}

mod gpu {
    use super::*;

    on_either_driver!(Driver::Real, [ignore = "needs an NVIDIA GPU"]);
    scenarios! {
        Driver::Real, [ignore = "needs an NVIDIA GPU"];
        events_of_graphs_are_not_reissued saves events,
        interprocess_events_are_the_drivers saves events,
        a_graph_owns_what_its_capture_allocates saves memory,
        a_fault_is_reported saves events and memory,
        green_contexts_are_left_to_the_driver saves events and memory,
    }
}

mod frameworks {
    use super::*;

    #[test]
    #[ignore = "needs an NVIDIA GPU and PyTorch"]
    fn pytorch_gives_the_same_answers() {
        let report = compare(&Run::python(include_str!("frameworks/with_torch.py")));
        assert!(report.events.saved > 0 && report.memory.saved > 0, "{report:?}");
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU and CuPy"]
    fn cupy_gives_the_same_answers() {
        let report = compare(&Run::python(include_str!("frameworks/with_cupy.py")));
        assert!(report.events.saved > 0 && report.memory.saved > 0, "{report:?}");
    }

    /// JAX names its pool in each allocation, so only its frees are seen.
    #[test]
    #[ignore = "needs an NVIDIA GPU and JAX"]
    fn jax_gives_the_same_answers() {
        let report = compare(&Run::python(include_str!("frameworks/with_jax.py")));
        assert!(report.events.seen > 0 && report.memory.seen > 0, "{report:?}");
    }
}
