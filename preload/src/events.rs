//! Recycling events.
//!
//! A destroyed event goes straight to a shelf, even if its last record is pending: CUDA lets a new record
//! replace that one, and waits that are already queued keep theirs. So the only thing that could tell it
//! from a new event is the old record, and only until its new owner records it. Until then, any question
//! about it is put to a *blank*: an event with the same flags that nobody ever records. The driver thus
//! gives its own answer for a new event, errors included.
//!
//! Unless noted, the atomics are relaxed. The program orders a record before the calls that should see it.

use std::ffi::c_uint;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::thread;

use crate::context::{self, Context, MOST_DEVICES};
use crate::driver::{
    self, CAPTURED_EVENT, Handle, INVALID_HANDLE, Output, SUCCESS, Status, output, relaxed,
};
use crate::process::{self, Phase};
use crate::shelves::Shelves;
use crate::table::{Entry, Table};
use crate::threads::{self, Lock, SHARDS};
use crate::{capture, give_way, order, report, settings};

/// With and without blocking and timing. Higher flags are for interprocess events, which we leave alone.
const KINDS: usize = 4;

// An event's state is one of these, or the serial of the stream that last recorded it.
/// The program has destroyed it.
const SHELVED: u64 = 0;
/// Its owner has not recorded it, but an earlier one may have.
const UNRECORDED: u64 = 1;
/// It is unrecorded, and one thread is changing that.
const CLAIMED: u64 = 2;
/// It was unrecorded when something got hold of it that can record it without our seeing.
const SHARED: u64 = 3;

static EVENTS: Table<Event, { 1 << 16 }> = Table::new();
/// By device and flags.
static SHELVES: [Lock<Shelves<(u8, u8), Handle>>; SHARDS] =
    [const { Lock::new(Shelves::new()) }; SHARDS];
static BLANKS: [[AtomicUsize; KINDS]; MOST_DEVICES] =
    [const { [const { AtomicUsize::new(0) }; KINDS] }; MOST_DEVICES];

struct Event {
    state: AtomicU64,
    device: AtomicU8,
    flags: AtomicU8,
    /// Its creator's shard, to which it returns. Otherwise one thread's events would pile up at another's.
    home: AtomicU8,
}

impl Entry for Event {
    const BLANK: Self = Self {
        state: AtomicU64::new(0),
        device: AtomicU8::new(0),
        flags: AtomicU8::new(0),
        home: AtomicU8::new(0),
    };
}

impl Event {
    #[inline]
    fn device(&self) -> usize {
        self.device.load(Relaxed).into()
    }

    #[inline]
    fn blank(&self) -> Handle {
        Handle(BLANKS[self.device()][usize::from(self.flags.load(Relaxed))].load(Relaxed))
    }

    /// Gives the state, and if that is `UNRECORDED`, leaves it `CLAIMED` until the caller sets another.
    /// Otherwise a record that we make as we step aside could overwrite one of the program's.
    #[inline]
    fn claim(&self) -> u64 {
        loop {
            // Acquire, with the release in `set`.
            match self.state.load(Acquire) {
                CLAIMED => thread::yield_now(),
                UNRECORDED => {
                    if self.state.compare_exchange(UNRECORDED, CLAIMED, Acquire, Relaxed).is_ok() {
                        return UNRECORDED;
                    }
                }
                state => return state,
            }
        }
    }

    #[inline]
    fn set(&self, state: u64) {
        // Release, with the loads in `claim`.
        self.state.store(state, Release);
    }

    #[inline]
    fn is_surely_unrecorded(&self) -> bool {
        matches!(self.state.load(Relaxed), UNRECORDED | CLAIMED)
            && !process::has_reached(Phase::Aside)
    }
}

#[inline]
pub fn create(event: Output<Handle>, flags: c_uint, call: impl FnOnce() -> Status) -> Status {
    let is_wanted = settings::EVENTS.is_on() && (flags as usize) < KINDS;
    let context = is_wanted.then(context::current).flatten();
    let take = || {
        let key = (context?.device as u8, flags as u8);
        let handle = SHELVES[threads::shard()].lock().take_newest(&key)?;
        EVENTS.get(handle)?.set(UNRECORDED);
        Some(handle)
    };
    let make = || {
        let Some(context) = context else { return call() };
        give_way::while_creating(|| {
            let status = call();
            event.written(status).and_then(|handle| list(handle, context, flags));
            status
        })
    };
    report::EVENTS.creates.serve(|| event.answer(take), make)
}

#[cold]
fn list(handle: Handle, context: &Context, flags: c_uint) -> Option<()> {
    let blank = &BLANKS[context.device][flags as usize];
    if blank.load(Relaxed) == 0 {
        // SAFETY: the output is ours. If threads race, the spare blanks last until the context ends.
        blank
            .store(output(|blank| unsafe { driver::cuEventCreate(blank, flags) }).ok()?.0, Relaxed);
    }
    EVENTS.insert(handle, |event| {
        event.device.store(context.device as u8, Relaxed);
        event.flags.store(flags as u8, Relaxed);
        event.home.store(threads::shard() as u8, Relaxed);
        event.set(UNRECORDED);
    });
    Some(())
}

#[inline]
pub fn destroy(handle: Handle, call: impl FnOnce() -> Status) -> Status {
    let event = EVENTS.get(handle);
    let shelve = || {
        let event = event?;
        context::current()?;
        let mut shelves = SHELVES[usize::from(event.home.load(Relaxed))].lock();
        matches!(event.state.load(Relaxed), UNRECORDED | order::FIRST_SERIAL..).then(|| {
            event.set(SHELVED);
            shelves.put((event.device.load(Relaxed), event.flags.load(Relaxed)), handle);
            SUCCESS
        })
    };
    let really_destroy = || match event {
        Some(event) if event.claim() == SHELVED => INVALID_HANDLE,
        Some(event) => {
            forget(handle, event);
            call()
        }
        None => call(),
    };
    report::EVENTS.destroys.serve(shelve, really_destroy)
}

