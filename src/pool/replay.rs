//! Leases that graphs record or wait on at each replay.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::slot::{Bequest, Recording, Tie};
use crate::cuda::Cuda;
use crate::place::Place;
use crate::sync::{Arc, Mutex};
use crate::{Backend, Error, PooledEvent};

impl PooledEvent<Cuda> {
    /// Keeps the event out of the pool while the result lives, even after this handle is dropped.
    /// From here on the lease's status is never cached or inferred from stream order.
    pub(crate) fn hold(&mut self) -> Arc<Bequest<Cuda>> {
        if let Some(Tie::Replayed(hold)) = self.lease.tie.as_deref() {
            return Arc::clone(hold);
        }
        let hold = Arc::new(Mutex::new(None));
        self.lease.tie = Some(Box::new(Tie::Replayed(Arc::clone(&hold))));
        hold
    }

    /// Like `record_by`, for a record that happens at each replay rather than now.
    pub(crate) fn record_in_replays(
        &mut self,
        stream: &<Cuda as Backend>::Stream,
        enqueue: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let info = self.begin_record(self.backend().stream_info(stream))?;
        if !self.lease.is_replayed() {
            self.renew_event()?;
        }
        let (place, outcome) = Place::of(&info, || enqueue(self));
        outcome.map(|()| self.lease.set_recording(Recording::Queued(place)))
    }

    /// Until the first replay, the old event would show its last owner's state and timestamp.
    fn renew_event(&mut self) -> Result<(), Error> {
        let (events, slot) = self.lease.source_and_item();
        // SAFETY: CUDA events stand alone, so any index of any block will do.
        let fresh = unsafe { events.backend.create_event(&mut (), &events.block_spec(1), 0) }?;
        events.created.fetch_add(1, Relaxed);
        events.destroyed.fetch_add(1, Relaxed);
        // SAFETY: no graph holds the old event, and CUDA lets one be destroyed in flight.
        unsafe { events.backend.destroy_event(mem::replace(&mut slot.event, fresh)) }
    }
}
