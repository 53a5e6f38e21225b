//! A pooled event of either kind, and the appends that refer to it.
//!
//! On Iris Xe and Arc A, Intel's driver signals a counter-based event with a bare store, which can
//! land while the work's writes are still in the device's cache. Its own host wait flushes that cache,
//! but behind all later work. So each such signal is followed by an ack, which does flush, and the
//! event is complete only once that has fired.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::device::Device;
use super::driver_event::DriverEvent;
use super::list::{List, Ticket};
use crate::Error;
use crate::sync::lock;

#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct Event {
    pub(super) driver_event: Arc<DriverEvent>,
    /// The stream id and position of the latest signal. The lease orders all access to them.
    signalled_at: [AtomicU64; 2],
    /// Only a counter-based event has these. The pool does not track its uses, since it may be reused in
    /// flight. We do, because it must not be destroyed in flight.
    uses: Option<Box<Mutex<Uses>>>,
}

#[derive(Default)]
struct Uses {
    latest_signal: Option<Ticket>,
    /// The last signal or wait on each list.
    last_on_each_list: SmallVec<[Ticket; 2]>,
}

impl Uses {
    fn note(&mut self, ticket: &Ticket) {
        self.last_on_each_list.retain(|old| !old.is_known_passed() && !old.is_implied_by(ticket));
        self.last_on_each_list.push(ticket.clone());
    }
}

impl Event {
    pub(super) fn new(driver_event: Arc<DriverEvent>, counter_based: bool) -> Self {
        let uses = counter_based.then(Box::default);
        Self { driver_event, signalled_at: Default::default(), uses }
    }

    /// Runs `append`, which has `list` signal the event.
    #[inline]
    pub(super) fn signal_by(
        &self,
        list: &Arc<List>,
        append: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.uses.is_some() {
            return self.signal_tracked_by(list, append).map(drop);
        }
        let position = self.driver_event.signal_by(list.id, || list.append(append))?;
        self.note_position(list, position);
        Ok(())
    }

    /// Like `signal_by`, with a ticket for the append.
    pub(super) fn signal_tracked_by(
        &self,
        list: &Arc<List>,
        append: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        let ticket = self.driver_event.signal_by(list.id, || list.append_tracked(append))?;
        self.note_position(list, ticket.position);
        if let Some(mut uses) = self.uses.as_deref().map(lock) {
            uses.note(&ticket);
            uses.latest_signal = Some(ticket.clone());
        }
        Ok(ticket)
    }

    #[inline]
    fn note_position(&self, list: &List, position: u64) {
        self.signalled_at[0].store(list.id.bits(), Relaxed);
        self.signalled_at[1].store(position, Relaxed);
    }

    pub(super) fn note_wait(&self, ticket: &Ticket) {
        if let Some(mut uses) = self.uses.as_deref().map(lock) {
            uses.note(ticket);
        }
    }

    /// Whether the latest signal has landed, and the writes before it are visible.
    #[inline]
    pub(super) fn query(&self, device: &Device) -> Result<bool, Error> {
        if let Some(uses) = self.uses.as_deref().map(lock)
            && let Some(signal) = &uses.latest_signal
            && !signal.has_passed()?
        {
            return Ok(false);
        }
        // A counter-based event is asked too, since that is when the driver frees its bookkeeping.
        self.driver_event.query(device)
    }

    /// Whether both were last signalled on one list, and this one no later.
    pub(super) fn is_signalled_before(&self, other: &Self) -> bool {
        let [[our_list, ours], [their_list, theirs]] =
            [self, other].map(|event| event.signalled_at.each_ref().map(|word| word.load(Relaxed)));
        our_list == their_list && ours <= theirs
    }

    /// Whether no list refers to a counter-based event.
    pub(super) fn is_unused(&self) -> Result<bool, Error> {
        let Some(uses) = self.uses.as_deref().map(lock) else { return Ok(true) };
        let mut tickets = uses.last_on_each_list.iter();
        tickets.try_fold(true, |unused, ticket| Ok(unused && ticket.has_passed()?))
    }
}