/// Leaves the event to the program and the driver.
#[cold]
fn forget(handle: Handle, event: &Event) {
    event.set(SHARED);
    EVENTS.remove(handle);
}

/// # Safety
/// `stream` is the argument of `call`.
#[inline]
pub unsafe fn record(handle: Handle, stream: Handle, call: impl FnOnce() -> Status) -> Status {
    let Some(event) = EVENTS.get(handle) else { return call() };
    let before = event.claim();
    if before == SHELVED {
        return INVALID_HANDLE;
    }
    // SAFETY: passed on from the caller.
    let is_ours_alone = before != SHARED && !unsafe { capture::includes(stream) };
    let status = call();
    // The driver has checked that the stream is of the event's context.
    let serial = || {
        order::with_stream(stream, context::of_device(event.device()), |stream| {
            Some(stream.serial())
        })
    };
    if status != SUCCESS {
        // Another thread's record must not be undone, so only a claim is.
        let _ = event.state.compare_exchange(CLAIMED, before, Release, Relaxed);
    } else if is_ours_alone && let Some(serial) = serial() {
        event.set(serial);
    } else {
        forget(handle, event);
    }
    status
}

/// The event to ask in this one's place.
#[inline]
pub fn or_blank(handle: Handle) -> Handle {
    EVENTS.get(handle).filter(|event| event.is_surely_unrecorded()).map_or(handle, Event::blank)
}

/// A wait does nothing if the event is unrecorded, or was recorded on the waiting stream.
///
/// # Safety
/// The arguments are those of the program's call, which `call` makes for the event that it is given.
#[inline]
pub unsafe fn wait(
    stream: Handle,
    handle: Handle,
    flags: c_uint,
    call: impl FnOnce(Handle) -> Status,
) -> Status {
    let skip = || {
        let state = EVENTS.get(handle)?.state.load(Relaxed);
        order::with_stream(stream, context::current()?, |waiter| {
            let is_needless =
                state == UNRECORDED || state == waiter.serial() && waiter.is_in_order();
            // SAFETY: passed on from the caller.
            (is_needless && flags == 0 && !unsafe { capture::includes(stream) }).then_some(SUCCESS)
        })
    };
    let really_wait = || {
        if flags != 0 {
            // It becomes a graph's node, which will wait for whichever record is the latest at each replay.
            share(handle);
            return call(handle);
        }
        let needs_blank = |event: &&Event| {
            // An event that was shared unrecorded may still have only an earlier owner's record. A capture
            // refuses a wait on that, where it would accept a new event. If the driver says that there is
            // nothing to wait for, the blank is as good, whoever made the record.
            let is_doubtful = matches!(event.state.load(Relaxed), UNRECORDED | SHARED);
            // SAFETY: passed on from the caller.
            event.is_surely_unrecorded()
                || is_doubtful && unsafe { capture::includes(stream) && has_finished(handle) }
        };
        call(EVENTS.get(handle).filter(needs_blank).map_or(handle, Event::blank))
    };
    report::EVENTS.uses.serve(skip, really_wait)
}

/// # Safety
/// The event is alive.
#[cold]
unsafe fn has_finished(event: Handle) -> bool {
    // A query would invalidate a capture that had recorded the event. The time is asked only for its error,
    // which tells of that harmlessly.
    // SAFETY: passed on from the caller.
    relaxed(|| unsafe {
        match output(|time| driver::cuEventElapsedTime(time, event, event)) {
            Err(CAPTURED_EVENT) => Err(CAPTURED_EVENT),
            _ => driver::cuEventQuery(event),
        }
    })
    .is_ok()
}

/// Something is about to get hold of the event that can record it or wait for it without our seeing, such
/// as a graph. It will never be recycled. No blank can stand in for it there, so an earlier owner's
/// pending record is replaced by one that finishes at once.
#[cold]
pub fn share(handle: Handle) {
    let Some(event) = EVENTS.get(handle) else { return };
    match event.claim() {
        SHELVED | SHARED => {}
        UNRECORDED => {
            let context = context::of_device(event.device());
            // `share_all` races with the program, which may have destroyed the event between our lookup and
            // our claim. The entry may then be another event's.
            let is_still_listed = EVENTS.get(handle).is_some_and(|now| std::ptr::eq(now, event));
            // SAFETY: it is listed, and our claim holds off its destroy. The context has been entered.
            let _ = context.enter(|| unsafe {
                if is_still_listed && driver::cuEventQuery(handle).is_err() {
                    driver::cuEventRecord(handle, context.idle_stream())?;
                    context.finish_idle_stream()?;
                }
                Ok(())
            });
            event.set(SHARED);
        }
        _ => forget(handle, event),
    }
}

pub fn share_all() {
    let unrecorded = EVENTS.iter().filter(|(_, event)| event.state.load(Relaxed) == UNRECORDED);
    unrecorded.for_each(|(handle, _)| share(handle));
}

pub fn forget_context(context: &Context) {
    for shelves in &SHELVES {
        shelves.lock().remove_where(|&(device, _)| usize::from(device) == context.device);
    }
    let ended = EVENTS.iter().filter(|(_, event)| event.device() == context.device);
    ended.for_each(|(handle, event)| forget(handle, event));
    BLANKS[context.device].iter().for_each(|blank| blank.store(0, Relaxed));
}
