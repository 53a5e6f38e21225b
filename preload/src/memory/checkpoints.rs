//! How far each whole context has come, by the clock of `ledger`.
//!
//! Our one event in each context is recorded behind all of its work. Unlike a record on a stream, that
//! orders nothing, and needs no handle that another thread might be destroying. It can pass before a copy
//! between two contexts has run, so no more blocks are kept while there is a second one.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::context::{self, MOST_DEVICES};
use crate::threads::Lock;
use crate::{capture, driver};

/// Relaxed: it publishes nothing of the host's, and only grows.
static FINISHED_AT: [AtomicU64; MOST_DEVICES] = [const { AtomicU64::new(0) }; MOST_DEVICES];
/// The moment that the event's record stands for. A thread that finds it locked leaves the work to the other.
static PENDING: [Lock<Option<u64>>; MOST_DEVICES] = [const { Lock::new(None) }; MOST_DEVICES];

/// All work that was queued before this moment is over.
pub fn finished_at(device: usize) -> u64 {
    FINISHED_AT[device].load(Relaxed)
}

pub fn note(device: usize, moment: u64) {
    FINISHED_AT[device].fetch_max(moment, Relaxed);
}

/// Records the event for a moment that has come, unless it is in use or a capture forbids it.
pub fn start(device: usize, now: u64) {
    record(device, now, false);
}

/// Like `start`, for the last chance before a capture. It takes the place of a record that is pending.
pub fn start_afresh(device: usize, now: u64) {
    poll(device);
    record(device, now, true);
}

fn record(device: usize, now: u64, may_replace: bool) {
    let context = context::of_device(device);
    // SAFETY: the event lives as long as the context, and no capture is open or can begin.
    let record = || unsafe { driver::cuCtxRecordEvent(context.handle(), context.checkpoint()) };
    if let Some(mut pending) = PENDING[device].try_lock()
        && (pending.is_none() || may_replace)
        && capture::excluded(|| context.enter(record)) == Some(Ok(()))
    {
        *pending = Some(now);
    }
}

pub fn poll(device: usize) {
    let context = context::of_device(device);
    // SAFETY: the event lives as long as the context.
    let has_passed = || unsafe {
        driver::cuEventQuery(context.checkpoint())?;
        // It returns at once, but only a synchronize makes a pool notice frees that have finished.
        driver::cuEventSynchronize(context.checkpoint())
    };
    if let Some(mut pending) = PENDING[device].try_lock()
        && let Some(moment) = pending.take_if(|_| context.enter(has_passed).is_ok())
    {
        note(device, moment);
    }
}

pub fn is_any_pending() -> bool {
    PENDING.iter().any(|pending| pending.try_lock().is_none_or(|pending| pending.is_some()))
}

/// Whether the context has finished up to `moment`. If not, a later call may find that it has.
pub fn reach(device: usize, moment: u64, now: u64) -> bool {
    if finished_at(device) < moment {
        poll(device);
    }
    let has_reached = finished_at(device) >= moment;
    if !has_reached {
        start(device, now.max(moment));
    }
    has_reached
}

/// The context has ended, and with it its work and our event.
pub fn forget(device: usize, now: u64) {
    *PENDING[device].lock() = None;
    note(device, now);
}
