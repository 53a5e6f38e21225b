//! What the core's memory methods need from this layer.

use std::ptr;
use std::sync::Arc;

use super::backend::{RawCuda, RawStream};
use crate::error::Error;

impl RawCuda {
    /// The legacy default stream of that stream's context.
    pub(super) fn legacy_stream(stream: &RawStream) -> Result<Arc<RawStream>, Error> {
        // SAFETY: a context's own stream lasts as long as the context.
        unsafe { stream.backend().stream(ptr::null_mut()) }.map(Arc::new)
    }
}
