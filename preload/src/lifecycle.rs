//! What concerns every kind at once: the start and end of a context, and stepping aside.

use std::ffi::c_int;
use std::sync::{MutexGuard, Once};
use std::time::Duration;

use crate::context::{self, Context, MOST_DEVICES};
use crate::driver::{Handle, Output, SUCCESS, Status};
use crate::process::{self, Phase};
use crate::threads::Lock;
use crate::{capture, events, functions, memory, settings, streams};

/// How long we wait for the work on our blocks, when we are about to lose the means to free them.
const PATIENCE: Duration = Duration::from_millis(100);

/// How often each device's primary context is retained. The lock is held across each retain, release and
/// reset. Otherwise one thread could start a context again, under the same handle, and be given what another
/// has not yet cleared away.
static RETAINS: [Lock<usize>; MOST_DEVICES] = [const { Lock::new(0) }; MOST_DEVICES];
static STARTED: Once = Once::new();

/// Whether the program has ever had a primary context.
pub fn has_started() -> bool {
    STARTED.is_completed()
}

/// Gives `None` for a device that we do not serve, which may not even exist.
fn lock_primary(device: c_int) -> Option<(&'static Context, MutexGuard<'static, usize>)> {
    let device = usize::try_from(device).ok().filter(|&device| device < MOST_DEVICES)?;
    Some((context::of_device(device), RETAINS[device].lock()))
}

pub fn retain_primary(
    handle: Output<Handle>,
    device: c_int,
    call: impl FnOnce() -> Status,
) -> Status {
    let Some((context, mut retains)) = lock_primary(device) else {
        return after_create_context(call());
    };
    let status = call();
    let Some(handle) = handle.written(status) else { return status };
    *retains += 1;
    STARTED.call_once(|| {
        settings::read();
        process::turn_off_in_children();
    });
    close_if_ended(context);
    if !context.is_open() && process::is_recycling() {
        context::count_start();
        // SAFETY: the program has just retained it. If this fails, the context counts but is not served.
        let _ = unsafe { context.open(handle) };
    }
    status
}

/// Most releases are not the last, and change nothing.
pub fn release_primary(device: c_int, call: impl FnOnce() -> Status) -> Status {
    let Some((context, mut retains)) = lock_primary(device) else { return call() };
    *retains = retains.saturating_sub(1);
    end_primary(context, *retains == 0, call)
}

pub fn reset_primary(device: c_int, call: impl FnOnce() -> Status) -> Status {
    let Some((context, _retains)) = lock_primary(device) else { return call() };
    end_primary(context, true, call)
}

/// Whatever we expect, it is the driver that says whether the context has ended.
fn end_primary(context: &Context, is_expected: bool, call: impl FnOnce() -> Status) -> Status {
    if is_expected && context.is_open() {
        // Stream-ordered blocks outlive their context, but cannot be freed without one.
        memory::ledger::give_back_all(PATIENCE);
    }
    let status = call();
    close_if_ended(context);
    status
}

fn close_if_ended(context: &Context) {
    if context.is_open() && !context.is_alive() {
        forget_context(context.handle());
        context.close();
        events::forget_context(context);
        streams::forget_context(context);
        memory::forget_context(context);
    }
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
            memory::shortage::give_back_for_good(PATIENCE);
            memory::forget_lent();
        }
        capture::assume_one_for_good();
        process::enter(Phase::Aside, String::new);
    });
}
