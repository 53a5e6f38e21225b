//! The `zeTest*` exports, through which tests inspect and disturb one context.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;

use super::discovery::DEPRECATED_CALLS;
use crate::abi::{INVALID_ARGUMENT, INVALID_NULL_POINTER};
use crate::calls::Function;
use crate::clock::Clock;
use crate::context::{Context, State};
use crate::error::{Error, Outcome, process_breaches, require};
use crate::handle::Handle;

/// Answers `u64::MAX` to a bad question, so that a test expecting zero cannot pass by mistake.
fn ask(name: &str, context: Handle, question: impl FnOnce(&State) -> Outcome<u64>) -> u64 {
    let mut answer = u64::MAX;
    Context::enter(name, context, |_, state| {
        answer = question(&state)?;
        Ok(())
    });
    answer
}

unsafe fn function_named(name: *const c_char) -> Outcome<Function> {
    require!(!name.is_null(), INVALID_NULL_POINTER, "the name is null");
    // SAFETY: not null, so a C string by the caller's promise.
    let name = unsafe { CStr::from_ptr(name) };
    Function::named(name.to_bytes()).ok_or_else(|| {
        Error::Breach(
            INVALID_ARGUMENT,
            format!("{name:?} is not a function that acts on a context"),
        )
    })
}

#[unsafe(export_name = "zeTestBreaches")]
pub extern "C" fn breaches(context: Handle) -> u64 {
    if context == Handle::NULL {
        return process_breaches();
    }
    ask("zeTestBreaches", context, |state| Ok(state.breaches))
}

#[unsafe(export_name = "zeTestLiveObjects")]
pub extern "C" fn live_objects(context: Handle) -> u64 {
    ask("zeTestLiveObjects", context, |state| Ok(state.live_objects() as u64))
}

#[unsafe(export_name = "zeTestCalls")]
pub unsafe extern "C" fn calls(context: Handle, name: *const c_char) -> u64 {
    ask("zeTestCalls", context, |state| {
        // SAFETY: the caller passes null or a C string.
        Ok(state.calls.count(unsafe { function_named(name) }?))
    })
}

#[unsafe(export_name = "zeTestDeprecatedCalls")]
pub extern "C" fn deprecated_calls() -> u64 {
    DEPRECATED_CALLS.load(Relaxed)
}

#[unsafe(export_name = "zeTestFailNth")]
pub unsafe extern "C" fn fail_nth(context: Handle, name: *const c_char, nth: u64) {
    Context::enter("zeTestFailNth", context, |_, mut state| {
        require!(nth > 0, INVALID_ARGUMENT, "calls are numbered from 1");
        // SAFETY: the caller passes null or a C string.
        state.calls.fail_nth(unsafe { function_named(name) }?, nth);
        Ok(())
    });
}

#[unsafe(export_name = "zeTestLoseDevice")]
pub extern "C" fn lose_device(context: Handle) {
    Context::enter("zeTestLoseDevice", context, |context, mut state| {
        context.lose_device(&mut state);
        Ok(())
    });
}

#[unsafe(export_name = "zeTestSetClock")]
pub extern "C" fn set_clock(context: Handle, ticks: u64) {
    Context::enter("zeTestSetClock", context, |_, mut state| {
        state.clock = Clock::starting_at(ticks);
        Ok(())
    });
}
