//! Recording a leased event, and readying it for that if it has been recorded before.

use std::mem;

use super::event::PooledEvent;
use super::shared::PoolShared;
use super::slot::{Recording, ResetOutcome, ReuseState};
use crate::backend::{ReuseRule, StreamInfo};
use crate::deferred::StreamPosition;
use crate::{Backend, Error};

impl<B: Backend> PooledEvent<B> {
    /// Makes the lease stand for the work that `stream` holds now. After an error it is unrecorded.
    ///
    /// It may be called again. If the old event then cannot be reset yet, the lease takes another,
    /// so [`raw`](Self::raw) may change and the call may give [`Error::Exhausted`].
    ///
    /// # Errors
    /// [`Error::WrongContext`] for another context's stream, [`Error::Captured`] if the stream is
    /// capturing and the back end cannot record there, and the driver's errors.
    #[inline]
    pub fn record(&mut self, stream: &B::Stream) -> Result<(), Error> {
        self.record_described(stream, self.backend().stream_info(stream))
    }

    /// Like `record`, for a caller that has asked for the stream's description itself.
    #[inline]
    fn record_described(
        &mut self,
        stream: &B::Stream,
        info: Result<StreamInfo, Error>,
    ) -> Result<(), Error> {
        // SAFETY: `record_by` passes our own reusable event, once it has checked the stream.
        self.record_by(info, |backend, event| unsafe { backend.record(event, stream) })
    }

    /// Like `record_described`, for a caller that knows the order of its own events. Unless a reset
    /// needs it, the event gets no position, which spares a shared write.
    #[inline]
    pub(crate) fn record_unordered(
        &mut self,
        stream: &B::Stream,
        info: &StreamInfo,
    ) -> Result<(), Error> {
        if self.backend().reuse_rule() == ReuseRule::ExplicitReset || info.capture.is_some() {
            return self.record_described(stream, Ok(*info));
        }
        self.begin_record(Ok(*info))?;
        // SAFETY: `begin_record` has checked the stream, and left us a reusable event.
        unsafe { self.backend().record(self.event(), stream) }?;
        self.lease.set_recording(Recording::Queued(StreamPosition::anywhere(info)));
        Ok(())
    }

    /// Like `record`, with `enqueue` in the place of `Backend::record` and under its contract.
    #[inline]
    pub(crate) fn record_by(
        &mut self,
        info: Result<StreamInfo, Error>,
        enqueue: impl FnOnce(&B, &B::Event) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let info = self.begin_record(info)?;
        let (shared, slot) = self.lease.source_and_item();
        let (position, outcome) =
            StreamPosition::of(&info, || enqueue(&shared.backend, &slot.event));
        outcome?;
        if shared.backend.reuse_rule() == ReuseRule::ExplicitReset {
            slot.track_signal(position);
        }
        slot.set_recording(match info.capture {
            Some(capture) => Recording::Captured { stream: info.id, capture },
            None => Recording::Queued(position),
        });
        Ok(())
    }

    /// Leaves the lease unrecorded, with an event that the described stream may record.
    #[inline]
    pub(super) fn begin_record(
        &mut self,
        info: Result<StreamInfo, Error>,
    ) -> Result<StreamInfo, Error> {
        self.lease.forget_recording();
        let info = info?;
        if info.is_foreign {
            return Err(Error::WrongContext);
        }
        // A captured signal never lands, so nothing could say when to reset the event.
        if info.capture.is_some() && self.backend().reuse_rule() == ReuseRule::ExplicitReset {
            return Err(Error::Captured);
        }
        if self.lease.reuse != ReuseState::Ready {
            self.reset_or_replace()?;
        }
        Ok(info)
    }

    #[inline(never)]
    fn reset_or_replace(&mut self) -> Result<(), Error> {
        let (shared, slot) = self.lease.source_and_item();
        let reset = slot.try_reset(&shared.backend);
        if !matches!(reset, ResetOutcome::Clean) {
            let fresh = self.lease.list().acquire()?;
            PoolShared::set_aside(mem::replace(&mut self.lease, fresh), reset);
        }
        Ok(())
    }
}
