//! Recycling events.
//!
//! Only creates and destroys are saved. Every record, wait and query goes to the driver, so the order
//! of work never rests on our books. They decide one thing: when a destroyed event may be reissued,
//! which is once its last record has finished. Such an event acts as a new one, since a wait on it
//! waits for nothing, with two exceptions. It has a timestamp, so events that keep time are not
//! recycled. And a graph capture refuses it, which `wait` deals with.

pub mod arguments;
mod entries;
pub mod give_way;
mod parked;
mod payoff;

use std::ffi::c_uint;

use entries::Reuse;
pub use entries::remove_all_of as forget_context;
use gpu_event_pool::{EventPool, PooledEvent};
pub use parked::Parked;
use parked::Position;

use crate::backend::{Cuda, Slot};
use crate::context::{self, ContextKey};
use crate::driver::{
    self, CAPTURED_EVENT, EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING, Handle, INVALID_HANDLE,
    SUCCESS, Status, is_ready, output, relaxed,
};
use crate::report::EVENT_CALLS;
use crate::settings;
use crate::{capture, memory, stream};

/// One context's pools.
pub struct Pools {
    pub spinning: EventPool<Cuda>,
    blocking: EventPool<Cuda>,
}

impl Pools {
    pub fn new(context: ContextKey) -> Option<Self> {
        let pool =
            |blocks| EventPool::builder(Cuda(context)).prewarm(0).blocking_sync(blocks).build();
        Some(Self { spinning: pool(false).ok()?, blocking: pool(true).ok()? })
    }

    fn with_flags(&self, flags: c_uint) -> Option<&EventPool<Cuda>> {
        const BLOCKING: c_uint = EVENT_DISABLE_TIMING | EVENT_BLOCKING_SYNC;
        match flags {
            EVENT_DISABLE_TIMING => Some(&self.spinning),
            BLOCKING => Some(&self.blocking),
            _ => None,
        }
    }
}

/// An event that is out of its pool. Dropping it lets the pool reissue it.
struct Lease(PooledEvent<Cuda>);

impl Lease {
    #[inline]
    fn slot(&self) -> &Slot {
        // SAFETY: the slot lives as long as its pool, which the lease keeps alive.
        unsafe { &*self.0.raw() }
    }

    fn is_finished(&self) -> bool {
        // SAFETY: the event is ours, and its context is alive.
        self.slot().context.is_alive() && unsafe { has_finished(self.slot().handle()) }
    }

    /// Leaves the event to the driver and the program.
    fn give_up(self) -> Handle {
        self.slot().take()
    }

    #[cold]
    fn destroy(self) {
        let (context, event) = (self.slot().context, self.give_up());
        if let Some(entry) = entries::find(event) {
            entry.remove();
        }
        if context.is_alive() {
            // SAFETY: the event is alive, and nobody else has it.
            let _ = EVENT_CALLS.count_made(unsafe { driver::cuEventDestroy_v2(event) });
        }
    }
}

/// # Safety
/// `event` is alive.
unsafe fn has_finished(event: Handle) -> bool {
    // SAFETY: passed on from the caller.
    relaxed(|| is_ready(unsafe { driver::cuEventQuery(event) })) == Ok(true)
}

/// # Safety
/// `event` and `flags` are the arguments of `call`.
#[inline]
pub unsafe fn create(event: *mut Handle, flags: c_uint, call: impl Fn() -> Status) -> Status {
    EVENT_CALLS.count_seen();
    if settings::EVENTS.is_on()
        && !event.is_null()
        && payoff::count_create()
        && let Some(lent) = lend(flags)
    {
        // SAFETY: it is the caller's output.
        unsafe { event.write(lent) };
        return SUCCESS;
    }
    let status = EVENT_CALLS.count_made(memory::retrying(call));
    if status == SUCCESS {
        // If it has the handle of one of ours, that one was destroyed behind our back.
        // SAFETY: the driver has just written there.
        if let Some(entry) = entries::find(unsafe { *event }) {
            entry.remove();
        }
    }
    status
}

#[inline]
fn lend(flags: c_uint) -> Option<Handle> {
    let lease = Lease(context::with_current(|now| now.events.with_flags(flags)?.acquire().ok())?);
    let event = lease.slot().fill(flags).ok()?;
    match entries::find_or_add(event) {
        Some(entry) => entry.begin_loan(lease),
        None => _ = lease.give_up(),
    }
    Some(event)
}

