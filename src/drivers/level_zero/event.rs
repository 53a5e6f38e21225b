//! A driver event and the appends that refer to it.

use std::sync::{Arc, Mutex};

use super::device::Device;
use super::list::Ticket;
use super::loader::Handle;
use crate::Error;
use crate::sync::lock;

/// One `ze_event_pool`.
pub struct Block {
    pub(super) handle: Handle,
    /// If the block is leaked, its context must be too.
    pub(super) _device: Arc<Device>,
}

pub struct Event {
    pub(super) handle: Handle,
    pub(super) pool: Handle,
    /// The latest signal.
    signal: Mutex<Option<Ticket>>,
    /// For a counter-based event, its last use on each list. The pool tracks no such event, but it
    /// still must not be destroyed in flight.
    uses: Option<Mutex<Vec<Ticket>>>,
}

impl Event {
    pub(super) fn new(handle: Handle, pool: Handle, counter_based: bool) -> Self {
        Self { handle, pool, signal: Mutex::new(None), uses: counter_based.then(Mutex::default) }
    }

    pub(super) fn note_signal(&self, ticket: Ticket) {
        self.note_use(&ticket);
        *lock(&self.signal) = Some(ticket);
    }

    pub(super) fn note_use(&self, ticket: &Ticket) {
        if let Some(mut uses) = self.uses.as_ref().map(lock) {
            uses.retain(|old| !old.is_known_passed() && !old.is_implied_by(ticket));
            uses.push(ticket.clone());
        }
    }

    /// Passes on the driver's answer about the latest signal, and learns from it.
    pub(super) fn note_answer(&self, is_complete: bool) -> bool {
        if is_complete && let Some(signal) = &*lock(&self.signal) {
            signal.note_passed();
        }
        is_complete
    }

    pub(super) fn is_signalled_before(&self, other: &Self) -> bool {
        // One lock at a time, because the two may be the same event.
        let other = lock(&other.signal).clone();
        lock(&self.signal)
            .as_ref()
            .zip(other)
            .is_some_and(|(ours, theirs)| ours.is_implied_by(&theirs))
    }

    /// Whether no list refers to a counter-based event. `query` asks about its latest signal.
    pub(super) fn is_unused(
        &self,
        query: impl FnOnce() -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let Some(uses) = self.uses.as_ref().map(lock) else { return Ok(true) };
        if uses.iter().all(Ticket::is_known_passed) {
            return Ok(true);
        }
        uses.iter().try_fold(query()?, |unused, ticket| Ok(unused && ticket.has_passed()?))
    }
}
