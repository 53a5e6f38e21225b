//! Tests that need an environment of their own, since the loader reads its settings only once.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, thread};

use crate::support::deadline::Watchdog;

const IS_CHILD: &str = "GPU_EVENT_POOL_TEST_CHILD";

/// Runs the current test again with one variable changed, and has only that process run `body`.
pub fn with_variable(name: &str, value: impl AsRef<OsStr>, body: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        let _watchdog = Watchdog::start();
        return body();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", thread::current().name().unwrap()])
        .env(IS_CHILD, "1")
        .env(name, value)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    // A name that matches no test would also exit with success.
    let has_passed = output.status.success() && stdout.contains(" 1 passed;");
    let is_clean = !stderr.contains("BREACH:") && !stderr.contains("LEAK");
    assert!(has_passed && is_clean, "the child {}:\n{stdout}{stderr}", output.status);
}
