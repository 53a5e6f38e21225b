//! The device's side of an immediate command list: a thread that runs its commands in order.

use crate::context::{Context, Locked};
use crate::error::Outcome;
use crate::event::Reference;
use crate::handle::Handle;
use crate::list::Command;

/// Returns, always with an error, once the list is destroyed or the device is lost.
pub fn run(context: &'static Context, handle: Handle) -> Outcome {
    loop {
        let mut state = context.lock();
        let command = loop {
            state.check_not_lost()?;
            let list = state.lists.get(handle)?;
            if let Some(command) = list.unstarted.pop_front() {
                break command;
            }
            let doorbell = list.doorbell.clone();
            state = doorbell.wait(state).unwrap();
        };
        execute(context, state, handle, command)?;
    }
}

fn execute(
    context: &'static Context,
    mut state: Locked,
    list: Handle,
    command: Command,
) -> Outcome {
    for wait in &command.waits {
        state = pass(context, state, wait)?;
    }
    let mut kernel_start = None;
    if let Some(kernel) = command.kernel {
        kernel_start = Some(state.clock.kernel_timestamp());
        // Unlocked, because a kernel may block or call the driver.
        drop(state);
        (kernel.run)(kernel.data);
        state = context.lock();
        state.check_not_lost()?;
    }
    // Under one lock: whoever sees the signal may at once destroy the events and the list.
    if let Some(signal) = &command.signal {
        let span = state.clock.span_since(kernel_start);
        state.events.get(signal.event)?.run_signal(signal, span);
    }
    state.lists.get(list)?.finished += 1;
    drop(state);
    context.progress.notify_all();
    Ok(())
}

fn pass(context: &Context, mut state: Locked, wait: &Reference) -> Outcome<Locked> {
    loop {
        state.check_not_lost()?;
        let event = state.events.get(wait.event)?;
        if event.is_complete(wait) {
            event.pass_wait();
            return Ok(state);
        }
        state = context.progress.wait(state).unwrap();
    }
}
