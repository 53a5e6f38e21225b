//! Finding the runtime and a device.

use crate::prelude::*;

#[track_caller]
fn assert_unavailable(ordinal: usize, advice: &str) {
    let outcome = Hip::new(ordinal);
    assert_error!(&outcome, Unavailable);
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(advice), "{message}");
}

/// Runs `test` in a process whose library path starts with files of these names and contents.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn with_libraries(names: &[&str], contents: &[u8], test: impl FnOnce()) {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(names.join("+"));
    if !is_subprocess() {
        std::fs::create_dir_all(&folder).unwrap();
        names.iter().for_each(|name| std::fs::write(folder.join(name), contents).unwrap());
    }
    let others = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let path = format!("{}:{others}", folder.display());
    in_configured_process(|command| command.env("LD_LIBRARY_PATH", path), test);
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn with_no_runtime_the_error_says_to_install_one() {
    // glibc stops at the first file of the right name, so these hide any HIP that is installed.
    with_libraries(&["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"], &[], || {
        assert!(!Hip::is_available());
        assert_unavailable(0, "install HIP 6 or 7");
    });
}

#[test]
#[ignore = "needs HIP; or run .ci/amd-driver"]
fn with_no_device_the_error_says_what_to_check() {
    in_configured_process(
        |command| command.env("HIP_VISIBLE_DEVICES", "-1"),
        || {
            assert!(!Hip::is_available());
            assert_unavailable(0, "HIP finds no GPU; check");
        },
    );
}

fn a_number_beyond_the_devices_is_refused(rig: &HipRig) {
    assert!(Hip::is_available());
    assert_eq!(rig.backend().ordinal(), 0);
    // The second would be device 0 if it were cut to 32 bits.
    for ordinal in [64, usize::MAX / 2 + 1, usize::MAX] {
        assert_unavailable(ordinal, &format!("no HIP device {ordinal}; use a number below"));
    }
}

crate::on_hip!(a_number_beyond_the_devices_is_refused);

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod hip_6 {
    use super::*;

    #[test]
    #[ignore = "needs HIP 6 and an AMD GPU; or run .ci/amd-driver"]
    fn the_runtime_that_the_application_uses_wins_over_a_newer_one() {
        // Any library will do for the newer one: it loads, but has none of HIP's functions.
        let mapped = std::fs::read_to_string("/proc/self/maps").unwrap();
        let any_library = mapped.split_whitespace().find(|word| word.contains("/libgcc_s.so"));
        with_libraries(
            &["libamdhip64.so.7"],
            &std::fs::read(any_library.unwrap()).unwrap(),
            || {
                // SAFETY: this is AMD's runtime.
                let _in_use = unsafe { libloading::Library::new("libamdhip64.so.6") }.unwrap();
                Hip::new(0).unwrap();
            },
        );
    }
}
