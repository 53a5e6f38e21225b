//! Programs must give the same results with and without the library.
//!
//! The scenarios are C programs, in `programs`. They run against a stand-in for the driver, and with
//! `--ignored` on a GPU. The sources are built into this binary, so it runs on any machine with a C
//! compiler if the library lies beside it.

#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

mod rig;

use rig::{Driver, Report, Route, Run, compare};

/// Makes a test of each scenario on that driver. The report must show that it ran on recycled objects of
/// the kinds named, and that the library stepped aside only where a part of the reason is given.
macro_rules! scenarios {
    ($driver:expr, $attributes:tt; $(
        $name:ident $([$setup:ident])? $(saves $($kind:ident)and+)? $(=> $reason:literal)?,
    )*) => {
        $(scenarios!(@one $driver, $attributes, $name, [$($setup)?], [$($($kind)+)?], [$($reason)?]);)*
    };
    (@one $driver:expr, [$($attribute:meta)?], $name:ident, [$($setup:ident)?], [$($kind:ident)*], [$($reason:literal)?]) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            let report = compare(&Run::scenario($driver, stringify!($name))$(.$setup())?);
            $(assert!(report.$kind.saved > 0.0, "{report:?}");)*
            expect_reason(&report, &[$($reason)?]);
        }
    };
}

fn expect_reason(report: &Report, parts: &[&str]) {
    match (&report.reason, parts) {
        (None, []) => {}
        (Some(reason), [part]) if reason.contains(part) => {}
        _ => panic!("the reason should have {parts:?}: {report:?}"),
    }
}

