//! Recycling events.
//!
//! Only creates and destroys are saved. Every record, wait and query goes to the driver, so the order
//! of work never rests on our books. They decide one thing: when a destroyed event may be reissued,
//! which is once its last record has finished. Such an event acts as a new one, since a wait on it
//! waits for nothing, with two exceptions. It has a timestamp, so events that keep time are not
//! recycled. And a graph capture refuses it, which `observe` deals with.

pub mod arguments;
pub mod give_way;
mod parked;

use std::ffi::c_uint;
use std::mem;
use std::sync::{Arc, LazyLock};

use gpu_event_pool::{EventPool, PooledEvent};
pub use parked::Parked;
use parked::Position;

use crate::backend::{Cuda, Slot};
use crate::context::{self, Life};
use crate::driver::{
    self, CAPTURED_EVENT, EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING, Handle, INVALID_HANDLE,
    SUCCESS, Status, is_ready, output, relaxed,
};
use crate::report::EVENT_CALLS;
use crate::settings::SETTINGS;
use crate::stream::{self, Stream};
use crate::{Table, capture, new_table};

/// Every event that we have lent to the program, until it is really destroyed.
static EVENTS: LazyLock<Table<Handle, Entry>> = LazyLock::new(new_table);

struct Entry {
    life: Life,
    /// `None` while the event is back with us.
    loan: Option<Loan>,
}

struct Loan {
    event: Lease,
    is_recorded: bool,
    finish: Finish,
}

/// How we can tell that nothing will signal an event any more.
enum Finish {
    Already,
    After(Arc<Stream>, Position),
    /// We cannot, as when a graph refers to it. It will be destroyed rather than reissued.
    Unknown,
}

/// One context's pools.
pub struct Pools {
    pub spinning: EventPool<Cuda>,
    blocking: EventPool<Cuda>,
}

impl Pools {
    pub fn new(life: Life) -> Option<Self> {
        let pool = |blocks| EventPool::builder(Cuda(life)).prewarm(0).blocking_sync(blocks).build();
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
        self.slot().life.is_alive() && unsafe { has_finished(self.slot().handle()) }
    }

    /// Leaves the event to the driver and the program.
    fn give_up(self) -> Handle {
        self.slot().take()
    }

    fn destroy(self) {
        let (life, event) = (self.slot().life, self.give_up());
        EVENTS.remove(&event);
        if life.is_alive() {
            // SAFETY: the event is alive, and nobody else has it.
            let _ = EVENT_CALLS.count_made(unsafe { driver::cuEventDestroy_v2(event) });
        }
    }
}

