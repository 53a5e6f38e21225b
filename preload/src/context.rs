//! What the library keeps for each context, and what happens when one ends.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::driver::{self, Handle, NOT_FOUND, Status, output};
use crate::queue::SpareStream;
use crate::{events, lock, memory, stream};

static CONTEXTS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

thread_local! {
    static LAST_USED: RefCell<Option<Arc<Context>>> = const { RefCell::new(None) };
}

/// One life of a context. A primary context keeps its handle across a reset, but not its id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Life {
    pub handle: Handle,
    pub id: u64,
}

impl Life {
    /// False after a reset, and once the driver has shut down at exit.
    #[inline]
    pub fn is_alive(self) -> bool {
        // SAFETY: `destroy` forgets a context before its handle goes bad.
        output(|id| unsafe { driver::cuCtxGetId(self.handle, id) }) == Ok(self.id)
    }

    /// Makes calls with this context current.
    pub fn enter<R>(self, calls: impl FnOnce() -> Result<R, Status>) -> Result<R, Status> {
        if current_id() == Some(self.id) {
            return calls();
        }
        // SAFETY: as in `is_alive`.
        unsafe { driver::cuCtxPushCurrent_v2(self.handle) }?;
        let result = calls();
        // SAFETY: the output is ours.
        let _ = output(|popped| unsafe { driver::cuCtxPopCurrent_v2(popped) });
        result
    }

    /// Whether the stream is this context's own. A green context's streams end with it, unannounced.
    ///
    /// # Safety
    /// `stream` is alive, and not capturing.
    pub unsafe fn owns(self, stream: Handle) -> bool {
        // SAFETY: passed on from the caller.
        unsafe {
            let green = output(|green| driver::cuStreamGetGreenCtx(stream, green));
            matches!(green, Ok(Handle::NULL) | Err(NOT_FOUND))
                && output(|context| driver::cuStreamGetCtx(stream, context)) == Ok(self.handle)
        }
    }
}

pub struct Context {
    pub life: Life,
    pub events: events::Pools,
    pub spare: SpareStream,
    pub default_pool: memory::DefaultPool,
    /// Sends threads that still have it as `LAST_USED` back to the list. Relaxed, because the program
    /// may not use a context while it ends.
    is_forgotten: AtomicBool,
}

#[inline]
pub fn current_id() -> Option<u64> {
    // SAFETY: null means the current context.
    output(|id| unsafe { driver::cuCtxGetId(Handle::NULL, id) }).ok()
}

/// Runs `work` on the current context, if there is one that we serve and the thread is not ending.
#[inline]
pub fn with_current<R>(work: impl FnOnce(&Arc<Context>) -> Option<R>) -> Option<R> {
    let id = current_id()?;
    let run = |last: &RefCell<Option<Arc<Context>>>| {
        // A profiler's callback may call the driver from inside one of our own calls.
        let mut last = last.try_borrow_mut().ok()?;
        if !last.as_ref().is_some_and(|last| last.life.id == id && !last.is_forgotten.load(Relaxed))
        {
            *last = find_or_add(id);
        }
        work(last.as_ref()?)
    };
    LAST_USED.try_with(run).ok()?
}

#[cold]
#[inline(never)]
fn find_or_add(id: u64) -> Option<Arc<Context>> {
    if let Some(known) = with_id(id) {
        return Some(known);
    }
    // SAFETY: the output is ours.
    let handle = output(|handle| unsafe { driver::cuCtxGetCurrent(handle) }).ok()?;
    let life = Life { handle, id };
    // An earlier life may have ended by a route that we do not see.
    memory::with_caches_locked(|| forget(|old| old.handle == handle && old != life));
    let context = Context {
        life,
        events: events::Pools::new(life)?,
        spare: SpareStream::default(),
        default_pool: memory::DefaultPool::of_current()?,
        is_forgotten: AtomicBool::new(false),
    };
    let mut all = lock(&CONTEXTS);
    if !all.iter().any(|context| context.life == life) {
        all.push(Arc::new(context));
    }
    drop(all);
    with_id(id)
}

pub fn with_id(id: u64) -> Option<Arc<Context>> {
    lock(&CONTEXTS).iter().find(|context| context.life.id == id).cloned()
}

pub fn all() -> Vec<Arc<Context>> {
    lock(&CONTEXTS).clone()
}

/// A context's events end with it, but its stream-ordered allocations do not, so ours go back first.
pub fn destroy(handle: Handle, call: impl FnOnce() -> Status) -> Status {
    memory::with_empty_caches(|| forget(|life| life.handle == handle));
    call()
}

/// # Safety
/// `green` is the argument of `call`.
pub unsafe fn destroy_green(green: Handle, call: impl FnOnce() -> Status) -> Status {
    // SAFETY: passed on from the caller.
    match output(|handle| unsafe { driver::cuCtxFromGreenCtx(handle, green) }) {
        Ok(handle) => destroy(handle, call),
        Err(_) => call(),
    }
}

/// A reset or release of a primary context. Only the last release ends it.
pub fn end_primary(call: impl FnOnce() -> Status) -> Status {
    memory::with_empty_caches(|| {
        let status = call();
        forget(|life| !life.is_alive());
        status
    })
}

/// Whatever the program still holds of those contexts is an ordinary object of the driver's from now on.
fn forget(has_ended: impl Fn(Life) -> bool) {
    let ended: Vec<_> = lock(&CONTEXTS).extract_if(.., |context| has_ended(context.life)).collect();
    for context in ended {
        context.is_forgotten.store(true, Relaxed);
        stream::close_all(|queue| queue.context.life == context.life);
        memory::forget_context(context.life);
        events::forget_context(context.life.id);
    }
}