macro_rules! on_either_driver {
    ($driver:expr, [$($attribute:meta)?]) => {
        scenarios! {
            $driver, [$($attribute)?];
            // Events.
            a_new_event_knows_nothing_of_a_pending_record saves events,
            a_wait_orders_work_after_its_event_has_gone saves events,
            another_stream_with_the_same_handle_still_waits saves events,
            records_by_launches_and_contexts_are_seen saves events,
            a_new_event_has_no_time saves events,
            a_capture_takes_a_recycled_event_for_a_new_one saves events,
            an_event_last_recorded_on_the_capturing_stream_acts_as_new saves events,
            a_recycled_event_forks_and_joins_a_capture saves events,
            captured_events_are_not_reissued saves events,
            // Stream-ordered memory.
            a_call_that_is_answered_keeps_the_legacy_streams_order saves ordered,
            a_memset_counts_as_the_legacy_streams_work saves ordered,
            a_free_on_another_stream_waits_for_that_stream saves ordered,
            a_plain_free_returns_the_block saves ordered,
            a_new_stream_inherits_nothing_with_its_handle saves events and ordered,
            per_thread_streams_share_nothing saves events and ordered,
            threads_that_end_keep_no_more_than_the_bound saves events and ordered,
            frees_in_a_random_order_keep_no_more_than_the_bound saves ordered,
            a_trim_empties_every_cache saves ordered,
            a_trim_leaves_a_capture_valid saves ordered,
            emptying_makes_no_stream_wait_for_another saves ordered,
            blocks_keep_to_their_pool saves ordered,
            named_pools_are_recycled saves ordered,
            cached_memory_goes_back_before_a_failure [alone] saves ordered,
            a_failure_waits_for_frees_behind_a_kernel [alone] saves ordered,
            an_idle_threads_cache_does_not_wait_for_other_streams [alone] saves ordered,
            a_busy_stream_gets_its_own_blocks_back_at_once [alone] saves ordered,
            // Plain and pinned memory.
            a_plain_free_waits_for_the_whole_device saves plain and pinned,
            blocks_read_as_zeros_where_the_drivers_do saves plain and pinned,
            a_block_reads_as_zeros_though_keeping_it_has_moved_its_neighbours saves plain and pinned,
            a_block_of_just_64_kib_reads_as_zeros_beside_moved_neighbours saves plain,
            a_crowded_page_is_recycled_again_once_it_has_emptied saves plain,
            threads_may_crowd_a_page_together saves plain,
            a_block_whose_free_was_refused_still_counts_in_its_page saves plain,
            no_thread_gets_a_block_before_it_is_zeroed saves plain and pinned,
            a_freed_block_is_gone saves plain and pinned and ordered,
            a_plain_block_may_be_freed_on_a_stream saves plain,
            pinned_blocks_keep_to_their_flags saves pinned,
            a_block_inherits_no_id_attribute_or_export saves plain,
            plain_blocks_go_back_before_a_failure [alone] saves plain,
            two_threads_may_run_short_together [alone] saves plain,
            a_hopeless_request_is_refused_at_once [alone] saves plain,
            a_capture_gets_plain_blocks_back_too [alone] saves plain,
            a_capture_gets_them_back_though_the_last_one_began_behind_a_kernel [alone] saves plain,
            an_unknown_call_in_a_capture_waits_for_no_kernel saves plain => "cuGreenCtxGetId",
            // Streams and functions.
            a_new_stream_is_idle saves streams,
            a_new_stream_has_what_was_asked_for_and_nothing_else saves streams,
            a_new_stream_is_not_capturing saves streams,
            a_function_goes_with_its_module saves functions,
            // Whole programs. A real driver's reset can wait for as long as other processes keep starting.
            a_context_may_end_and_start_again [alone] saves events and ordered and plain and streams,
            recycling_resumes_after_a_capture_loses_its_stream_thread_or_context [alone] saves ordered and plain,
            a_capture_refuses_what_it_always_does saves ordered and plain,
            contexts_share_nothing saves events and ordered,
            no_block_is_kept_beside_a_second_context saves ordered,
            threads_work_beside_captures_and_trims saves events and ordered and streams,
            calls_from_a_host_function_lose_nothing saves events and ordered,
            errors_are_the_drivers saves events and ordered and plain,
            a_fault_is_reported [alone] saves events and ordered and plain => "fault 700",
            a_forked_child_gets_the_drivers_answers saves events and ordered,
            a_program_may_clean_up_at_exit saves events and ordered and plain,
            an_unknown_call_leaves_everything_to_the_driver saves events and ordered => "cuGreenCtxGetId",
            // The loader.
            a_constructor_may_wait_for_a_thread_that_calls_the_driver saves events and ordered and plain,
            lookups_find_what_they_always_do saves events,
        }

        #[test]
        $(#[$attribute])?
        fn every_route_saves_nearly_every_call() {
            for route in Route::ALL {
                let Report { events, ordered, .. } = compare(&Run::by_route($driver, route, "steady_work"));
                assert_eq!((events.seen, ordered.seen), (4000.0, 4000.0), "{route:?}");
                assert!(events.share_saved() > 0.97 && ordered.share_saved() > 0.97, "{route:?}");
            }
        }

        #[test]
        $(#[$attribute])?
        fn so_do_default_streams_needless_waits_and_releases_that_are_not_the_last() {
            let report = |name| compare(&Run::scenario($driver, name));
            assert!(report("steady_work_on_default_streams").ordered.share_saved() > 0.97);
            assert!(report("needless_waits").events.share_saved() > 0.97);
            assert!(report("a_release_that_is_not_the_last_changes_nothing").ordered.share_saved() > 0.97);
        }

        #[test]
        $(#[$attribute])?
        fn a_later_wrappers_quota_holds() {
            let report = compare(&Run::by_route($driver, Route::Link, "a_quota_holds").with_quota());
            assert!(report.plain.saved > 0.0, "{report:?}");
        }

        #[test]
        $(#[$attribute])?
        fn the_cache_is_bounded() {
            let run = Run::scenario($driver, "the_cache_is_bounded").alone();
            let report = compare(&run.with("GPU_EVENT_POOL_CACHE_MIB", "96"));
            assert!((48.0..=96.0).contains(&report.peak_mib), "{report:?}");
        }
    };
}

mod stand_in {
    use super::*;

    on_either_driver!(Driver::StandIn, []);
    // These need a driver whose calls, handles, timing and free memory can be foreseen.
    scenarios! {
        Driver::StandIn, [];
        a_plain_free_keeps_an_earlier_owners_order saves ordered,
        a_page_goes_back_if_it_gets_a_hole_while_it_is_zeroed saves plain,
        a_block_freed_behind_a_kernel_leaves_no_old_data saves plain,
        a_pool_may_take_a_crowded_page_as_it_empties saves ordered,
        a_thread_that_is_short_of_memory_may_be_cancelled saves plain,
        other_calls_get_cached_memory_too saves ordered,
        a_shortage_on_the_legacy_stream_orders_no_other saves ordered,
        a_thread_may_end_with_work_pending saves ordered,
        an_unknown_call_may_record_an_event saves events => "cuGraphAddNode_v3",
        an_unknown_call_may_begin_a_capture saves events and plain => "cuStreamBeginRecaptureToGraph",
        an_unknown_call_may_free_a_block saves plain => "cuMemFreeSoon",
        a_second_driver_is_loaded saves events => "two drivers",
    }

    fn every_kind() -> Run {
        Run::scenario(Driver::StandIn, "every_kind")
    }

    fn kinds_left_alone(run: &Run) -> Vec<&'static str> {
        let Report { events, streams, functions, ordered, plain, pinned, .. } = compare(run);
        let names = ["EVENTS", "STREAMS", "FUNCTIONS", "ORDERED", "PLAIN", "PINNED"];
        let kinds = names.into_iter().zip([events, streams, functions, ordered, plain, pinned]);
        kinds.filter(|(_, calls)| calls.saved == 0.0).map(|(name, _)| name).collect()
    }

    #[test]
    fn each_kind_can_be_turned_off() {
        let memory = ["ORDERED", "PLAIN", "PINNED"];
        for (name, value, expected) in [
            ("GPU_EVENT_POOL_EVENTS", " True ", &[][..]),
            ("GPU_EVENT_POOL_EVENTS", "0", &["EVENTS"]),
            ("GPU_EVENT_POOL_STREAMS", "OFF", &["STREAMS"]),
            ("GPU_EVENT_POOL_FUNCTIONS", "false", &["FUNCTIONS"]),
            ("GPU_EVENT_POOL_ORDERED_MEMORY", "no", &["ORDERED"]),
            ("GPU_EVENT_POOL_PLAIN_MEMORY", "0", &["PLAIN"]),
            ("GPU_EVENT_POOL_PINNED_MEMORY", "0", &["PINNED"]),
            ("GPU_EVENT_POOL_MEMORY", "0", &memory),
            ("GPU_EVENT_POOL_CACHE_MIB", "0", &memory),
        ] {
            assert_eq!(kinds_left_alone(&every_kind().with(name, value)), expected, "{name}");
        }
    }

    #[test]
    fn a_page_with_over_32_blocks_is_left_to_the_driver() {
        let saved = |name| compare(&Run::scenario(Driver::StandIn, name)).plain.saved;
        assert!(saved("a_page_of_32_blocks") > 0.0);
        assert_eq!(saved("a_page_of_33_blocks"), 0.0);
    }

    #[test]
    fn an_old_driver_keeps_its_memory() {
        let run = Run::scenario(Driver::OldStandIn, "every_kind");
        assert_eq!(kinds_left_alone(&run), ["ORDERED", "PLAIN", "PINNED"]);
    }

    #[test]
    fn the_report_says_why_little_was_saved() {
        for (driver, name, note) in [
            (Driver::OldStandIn, "every_kind", "12.5"),
            (Driver::StandIn, "contexts_share_nothing", "second context"),
            (
                Driver::StandIn,
                "recycling_resumes_after_a_capture_loses_its_stream_thread_or_context",
                "open capture",
            ),
        ] {
            let notes = compare(&Run::scenario(driver, name)).notes;
            assert!(matches!(&notes[..], [only] if only.contains(note)), "{notes:?}");
        }
    }

    #[test]
    fn a_driver_that_might_be_used_unseen_is_left_alone() {
        for route in [Route::Link, Route::Dlsym] {
            let report = compare(&Run::by_route(Driver::SilentStandIn, route, "every_kind"));
            assert!(report.events.seen == 0.0 && report.reason.is_some(), "{report:?}");
        }
    }

    #[test]
    fn the_driver_may_be_loaded_twice_and_first_used_in_a_child() {
        assert!(compare(&Run::program("late_start")).events.saved > 0.0);
    }

    #[test]
    fn it_is_silent_unless_asked() {
        assert_eq!(every_kind().preloaded().stderr, "");
    }

    #[test]
    fn a_bad_value_gets_a_message_and_the_default() {
        for (name, value, rest) in [
            ("GPU_EVENT_POOL_EVENTS", "never", "0 or 1; using 1"),
            ("GPU_EVENT_POOL_MEMORY", "2", "0 or 1; using 1"),
            ("GPU_EVENT_POOL_REPORT", "stderr", "0 or 1; using 0"),
            ("GPU_EVENT_POOL_CACHE_MIB", "1G", "a whole number from 0 to 262144; using 256"),
            ("GPU_EVENT_POOL_CACHE_MIB", "-1", "a whole number from 0 to 262144; using 256"),
        ] {
            let expected = format!("gpu-event-pool: {name} is \"{value}\", but must be {rest}\n");
            assert_eq!(every_kind().with(name, value).preloaded().stderr, expected);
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
        a_graph_does_not_wait_for_an_earlier_owner saves events,
        an_external_record_shows_nothing_of_an_earlier_owner saves events,
        another_process_can_open_a_recycled_block saves plain,
        interprocess_events_are_the_drivers saves events,
        a_graph_owns_what_its_capture_allocates saves ordered,
        green_contexts_are_left_to_the_driver saves events and ordered => "cuGreenCtxCreate",
    }

    /// The driver takes a hundred times as long as we do to pin a page, so even a busy machine shows it.
    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn the_report_tells_the_time_saved() {
        let report = compare(&Run::scenario(Driver::Real, "every_kind").alone());
        assert!(report.pinned.milliseconds > 0.0, "{report:?}");
    }
}

mod frameworks {
    use super::*;

    fn run(script: &'static str) -> Report {
        let report = compare(&Run::python(script));
        expect_reason(&report, &[]);
        report
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU and PyTorch"]
    fn pytorch_gives_the_same_answers() {
        let report = run(include_str!("frameworks/with_torch.py"));
        assert!(report.events.saved > 0.0 && report.ordered.saved > 0.0, "{report:?}");
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU and CuPy"]
    fn cupy_gives_the_same_answers() {
        let report = run(include_str!("frameworks/with_cupy.py"));
        assert!(report.events.saved > 0.0 && report.ordered.saved > 0.0, "{report:?}");
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU and JAX"]
    fn jax_gives_the_same_answers() {
        let report = run(include_str!("frameworks/with_jax.py"));
        assert!(report.events.seen > 0.0 && report.ordered.seen > 0.0, "{report:?}");
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU and cuda-pathfinder"]
    fn the_runtime_may_reset_its_device() {
        let report = run(include_str!("frameworks/with_runtime.py"));
        assert!(report.events.saved > 0.0 && report.plain.saved > 0.0, "{report:?}");
    }
}