impl Entry {
    fn give_up(self) {
        self.loan.map(|loan| loan.event.give_up());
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
pub unsafe fn create(event: *mut Handle, flags: c_uint, call: impl FnOnce() -> Status) -> Status {
    EVENT_CALLS.count_seen();
    if SETTINGS.recycles_events
        && !event.is_null()
        && let Some(lent) = lend(flags)
    {
        // SAFETY: it is the caller's output.
        unsafe { event.write(lent) };
        return SUCCESS;
    }
    // SAFETY: passed on from the caller.
    unsafe { created_by_driver(EVENT_CALLS.count_made(call()), event) }
}

#[inline]
fn lend(flags: c_uint) -> Option<Handle> {
    let event = Lease(context::with_current(|now| now.events.with_flags(flags)?.acquire().ok())?);
    let (life, handle) = (event.slot().life, event.slot().fill(flags).ok()?);
    let loan = Some(Loan { event, is_recorded: false, finish: Finish::Already });
    if let Some(stale) = EVENTS.insert(handle, Entry { life, loan }) {
        stale.give_up();
    }
    Some(handle)
}

/// If the new event has the handle of one of ours, that one was destroyed behind our back.
///
/// # Safety
/// `event` is the output of a call that gave `status`.
pub unsafe fn created_by_driver(status: Status, event: *mut Handle) -> Status {
    if status == SUCCESS
        // SAFETY: the driver has just written there.
        && let Some((_, stale)) = EVENTS.remove(unsafe { &*event })
    {
        stale.give_up();
    }
    status
}

#[inline]
pub fn destroy(event: Handle, call: impl FnOnce() -> Status) -> Status {
    EVENT_CALLS.count_seen();
    let found = EVENTS.get_mut(&event).map(|mut entry| (entry.life, entry.loan.take()));
    let Some((life, loan)) = found else { return EVENT_CALLS.count_made(call()) };
    match (life.is_alive(), loan) {
        // A second destroy must not reach an event that we mean to reissue.
        (true, None) => return INVALID_HANDLE,
        (true, Some(Loan { finish: Finish::Already, .. })) => {}
        (true, Some(Loan { event, finish: Finish::After(stream, position), .. })) => {
            stream.parked.park(position, event);
        }
        (_, loan) => {
            EVENTS.remove(&event);
            Entry { life, loan }.give_up();
            return EVENT_CALLS.count_made(call());
        }
    }
    SUCCESS
}

/// # Safety
/// `event`, `stream` and `flags` are the arguments of `call`.
#[inline]
pub unsafe fn record(
    event: Handle,
    stream: Handle,
    flags: c_uint,
    call: impl FnOnce() -> Status,
) -> Status {
    let is_followed = SETTINGS.recycles_events && flags == 0 && EVENTS.contains_key(&event);
    // SAFETY: passed on from the caller.
    let Some(stream) = is_followed.then(|| unsafe { stream::find(stream) }).flatten() else {
        return record_unusually(event, call);
    };
    let (position, status) = stream.parked.record(call);
    let finish = if status == SUCCESS { Finish::After(stream, position) } else { Finish::Unknown };
    update(event, status == SUCCESS, finish);
    status
}

/// A record whose end we cannot follow.
pub fn record_unusually(event: Handle, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    update(event, status == SUCCESS, Finish::Unknown);
    status
}

/// A graph may record the event, or wait on it, long after the program has destroyed it.
pub fn never_reissue(event: Handle) {
    update(event, false, Finish::Unknown);
}

#[inline]
fn update(event: Handle, is_recorded: bool, mut finish: Finish) {
    if let Some(mut entry) = EVENTS.get_mut(&event)
        && let Some(loan) = &mut entry.loan
    {
        loan.is_recorded |= is_recorded;
        if !matches!(loan.finish, Finish::Unknown) {
            // Swapped, so that the old stream is dropped after the table is unlocked.
            mem::swap(&mut loan.finish, &mut finish);
        }
    }
}

/// Makes a wait or a query. A capture allows these on a new event but not on a finished one, so if
/// the program's event only has its last owner's record, the call gets a new event in its place.
///
/// # Safety
/// `event` is the program's argument to `call`.
#[inline]
pub unsafe fn observe(event: Handle, call: impl FnOnce(Handle) -> Status) -> Status {
    // SAFETY: passed on from the caller.
    match capture::is_any_under_way().then(|| unsafe { substitute_for(event) }).flatten() {
        None => call(event),
        Some(substitute) => {
            let status = call(substitute);
            // SAFETY: nobody else has it.
            let _ = unsafe { driver::cuEventDestroy_v2(substitute) };
            status
        }
    }
}

/// We may have missed a record, so the driver must agree that there is nothing to wait for.
///
/// # Safety
/// As for `observe`.
#[cold]
unsafe fn substitute_for(event: Handle) -> Option<Handle> {
    let is_unrecorded = |entry: &Entry| entry.loan.as_ref().is_some_and(|loan| !loan.is_recorded);
    let life = EVENTS.get(&event).filter(|entry| is_unrecorded(entry))?.life;
    // SAFETY: the event is alive if its context is, and the outputs are ours.
    unsafe {
        // A query would invalidate the capture that an event was recorded in. Timing it does not.
        let time = || output(|time| driver::cuEventElapsedTime(time, event, event));
        if !life.is_alive() || relaxed(time) == Err(CAPTURED_EVENT) || !has_finished(event) {
            return None;
        }
        life.enter(|| output(|new| driver::cuEventCreate(new, EVENT_DISABLE_TIMING))).ok()
    }
}

/// # Safety
/// `event` and `flags` are the program's arguments to `call`.
#[inline]
pub unsafe fn wait(event: Handle, flags: c_uint, call: impl FnOnce(Handle) -> Status) -> Status {
    if flags != 0 {
        // An external wait, which becomes a node of a graph.
        never_reissue(event);
        return call(event);
    }
    // SAFETY: passed on from the caller.
    unsafe { observe(event, call) }
}

pub fn forget_context(life: Life) {
    let events: Vec<_> =
        EVENTS.iter().filter(|entry| entry.life == life).map(|entry| *entry.key()).collect();
    for event in events {
        if let Some((_, entry)) = EVENTS.remove_if(&event, |_, entry| entry.life == life) {
            entry.give_up();
        }
    }
}
