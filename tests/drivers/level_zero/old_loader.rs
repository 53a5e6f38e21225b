//! A loader that lacks `zeCommandListHostSynchronize`, as Debian 12's does.

use std::fs;
use std::path::Path;

use crate::prelude::*;
use crate::support::subprocess::is_subprocess;

/// Runs `scenario` in a process that finds a copy of the loader, with that function renamed.
fn with_old_loader<const C: bool>(scenario: impl FnOnce(&LevelZeroRig<C>)) {
    const NAME: &[u8] = b"zeCommandListHostSynchronize\0";
    let test = crate::support::deadline::test_name().replace(':', "-");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    if !is_subprocess() {
        assert!(LevelZero::is_available());
        let mapped = fs::read_to_string("/proc/self/maps").unwrap();
        let path = mapped.split_whitespace().find(|word| word.contains("/libze_loader.so"));
        let mut loader = fs::read(path.unwrap()).unwrap();
        // The first mention is in the table of exported names.
        let start = loader.windows(NAME.len()).position(|bytes| bytes == NAME).unwrap();
        loader[start] = b'_';
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("libze_loader.so.1"), loader).unwrap();
    }
    let others = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let path = format!("{}:{others}", folder.display());
    with_variable("LD_LIBRARY_PATH", path, || on_test_driver(scenario));
}

/// The rig also checks that nothing is leaked, and that no list is destroyed while it is busy.
fn events_work_and_only_questions_about_a_stream_are_refused<const C: bool>(rig: &LevelZeroRig<C>) {
    let ([first, second], pool) = (rig.streams(), rig.pool());
    let gate = occupy(&first);
    pool.order(&first, &second).unwrap();
    let done = pool.record(&second).unwrap();
    blocks_until_open(gate, || done.synchronize().unwrap());
    pool.lazy_timeline(second.clone()).unwrap().mark().unwrap().synchronize().unwrap();

    let outcome = first.synchronize();
    assert_error!(&outcome, Unsupported);
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("loader is too old") && message.contains("1.13"), "{message}");

    blocks_until_open(occupy(&first), || drop(first));
}

fn adopted_lists_are_given_back<const C: bool>(rig: &LevelZeroRig<C>) {
    let (gpu, pool, [lent, owned]) = (rig.backend(), rig.pool(), rig.streams());
    // SAFETY: `lent` outlives the result, and `owned` is its list's owner. Neither is used itself.
    let adopted =
        unsafe { [gpu.adopt_stream(lent.raw()), gpu.adopt_stream_with_owner(owned.raw(), owned)] };
    for stream in adopted {
        let (gate, event) = (occupy(&stream), pool.record(&stream).unwrap());
        blocks_until_open(gate, || drop(stream));
        assert!(event.is_complete().unwrap());
    }
}

with_events!(
    both: [events_work_and_only_questions_about_a_stream_are_refused, adopted_lists_are_given_back],
    super::with_old_loader,
    "needs the Level Zero loader and the test driver; run .ci/level-zero"
);
