//! Finding, opening and adopting a device.

use crate::prelude::*;
use crate::support::level_zero::loader::{LOADER, create_pool};

#[track_caller]
fn assert_unavailable(ordinal: usize, advice: &str) {
    let outcome = LevelZero::new(ordinal);
    assert_error!(&outcome, Unavailable);
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(advice), "{message}");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn with_no_loader_the_error_says_to_install_one() {
    // glibc stops at the first file of the right name, so these hide any loader that is installed.
    let decoys = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-ze-loader");
    std::fs::create_dir_all(&decoys).unwrap();
    for name in ["libze_loader.so.1", "libze_loader.so"] {
        std::fs::write(decoys.join(name), "").unwrap();
    }
    with_variable("LD_LIBRARY_PATH", decoys, || {
        assert!(!LevelZero::is_available());
        assert_unavailable(0, "no Level Zero loader; install version 1.13 or later");
    });
}

#[test]
#[ignore = "needs the Level Zero loader; run .ci/level-zero"]
fn with_no_device_the_error_says_to_install_a_driver() {
    with_variable("ZE_ENABLE_ALT_DRIVERS", "/no/such/driver.so", || {
        assert!(!LevelZero::is_available());
        assert_unavailable(0, "no GPU; install its driver");
    });
}

#[test]
#[ignore = "needs the Level Zero loader and the test driver; run .ci/level-zero"]
fn counter_based_events_are_unsupported_where_the_driver_lacks_them() {
    with_variable("ZE_TEST_NO_COUNTER_BASED", "1", || {
        let rig = OrdinaryRig::new();
        assert_error!(rig.backend().with_counter_based_events(), Unsupported);
        rig.pool().record(&rig.stream()).unwrap().synchronize().unwrap();
    });
}

#[test]
#[ignore = "needs the Level Zero loader and the test driver; run .ci/level-zero"]
fn a_driver_too_old_for_the_current_start_up_call_is_still_found() {
    with_variable("ZE_TEST_NO_INIT_DRIVERS", "1", || {
        let rig = OrdinaryRig::new();
        assert!(rig.controls().deprecated_calls() > 0);
        rig.pool().record(&rig.stream()).unwrap().synchronize().unwrap();
    });
}

fn the_deprecated_start_up_call_is_not_used(rig: &OrdinaryRig) {
    assert!(LevelZero::is_available());
    assert_eq!(rig.controls().deprecated_calls(), 0);
}

/// The layer turns off silently. The driver alone would answer with another code, and a breach.
fn the_validation_layer_is_on(rig: &OrdinaryRig) {
    const INVALID_SIZE: u32 = 0x7800_0008;
    assert_eq!(create_pool(&rig.backend(), 0), Err(INVALID_SIZE));
}

fn an_ordinal_past_the_last_device_is_unavailable(_: &OrdinaryRig) {
    assert!(LevelZero::is_available());
    assert_unavailable(1, "pick one below 1");
    assert_unavailable(usize::MAX, "pick one below 1");
}

fn an_adopted_context_and_list_work_and_are_never_destroyed(rig: &OrdinaryRig) {
    let (owner, [owned, lent]) = (rig.backend(), rig.streams());
    {
        // SAFETY: `owner` and `lent` outlive this block, in which `lent` itself is not used.
        let (adopted, stream) = unsafe {
            let adopted =
                LevelZero::adopt(owner.raw_driver(), owner.raw_device(), owner.raw_context());
            adopted.map(|adopted| (adopted.clone(), adopted.adopt_stream(lent.raw()))).unwrap()
        };
        assert_eq!(stream.raw(), lent.raw());
        let pool = EventPool::new(adopted).unwrap();
        let gate = occupy(&owned);
        pool.order(&owned, &stream).unwrap();
        let done = pool.record(&stream).unwrap();
        blocks_until_open(gate, || done.synchronize().unwrap());
    }
    assert_eq!(rig.controls().calls(c"zeContextDestroy"), 0);
    assert_eq!(rig.controls().live_objects(), 2, "only the owner's two lists are left");
    rig.pool().record(&lent).unwrap().synchronize().unwrap();
}

fn each_block_is_one_driver_pool(rig: &OrdinaryRig) {
    let pool = rig.builder().block_size(4).max_events(10).prewarm(10).build().unwrap();
    assert_eq!(rig.controls().calls(c"zeEventPoolCreate"), 3);
    assert_eq!(rig.controls().live_objects(), 3 + 10);
    pool.trim().unwrap();
    assert_eq!(rig.controls().live_objects(), 0);
}

fn extra_pool_flags_reach_the_driver(rig: &OrdinaryRig) {
    const KERNEL_TIMESTAMP: u32 = 4;
    let pool = EventPool::new(rig.backend().with_pool_flags(KERNEL_TIMESTAMP)).unwrap();
    let event = pool.record(&rig.stream()).unwrap();
    event.synchronize().unwrap();
    // SAFETY: the event is alive, and the array has the size of the result.
    assert_eq!(unsafe { (LOADER.zeEventQueryKernelTimestamp)(event.raw(), &mut [0; 4]) }, 0);
}

fn an_unknown_pool_flag_fails_the_build(rig: &OrdinaryRig) {
    let outcome = EventPool::new(rig.backend().with_pool_flags(1 << 30));
    assert_failed(outcome, "zeEventPoolCreate", "ZE_RESULT_ERROR_INVALID_ENUMERATION");
}

fn a_handle_keeps_its_context_alive(_: &OrdinaryRig) {
    let gpu = LevelZero::new(0).unwrap();
    let controls = Controls::of(&gpu).unwrap();
    let event = EventPool::new(gpu).unwrap().acquire().unwrap();
    assert_eq!(controls.calls(c"zeContextDestroy"), 0);
    drop(event);
    assert_eq!(controls.calls(c"zeContextDestroy"), 1);
    assert_eq!(controls.breaches(), 0);
}

fn events_of_two_contexts_cannot_be_timed_against_each_other(rig: &OrdinaryRig) {
    let other = OrdinaryRig::new();
    let [start, end] = [rig, &other].map(|rig| rig.timing_pool().record(&rig.stream()).unwrap());
    assert_error!(end.elapsed_since(&start), WrongContext);
}

with_events!(ordinary: [
    the_deprecated_start_up_call_is_not_used,
    the_validation_layer_is_on,
    an_ordinal_past_the_last_device_is_unavailable,
    an_adopted_context_and_list_work_and_are_never_destroyed,
    each_block_is_one_driver_pool,
    extra_pool_flags_reach_the_driver,
    an_unknown_pool_flag_fails_the_build,
    a_handle_keeps_its_context_alive,
    events_of_two_contexts_cannot_be_timed_against_each_other,
]);
