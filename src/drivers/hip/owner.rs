//! Letting go of a stream's owner only when the stream's work is done.
//!
//! The owner's drop may call `hipStreamDestroy`, which waits for that work, and would hold up the
//! cleanup thread. Worse, HIP forgets the stream before it waits, and meanwhile skips any wait by
//! another stream on its events.

use std::mem::ManuallyDrop;

use super::event::Event;
use super::stream::Stream;
use crate::deferred::{Cleanup, ThreadRole, finish_or_defer};
use crate::error::Error;
use crate::sync::Origin;

/// Whatever keeps a stream alive. Dropping this never waits.
pub(super) struct Owner {
    /// Taken only by `drop`.
    release: Option<Release>,
    origin: Origin,
}

struct Release {
    stream: Stream,
    owner: ManuallyDrop<Box<dyn Send + Sync>>,
    /// An event after the work that the stream held at the drop. Waiting for an idle stream instead
    /// could take for ever, because other owners may keep it busy.
    last_work: Option<Event>,
}

impl Owner {
    pub(super) fn new(stream: Stream, owner: impl Send + Sync + 'static) -> Self {
        let release =
            Release { stream, owner: ManuallyDrop::new(Box::new(owner)), last_work: None };
        Self { release: Some(release), origin: Origin::here() }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(release) = self.release.take() {
            let _ = ThreadRole::NoWaiting.run(|| finish_or_defer(self.origin, release));
        }
    }
}

impl Cleanup for Release {
    fn prepare(&mut self) {
        if matches!(self.stream.is_idle(), Ok(false))
            && let Ok(event) = Event::create(self.stream.device)
        {
            match event.record(&self.stream) {
                Ok(()) => self.last_work = Some(event),
                Err(_) => _ = event.destroy(),
            }
        }
    }

    fn poll(&mut self) -> Result<bool, Error> {
        match self.last_work.as_ref().map_or_else(|| self.stream.is_idle(), Event::is_complete) {
            Err(Error::Captured) => Ok(false),
            answer => answer,
        }
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        let outcome = self.last_work.map_or(Ok(()), Event::destroy);
        drop(ManuallyDrop::into_inner(self.owner));
        outcome
    }
}
