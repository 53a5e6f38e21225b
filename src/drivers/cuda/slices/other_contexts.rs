//! Copies that cudarc makes on a stream of another context.
//!
//! For those, cudarc shows the source slice its own stream, and not the one that copies. Two things give the
//! copy away: cudarc has asked the slice for that stream, and the other context is current. So we note
//! that context, and before those bytes are written or reused, the host waits for all the work that it holds.
//!
//! The host waits by freeing a plain block there. NVIDIA says only that such a free may wait, but programs lean
//! on it everywhere, and a test checks it. The calls that promise to wait will not do. `cuCtxSynchronize` breaks
//! any capture in that context, or crashes. So does `cuCtxRecordEvent`, whose event moreover completes when the
//! copy starts, and not when it ends.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::super::context::Context;
use super::super::driver::{DRIVER, Handle};
use super::super::memory;
use crate::backend::{MEMORY_ALIGNMENT, MemoryKind};
use crate::error::Error;
use crate::memory::{Access, Accesses};
use crate::sync::lock;

/// The other contexts that may still be copying from one slice.
#[derive(Default)]
pub(super) struct Readers {
    list: Mutex<Vec<Reader>>,
    /// Spares a write that lock. It changes under the lock. Relaxed, since a write's borrow comes after those of
    /// the reads that it overlaps.
    is_any: AtomicBool,
    /// The slice has been asked for its stream. A library such as NCCL does not ask, and may well be called with
    /// another context current. Relaxed, since the thread that copies is the one that asks.
    was_asked: AtomicBool,
}

struct Reader {
    context: Context,
    copies: Accesses,
}

impl Readers {
    #[inline]
    pub(super) fn is_any(&self) -> bool {
        self.is_any.load(Relaxed)
    }

    #[inline]
    pub(super) fn note_asked_for_stream(&self) {
        self.was_asked.store(true, Relaxed);
    }

    /// For a read on the slice's own stream, which is in the context `own`.
    #[inline]
    pub(super) fn note_read(&self, own: Handle, access: &Access) {
        if self.was_asked.load(Relaxed)
            && let Some(current) = DRIVER.current_context().ok().filter(|&it| it != own)
            // SAFETY: it is current, so it is valid now. A primary context's handle stays so. Any other may be
            // destroyed before `wait_for`, and we rely on the driver to refuse it then, which a test checks.
            && let Ok(context) = unsafe { Context::new(current) }
        {
            self.add(context, access);
        }
    }

    #[cold]
    fn add(&self, context: Context, access: &Access) {
        let mut list = lock(&self.list);
        if let Some(it) = list.iter_mut().find(|it| it.context == context) {
            it.copies.add(access);
        } else {
            list.push(Reader { context, copies: Accesses::new(access) });
        }
        self.is_any.store(true, Relaxed);
    }

    /// Waits for the copies of any of these bytes.
    #[cold]
    pub(super) fn wait(&self, access: &Access) -> Result<(), Error> {
        let contexts: Vec<_> = lock(&self.list)
            .iter()
            .filter(|it| it.copies.all.overlaps(access))
            .map(|it| it.context)
            .collect();
        contexts.iter().try_for_each(wait_for)
    }

    /// Like `wait`, for a caller who has borrowed the bytes for a write. Later writes need not wait again.
    #[cold]
    pub(super) fn wait_before_write(&self, access: &Access) -> Result<(), Error> {
        self.wait(access)?;
        let mut list = lock(&self.list);
        list.retain(|it| !it.copies.are_queued_before(access));
        self.is_any.store(!list.is_empty(), Relaxed);
        Ok(())
    }
}

/// Waits for the work that `context` holds.
fn wait_for(context: &Context) -> Result<(), Error> {
    // The work of a context that has gone has ended.
    if context.check_alive().is_err() {
        return Ok(());
    }
    // Pinned memory is slower to get, but a full device still leaves room for it.
    for kind in [MemoryKind::Device, MemoryKind::Pinned] {
        if let Some(block) = memory::allocate(context, kind, MEMORY_ALIGNMENT)? {
            // SAFETY: the block is new, and nothing has used it.
            return unsafe { memory::free(context, kind, block) };
        }
    }
    Err(Error::OutOfMemory { requested: MEMORY_ALIGNMENT, in_use: 0, cached: 0, budget: None })
}