#[inline]
pub fn destroy(event: Handle, call: impl FnOnce() -> Status) -> Status {
    EVENT_CALLS.count_seen();
    if let Some(entry) = entries::find(event) {
        // After a reset or a fault, or at exit, the program should hear what the driver has to say.
        if context::current_id() == Some(entry.context()) {
            // A second destroy must not reach an event that we mean to reissue.
            let Some(lease) = entry.end_loan() else { return INVALID_HANDLE };
            match entry.reuse() {
                Reuse::Now => drop(lease),
                Reuse::After { stream, position } => park(lease, stream, position),
                Reuse::Never => lease.destroy(),
            }
            return SUCCESS;
        }
        entry.remove();
    }
    EVENT_CALLS.count_made(call())
}

/// Leaves the event with the stream of its last record, until that has finished. If the stream has
/// ended, nothing would look at the event again, so it is destroyed instead.
#[inline(never)]
fn park(lease: Lease, stream: u64, position: Position) {
    let mut lease = Some(lease);
    stream::with_id(stream, |stream| lease.take().map(|lease| stream.parked.park(position, lease)));
    if let Some(lease) = lease {
        lease.destroy();
    }
}

/// # Safety
/// `event`, `stream` and `flags` are the arguments of `call`.
#[inline]
pub unsafe fn record(
    event: Handle,
    stream: Handle,
    flags: c_uint,
    call: impl Fn() -> Status,
) -> Status {
    let Some(entry) = entries::find(event) else { return call() };
    let follow = |stream: &stream::Stream| {
        entry.begin_record();
        let (position, status) = stream.parked.record(&call);
        entry.end_record((status == SUCCESS).then_some((stream.core.id, position)));
        status
    };
    // SAFETY: passed on from the caller.
    let followed = (flags == 0 && entry.is_worth_following())
        .then(|| unsafe { stream::with_handle(stream, follow) });
    followed.flatten().unwrap_or_else(|| record_unusually(event, call))
}

/// A record whose end we cannot follow.
pub fn record_unusually(event: Handle, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    if status == SUCCESS
        && let Some(entry) = entries::find(event)
    {
        entry.note_unusual_record();
    }
    status
}

/// A graph may record the event, or wait on it, long after the program has destroyed it.
pub fn never_reissue(event: Handle) {
    if let Some(entry) = entries::find(event) {
        entry.never_reissue();
    }
}

/// A capturing stream may wait on a new event, but not on a finished one. So if the program's event
/// has only its last owner's record, the call gets a new event in its place.
///
/// # Safety
/// `stream`, `event` and `flags` are the program's arguments to `call`.
#[inline]
pub unsafe fn wait(
    stream: Handle,
    event: Handle,
    flags: c_uint,
    call: impl FnOnce(Handle) -> Status,
) -> Status {
    payoff::count_wait();
    let Some(entry) = entries::find(event) else { return call(event) };
    if flags != 0 {
        // An external wait, which becomes a node of a graph.
        entry.never_reissue();
        return call(event);
    }
    // SAFETY: passed on from the caller. Nobody else has the substitute.
    unsafe {
        if !entry.is_recorded()
            && !capture::is_outside(stream)
            && let Some(substitute) = substitute_for(event, entry.context())
        {
            let status = call(substitute);
            let _ = driver::cuEventDestroy_v2(substitute);
            return status;
        }
    }
    call(event)
}

/// We may have missed a record, so the driver must agree that there is nothing to wait for.
///
/// # Safety
/// The program has passed `event` to the call in progress.
#[cold]
unsafe fn substitute_for(event: Handle, context: u64) -> Option<Handle> {
    let context = context::with_id(context)?.key;
    // SAFETY: passed on from the caller, and the outputs are ours.
    unsafe {
        // A query would invalidate the capture that an event was recorded in. Timing it does not.
        let time = || output(|time| driver::cuEventElapsedTime(time, event, event));
        if relaxed(time) == Err(CAPTURED_EVENT) || !has_finished(event) {
            return None;
        }
        context.enter(|| output(|new| driver::cuEventCreate(new, EVENT_DISABLE_TIMING))).ok()
    }
}
