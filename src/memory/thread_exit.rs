//! Waiting for a per-thread stream as its thread ends, if its memory will outlive the thread.
//!
//! CUDA destroys that stream with the thread. On driver 580 the exit itself can hang if work on our
//! memory is still queued there. Rust's thread-locals are dropped before the driver's, so we wait first.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::own_stream::OwnStream;
use crate::backend::{Backend, WaitSpec};

trait AnyStream {
    fn finish_work(&self);
}

impl<B: Backend> AnyStream for OwnStream<B> {
    fn finish_work(&self) {
        if !self.follower.origin().is_inherited() {
            // After a failure the stream runs nothing more, and an exit has nobody to tell.
            let (backend, stream) = (self.follower.backend(), self.stream());
            let wait = WaitSpec { timeout: None, blocking_sync: false };
            let _ =
                wait.poll(|| Ok(backend.capture(stream)?.is_some() || backend.is_idle(stream)?));
        }
    }
}

struct Streams(Vec<Weak<dyn AnyStream>>);

impl Drop for Streams {
    fn drop(&mut self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|own| own.finish_work());
    }
}

thread_local!(static STREAMS: RefCell<Streams> = const { RefCell::new(Streams(Vec::new())) });

/// Makes this thread's exit wait for the stream, if it still has an arena then.
pub(super) fn wait_for<B: Backend>(own: &Arc<OwnStream<B>>) {
    let _ = STREAMS.try_with(|streams| {
        let streams = &mut streams.borrow_mut().0;
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(own) as _);
    });
}
