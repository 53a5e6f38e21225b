//! What we know about each event that we have lent, found by the driver's handle.
//!
//! The driver creates and destroys an event in 200 ns, so a map with locks would use up most of the
//! gain. This table has a fixed size instead, and an event that finds no room is not recycled.
//!
//! All accesses are relaxed unless they say otherwise. The program orders its create, records and
//! destroy of an event, and the pool orders one loan after another. Only two records of one event can
//! race. Only the driver knows which came last, so such an event is not reissued.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize};

use gpu_event_pool::PooledEvent;

use super::Lease;
use super::parked::Position;
use crate::driver::Handle;

const PLACES: usize = 1 << 16;
/// How many neighbouring places an event may take.
const CHOICES: usize = 4;
/// Following a record costs about half of what reissuing the event saves, and an event that has had
/// this many is likely to get more: it may belong to a model's weights.
const MOST_RECORDS_FOLLOWED: u8 = 16;

/// The event in each place, or null. They are kept apart from the entries so that a search reads one
/// cache line. Taking a place acquires, with the release in `Entry::remove`.
static EVENTS: [AtomicUsize; PLACES] = [const { AtomicUsize::new(0) }; PLACES];
/// Its pages are not touched until they are used.
static ENTRIES: [Entry; PLACES] = [const { Entry::new() }; PLACES];

#[repr(align(64))]
pub struct Entry {
    context: AtomicU64,
    /// The token of the lease while the program has the event, and otherwise null.
    lease: AtomicPtr<c_void>,
    /// The records that we have seen in this loan, up to `MOST_RECORDS_FOLLOWED`.
    records: AtomicU8,
    /// Whether a record is inside the driver.
    is_recording: AtomicBool,
    /// Whether we can tell when nothing will signal it any more.
    is_reusable: AtomicBool,
    /// The last record.
    stream: AtomicU64,
    start: AtomicU64,
    end: AtomicU64,
}

/// When an event may be reissued.
pub enum Reuse {
    Now,
    After { stream: u64, position: Position },
    Never,
}

/// The places that an event may take.
///
/// A handle is a heap address, and events that are made together lie together. Within each MiB, places
/// follow addresses, so those events share cache lines here too. Each MiB starts at a hashed offset, so
/// that the heaps of different threads do not compete for the same places.
#[inline]
fn places(event: Handle) -> Range<usize> {
    const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;
    let region = (event.0 >> 20).wrapping_mul(GOLDEN_RATIO) >> 48;
    let first = ((event.0 >> 5) + region) % PLACES / CHOICES * CHOICES;
    first..first + CHOICES
}

#[inline]
pub fn find(event: Handle) -> Option<&'static Entry> {
    let place = places(event).find(|&place| EVENTS[place].load(Relaxed) == event.0)?;
    (event != Handle::NULL).then(|| &ENTRIES[place])
}

#[inline]
pub fn find_or_add(event: Handle) -> Option<&'static Entry> {
    let take =
        |&place: &usize| EVENTS[place].compare_exchange(0, event.0, Acquire, Relaxed).is_ok();
    find(event).or_else(|| places(event).find(take).map(|place| &ENTRIES[place]))
}

pub fn remove_all_of(context: u64) {
    ENTRIES.iter().filter(|entry| entry.context() == context).for_each(Entry::remove);
}

impl Entry {
    const fn new() -> Self {
        Self {
            context: AtomicU64::new(0),
            lease: AtomicPtr::new(ptr::null_mut()),
            records: AtomicU8::new(0),
            is_recording: AtomicBool::new(false),
            is_reusable: AtomicBool::new(false),
            stream: AtomicU64::new(0),
            start: AtomicU64::new(0),
            end: AtomicU64::new(0),
        }
    }

    /// The id of the event's context.
    #[inline]
    pub fn context(&self) -> u64 {
        // Kept plus one, so that a free place belongs to no context.
        self.context.load(Relaxed).wrapping_sub(1)
    }

    #[inline]
    pub(super) fn begin_loan(&self, lease: Lease) {
        // An earlier event with this handle may have been destroyed behind our back.
        if !self.lease.load(Relaxed).is_null() {
            self.end_loan().map(Lease::give_up);
        }
        self.context.store(lease.slot().context.id.wrapping_add(1), Relaxed);
        self.records.store(0, Relaxed);
        self.is_reusable.store(true, Relaxed);
        // Release, with the swap in `end_loan`.
        self.lease.store(lease.0.into_raw().as_ptr(), Release);
    }

    /// `None` if the program does not have the event.
    #[inline]
    pub(super) fn end_loan(&self) -> Option<Lease> {
        // Acquire, with the store in `begin_loan`: the end of a context may get here on any thread.
        let token = NonNull::new(self.lease.swap(ptr::null_mut(), Acquire))?;
        // SAFETY: the token is from `begin_loan`, and the swap gives it to one caller.
        Some(Lease(unsafe { PooledEvent::from_raw(token) }))
    }

    /// Leaves the event to the driver and the program.
    #[cold]
    pub fn remove(&self) {
        self.end_loan().map(Lease::give_up);
        self.context.store(0, Relaxed);
        let place = (ptr::from_ref(self).addr() - ENTRIES.as_ptr().addr()) / size_of::<Self>();
        // Release, with the exchange in `find_or_add`.
        EVENTS[place].store(0, Release);
    }

    #[inline]
    pub fn begin_record(&self) {
        // Acquire, with the store in `end_record`, so that a later record's position is written later.
        if self.is_recording.swap(true, Acquire) {
            self.never_reissue();
        }
    }

    /// Takes the stream and the position of the record, unless it failed.
    #[inline]
    pub fn end_record(&self, made: Option<(u64, Position)>) {
        if let Some((stream, position)) = made {
            self.stream.store(stream, Relaxed);
            self.start.store(position.start, Relaxed);
            self.end.store(position.end, Relaxed);
            self.records.store(self.records.load(Relaxed).saturating_add(1), Relaxed);
        }
        // Release, with the swap in `begin_record`.
        self.is_recording.store(false, Release);
    }

    /// A record that we cannot follow.
    pub fn note_unusual_record(&self) {
        self.never_reissue();
        self.records.store(MOST_RECORDS_FOLLOWED, Relaxed);
    }

    pub fn never_reissue(&self) {
        self.is_reusable.store(false, Relaxed);
    }

    #[inline]
    pub fn is_recorded(&self) -> bool {
        self.records.load(Relaxed) != 0
    }

    #[inline]
    pub fn is_worth_following(&self) -> bool {
        self.records.load(Relaxed) < MOST_RECORDS_FOLLOWED
    }

    #[inline]
    pub fn reuse(&self) -> Reuse {
        let position = Position { start: self.start.load(Relaxed), end: self.end.load(Relaxed) };
        match (self.is_reusable.load(Relaxed), self.is_recorded()) {
            (false, _) => Reuse::Never,
            (true, false) => Reuse::Now,
            (true, true) => Reuse::After { stream: self.stream.load(Relaxed), position },
        }
    }
}
