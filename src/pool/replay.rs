//! Leases that graphs record or wait on at each replay.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::event::PooledEvent;
use super::shared::GraphLease;
use super::slot::Recording;
use crate::deferred::StreamPosition;
use crate::{Backend, Error};

impl<B: Backend<Block = ()>> PooledEvent<B> {
    /// Keeps the event out of the pool while the result lives, even after this handle is dropped.
    /// From here on the lease's status is never cached or inferred from stream order.
    pub(crate) fn hold(&mut self) -> Arc<GraphLease<B>> {
        let shared = self.lease.share_with_graphs(|| Arc::new(GraphLease::<B>::new(None)));
        shared.downcast().expect("only this function shares a slot with graphs")
    }

    /// Like `record_by`, for a record that happens at each replay rather than now.
    ///
    /// # Safety
    /// The back end's events belong to no block, and may be destroyed in flight.
    pub(crate) unsafe fn record_in_replays(
        &mut self,
        stream: &B::Stream,
        enqueue: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let info = self.begin_record(self.backend().stream_info(stream))?;
        if !self.lease.is_replayed() {
            // SAFETY: passed on from the caller.
            unsafe { self.renew_event() }?;
        }
        let (position, outcome) = StreamPosition::of(&info, || enqueue(self));
        outcome.map(|()| self.lease.set_recording(Recording::Queued(position)))
    }

    /// Until the first replay, the old event would show its last owner's state and timestamp.
    ///
    /// # Safety
    /// As for `record_in_replays`.
    unsafe fn renew_event(&mut self) -> Result<(), Error> {
        let (shared, slot) = self.lease.source_and_item();
        // SAFETY: the events stand alone, so any index of any block will do.
        let fresh = unsafe { shared.backend.create_event(&mut (), &shared.block_spec(1), 0) }?;
        shared.created.fetch_add(1, Relaxed);
        shared.destroyed.fetch_add(1, Relaxed);
        // SAFETY: no graph holds the old event, and it may be destroyed in flight.
        unsafe { shared.backend.destroy_event(mem::replace(&mut slot.event, fresh)) }
    }
}
