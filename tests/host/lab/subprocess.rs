//! Running tests of this binary in a new process.

use std::env;
use std::process::Command;

use super::Watchdog;

const MARKER: &str = "GPU_EVENT_POOL_TEST_SUBPROCESS";

use super::support::deadline::test_name;

pub fn is_subprocess() -> bool {
    env::var_os(MARKER).is_some()
}

/// Runs this binary, requires exit code 0, and returns what it printed. It relies on the tests'
/// own watchdogs to end.
pub fn run_tests(configure: impl FnOnce(&mut Command) -> &mut Command) -> String {
    let output = configure(&mut Command::new(env::current_exe().unwrap())).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "the subprocess ended with {}:\n{printed}", output.status);
    printed
}

/// Runs the current test alone, in a process where `is_subprocess` is true.
pub fn rerun() -> String {
    run_tests(|command| command.args(["--exact", "--nocapture", &test_name()]).env(MARKER, "1"))
}

/// For tests that other tests' threads would disturb.
pub fn in_own_process(test: impl FnOnce()) {
    if is_subprocess() {
        let _watchdog = Watchdog::start();
        test();
    } else {
        let printed = rerun();
        assert!(printed.contains("ok. 1 passed"), "the test did not run:\n{printed}");
    }
}
