//! Running tests of this binary in a new process.

use std::env;
use std::process::Command;

use super::deadline::{Watchdog, test_name};

const MARKER: &str = "GPU_EVENT_POOL_TEST_SUBPROCESS";
const RUNNER: &str = "GPU_EVENT_POOL_TEST_RUNNER";

pub fn is_subprocess() -> bool {
    env::var_os(MARKER).is_some()
}

/// Runs this binary, requires exit code 0, and returns what it printed. It relies on the tests'
/// own watchdogs to end.
pub fn run_tests(configure: impl FnOnce(&mut Command) -> &mut Command) -> String {
    // An emulator has to start each process itself.
    let mut words = env::var_os(RUNNER).into_iter().chain([env::current_exe().unwrap().into()]);
    let output = configure(Command::new(words.next().unwrap()).args(words)).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "the subprocess ended with {}:\n{printed}", output.status);
    printed
}

/// Runs the current test alone, in a process where `is_subprocess` is true.
pub fn rerun() -> String {
    rerun_with(|command| command)
}

pub fn rerun_with(configure: impl FnOnce(&mut Command) -> &mut Command) -> String {
    let arguments = ["--exact", "--nocapture", "--include-ignored", &test_name()];
    run_tests(|command| configure(command.args(arguments).env(MARKER, "1")))
}

/// For tests that other tests' threads would disturb. Their takes and refusals poll every timeline that
/// keeps a value, which adds calls, uses up injected failures, and frees values on another thread.
pub fn in_own_process(test: impl FnOnce()) {
    in_configured_process(|command| command, test);
}

/// Like `in_own_process`. The parent gets what the child printed, and the child gets `None`.
pub fn in_configured_process(
    configure: impl FnOnce(&mut Command) -> &mut Command,
    test: impl FnOnce(),
) -> Option<String> {
    if is_subprocess() {
        let _watchdog = Watchdog::start();
        test();
        return None;
    }
    let printed = rerun_with(configure);
    // A name that matches no test would also exit with success.
    assert!(printed.contains("ok. 1 passed"), "the test did not run:\n{printed}");
    Some(printed)
}
