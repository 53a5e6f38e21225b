//! What the library keeps for each context, and what happens when one ends.
//!
//! Only primary contexts are served. Any other could be destroyed by a call that we do not see, and
//! leave us with a dangling handle. A primary context's handle is good for as long as the process.

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use crate::driver::{self, Handle, NOT_FOUND, Status, output};
use crate::{events, lock, memory, stream};

static CONTEXTS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

/// An id, and its context if we serve it. The driver never uses an id twice.
type Lookup = (u64, Option<Arc<Context>>);

thread_local! {
    static LAST_USED: RefCell<Option<Lookup>> = const { RefCell::new(None) };
}

/// Names a primary context until its next reset, which keeps the handle but changes the id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ContextKey {
    pub handle: Handle,
    pub id: u64,
}

impl ContextKey {
    /// False after a reset, and once the driver has shut down at exit.
    #[inline]
    pub fn is_alive(self) -> bool {
        // SAFETY: a primary context's handle stays good.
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

    /// Whether the stream is this context's own. A green context's streams also name it as theirs.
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
    pub key: ContextKey,
    pub events: events::Pools,
    pub default_pool: memory::DefaultPool,
    pub idle_stream: memory::IdleStream,
}

#[inline(always)]
pub fn current_id() -> Option<u64> {
    // SAFETY: null means the current context.
    output(|id| unsafe { driver::cuCtxGetId(Handle::NULL, id) }).ok()
}

/// Runs `work` on the current context, if there is one that we serve and the thread is not ending.
#[inline(always)]
pub fn with_current<R>(work: impl FnOnce(&Arc<Context>) -> Option<R>) -> Option<R> {
    let id = current_id()?;
    let run = |last: &RefCell<Option<Lookup>>| {
        // A profiler's callback may call the driver from inside one of our own calls.
        let mut last = last.try_borrow_mut().ok()?;
        if last.as_ref().is_none_or(|(last_id, _)| *last_id != id) {
            *last = Some((id, find_or_add(id)));
        }
        work(last.as_ref()?.1.as_ref()?)
    };
    LAST_USED.try_with(run).ok()?
}

#[cold]
#[inline(never)]
fn find_or_add(id: u64) -> Option<Arc<Context>> {
    if let Some(known) = with_id(id) {
        return Some(known);
    }
    // SAFETY: the outputs are ours.
    let (handle, device) = unsafe {
        (
            output(|handle| driver::cuCtxGetCurrent(handle)).ok()?,
            output(|device| driver::cuCtxGetDevice(device)).ok()?,
        )
    };
    (primary_of(device) == Some(handle)).then_some(())?;
    // It may have been reset by a route that we do not see.
    forget_ended();
    let key = ContextKey { handle, id };
    let context = Context {
        key,
        events: events::Pools::new(key)?,
        default_pool: memory::DefaultPool::of(device),
        idle_stream: memory::IdleStream::default(),
    };
    let mut all = lock(&CONTEXTS);
    if !all.iter().any(|context| context.key == key) {
        all.push(Arc::new(context));
    }
    drop(all);
    with_id(id)
}

/// `None` if the device's primary context is not running, since asking for it would start it.
fn primary_of(device: c_int) -> Option<Handle> {
    // SAFETY: the outputs are ours, and so is the reference that is released.
    unsafe {
        let is_active = output(|active| driver::cuDevicePrimaryCtxGetState(device, &mut 0, active));
        (is_active.ok()? != 0).then_some(())?;
        let handle = output(|handle| driver::cuDevicePrimaryCtxRetain(handle, device)).ok()?;
        driver::cuDevicePrimaryCtxRelease_v2(device).ok().map(|()| handle)
    }
}

pub fn with_id(id: u64) -> Option<Arc<Context>> {
    lock(&CONTEXTS).iter().find(|context| context.key.id == id).cloned()
}

pub fn all() -> Vec<Arc<Context>> {
    lock(&CONTEXTS).clone()
}

/// A reset or release. A context's events end with it, but its stream-ordered allocations do not, so
/// ours go back first.
pub fn end_primary(call: impl FnOnce() -> Status) -> Status {
    memory::with_empty_caches(|| {
        let status = call();
        forget_ended();
        status
    })
}

/// Whatever the program still holds of those contexts is an ordinary object of the driver's from now on.
fn forget_ended() {
    memory::with_caches_locked(|| {
        let has_ended = |context: &mut Arc<Context>| !context.key.is_alive();
        let ended: Vec<_> = lock(&CONTEXTS).extract_if(.., has_ended).collect();
        for context in ended {
            memory::forget_context(context.key);
            stream::close_all(|stream| stream.context.key == context.key);
            events::forget_context(context.key.id);
        }
        memory::sweep_closed_streams();
    });
}
