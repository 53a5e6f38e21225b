//! What concerns every kind at once: the start and end of a context, and stepping aside.

use std::ffi::c_int;
use std::sync::Once;
use std::time::Duration;

use crate::context::{self, Context, MOST_DEVICES};
use crate::driver::{Handle, Output, SUCCESS, Status};
use crate::process::{self, Phase};
use crate::shelves::{Map, new_map};
use crate::threads::Lock;
use crate::{capture, events, functions, memory, settings, streams};

/// How long we wait for the work on our blocks, when we are about to lose the means to free them.
const PATIENCE: Duration = Duration::from_millis(100);

/// How often each device's primary context is retained. The lock is held across each retain, release and
/// reset. Otherwise one thread could start a context again, under the same handle, and be given what another
/// has not yet cleared away.
static RETAINS: Lock<Map<c_int, usize>> = Lock::new(new_map());
static STARTED: Once = Once::new();

/// Whether the program has ever had a primary context.
pub fn has_started() -> bool {
    STARTED.is_completed()
}

pub fn retain_primary(
    handle: Output<Handle>,
    device: c_int,
    call: impl FnOnce() -> Status,
) -> Status {
    let mut retains = RETAINS.lock();
    let status = call();
    let Some(handle) = handle.written(status) else { return status };
    *retains.entry(device).or_default() += 1;
    STARTED.call_once(|| {
        settings::read();
        process::turn_off_in_children();
    });
    let context = close_if_ended(device);
    if !context.is_some_and(Context::is_open) && process::is_recycling() {
        context::count_start();
        // SAFETY: the program has just retained it. If this fails, the context counts but is not served.
        context.map(|context| unsafe { context.open(handle) });
    }
    status
}

/// Most releases are not the last, and change nothing.
pub fn release_primary(device: c_int, call: impl FnOnce() -> Status) -> Status {
    let mut retains = RETAINS.lock();
    let count = retains.entry(device).or_default();
    *count = count.saturating_sub(1);
    if *count == 0 {
        return end_primary(device, call);
    }
    let status = call();
    close_if_ended(device);
    status
}

pub fn reset_primary(device: c_int, call: impl FnOnce() -> Status) -> Status {
    let _retains = RETAINS.lock();
    end_primary(device, call)
}

fn end_primary(device: c_int, call: impl FnOnce() -> Status) -> Status {
    // Stream-ordered blocks outlive their context, but cannot be freed without one.
    memory::ledger::give_back_all(PATIENCE);
    let status = call();
    close_if_ended(device);
    status
}

fn close_if_ended(device: c_int) -> Option<&'static Context> {
    let context = context::of_device(usize::try_from(device).ok().filter(|&at| at < MOST_DEVICES)?);
    if context.is_open() && !context.is_alive() {
        forget_context(context.handle());
        context.close();
        events::forget_context(context);
        streams::forget_context(context);
        memory::forget_context(context);
    }
    Some(context)
}

/// The program has made a context that we do not serve.
pub fn after_create_context(status: Status) -> Status {
    if status == SUCCESS {
        context::count_start();
    }
    status
}

pub fn destroy_context(handle: Handle, call: impl FnOnce() -> Status) -> Status {
    functions::forget_all();
    let status = call();
    if status == SUCCESS {
        forget_context(handle);
    }
    status
}

fn forget_context(handle: Handle) {
    context::count_end();
    capture::forget_context(handle);
    functions::forget_all();
}

/// Stops recycling for good, and leaves every object as the driver would have had it, as far as we can.
/// A second caller waits until that is done.
#[cold]
pub fn step_aside(reason: impl FnOnce() -> String) {
    static STEPPED_ASIDE: Once = Once::new();
    if process::has_reached(Phase::Aside) {
        return;
    }
    STEPPED_ASIDE.call_once(|| {
        process::enter(Phase::SteppingAside, reason);
        if has_started() {
            events::share_all();
            // What is still in use after this goes back at a later synchronize, or before a refusal.
            memory::give_back(PATIENCE, || false);
            memory::forget_lent();
        }
        capture::assume_one_for_good();
        process::enter(Phase::Aside, String::new);
    });
}
