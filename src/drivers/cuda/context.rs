//! A CUDA context, from its creation or reset until the next reset.
//!
//! A primary context keeps its handle across a reset, which destroys its events. Giving one of those
//! to the driver may crash, so every use of an event first checks the context's id.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use super::driver::{self, CONTEXT_IS_DESTROYED, DRIVER, Handle, INVALID_CONTEXT};
use crate::error::Error;

const STREAM_NON_BLOCKING: u32 = 1;

/// Whoever holds one also keeps its handle valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(unnameable_types, reason = "it seals `CudaBackend`")]
pub struct Context {
    pub(crate) handle: Handle,
    /// Changes with each reset. `None` on a driver that has no ids.
    id: Option<u64>,
}

impl Context {
    /// The context as it is now, until its next reset.
    ///
    /// # Safety
    /// `handle` is null, or stays valid while the result and its copies are used.
    #[inline]
    pub(crate) unsafe fn new(handle: Handle) -> Result<Self, Error> {
        driver::check_loaded()?;
        if handle == Handle::NULL {
            return Err(DRIVER.error("cuCtxGetId", INVALID_CONTEXT));
        }
        let mut id = 0;
        if DRIVER.has_ids() {
            // SAFETY: the caller's promise, and `id` is ours.
            unsafe { DRIVER.cuCtxGetId(handle, &mut id) }?;
        }
        Ok(Self { handle, id: DRIVER.has_ids().then_some(id) })
    }

    /// Like `new`, for a constructor that cannot fail. If the context is not running, the result
    /// counts as reset.
    ///
    /// # Safety
    /// As for `new`.
    #[cfg(feature = "cuda")]
    pub(crate) unsafe fn new_or_ended(handle: Handle) -> Self {
        // SAFETY: passed on from the caller.
        unsafe { Self::new(handle) }.unwrap_or(Self { handle, id: Some(u64::MAX) })
    }

    /// Fails once the context has been reset, with the driver's code for a destroyed one.
    #[inline]
    pub(super) fn check_alive(&self) -> Result<(), Error> {
        let Some(expected) = self.id else { return Ok(()) };
        let mut id = 0;
        // SAFETY: the handle is valid, and `id` is ours.
        unsafe { DRIVER.cuCtxGetId(self.handle, &mut id) }?;
        if id == expected { Ok(()) } else { Err(DRIVER.error("cuCtxGetId", CONTEXT_IS_DESTROYED)) }
    }

    /// Whether our events may be recorded on the streams of `other`. That holds among a primary
    /// context and its green contexts.
    ///
    /// # Safety
    /// `other` is valid.
    #[inline]
    pub(super) unsafe fn accepts(&self, other: Handle) -> Result<bool, Error> {
        // SAFETY: both are valid.
        Ok(self.handle == other || unsafe { primary_of(self.handle)? == primary_of(other)? })
    }

    /// Whether the two contexts' events can be timed against each other.
    pub(crate) fn shares_events(&self, other: &Self) -> bool {
        // SAFETY: `other` keeps its handle valid.
        self == other
            || other
                .check_alive()
                .and_then(|()| unsafe { self.accepts(other.handle) })
                .unwrap_or(false)
    }
}

/// The primary context of a green one. Any other context stands for itself.
///
/// # Safety
/// `context` is valid.
#[cold]
unsafe fn primary_of(context: Handle) -> Result<Handle, Error> {
    /// By context id. Making a stream may block, so each context is asked only once.
    static KNOWN: RwLock<BTreeMap<u64, Handle>> = RwLock::new(BTreeMap::new());
    // SAFETY: passed on from the caller.
    let id = unsafe { Context::new(context) }?.id;
    let Some(id) = id.filter(|_| DRIVER.describes_green_contexts()) else { return Ok(context) };
    if let Some(primary) = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&id) {
        return Ok(*primary);
    }
    // The driver names the primary only when asked about a stream. We make one for that, because
    // asking the default stream would invalidate captures on blocking streams.
    let [mut stream, mut primary, mut green] = [Handle::NULL; 3];
    // SAFETY: the context is valid, the outputs are ours, and nobody else sees the stream.
    unsafe {
        DRIVER.in_context(context, || {
            DRIVER.cuStreamCreate(&mut stream, STREAM_NON_BLOCKING)?;
            let outcome = DRIVER.cuStreamGetCtx_v2(stream, &mut primary, &mut green);
            outcome.and(DRIVER.cuStreamDestroy_v2(stream))
        })
    }?;
    KNOWN.write().unwrap_or_else(PoisonError::into_inner).insert(id, primary);
    Ok(primary)
}
