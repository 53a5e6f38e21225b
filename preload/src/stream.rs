//! What the library keeps for each stream, and what happens when one ends.
//!
//! A stream is known by the driver's id. Its handle would not do: a new stream gets that of a destroyed
//! one whose work still runs, and the built-in handles mean something else on each thread.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use gpu_event_pool::Allocator;

use crate::backend::Cuda;
use crate::context::Context;
use crate::driver::{self, Handle, SUCCESS, Status, output, relaxed};
use crate::events::Parked;
use crate::memory::Fence;
use crate::{Table, capture, context, memory, new_table, process};

/// A closed stream stays here until it has finished with its blocks.
static STREAMS: LazyLock<Table<u64, Arc<Stream>>> = LazyLock::new(new_table);

thread_local! {
    static LAST_USED: RefCell<Option<Arc<Stream>>> = const { RefCell::new(None) };
    static OWN_STREAMS: OwnStreams = OwnStreams::default();
}

pub struct Stream {
    pub core: Arc<StreamCore>,
    pub parked: Parked,
    pub allocator: Allocator<Cuda>,
}

/// The part of a stream that its memory pool and its blocks refer to.
pub struct StreamCore {
    /// Good only inside the program's own call on this stream.
    pub handle: Handle,
    /// The driver's id for the stream.
    pub id: u64,
    /// A free on any other stream is ordered with the legacy stream, which a cached free would not be.
    pub is_non_blocking: bool,
    pub context: Arc<Context>,
    pub fence: Fence,
    /// Relaxed: it is cleared under the caches' lock, and the program orders the end of a stream
    /// against its own calls on it.
    is_open: AtomicBool,
}

impl StreamCore {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }
}

/// `None` if the stream is capturing, or the driver has any complaint, such as an earlier fault.
///
/// # Safety
/// The program has passed this stream to the call in progress, or it is known to be alive.
#[inline(always)]
pub unsafe fn id_of(handle: Handle) -> Option<u64> {
    // SAFETY: passed on from the caller. Asking for the id would invalidate a capture.
    unsafe {
        capture::is_outside(handle).then(|| output(|id| driver::cuStreamGetId(handle, id)).ok())?
    }
}

/// Runs `work` on the stream, if it is one that we serve and is not capturing.
///
/// # Safety
/// The program has passed this stream to the call in progress.
#[inline]
pub unsafe fn with_handle<R>(handle: Handle, work: impl FnOnce(&Stream) -> R) -> Option<R> {
    // SAFETY: passed on from the caller.
    let id = unsafe { id_of(handle) }?;
    // SAFETY: as above, and it has an id, so it is not capturing.
    with_last_or(id, || find(id).or_else(|| unsafe { add(handle, id) }), work)
}

/// Runs `work` on the stream, unless it has ended.
#[inline]
pub fn with_id<R>(id: u64, work: impl FnOnce(&Stream) -> R) -> Option<R> {
    with_last_or(id, || find(id), work)
}

#[inline]
fn with_last_or<R>(
    id: u64,
    look_up: impl FnOnce() -> Option<Arc<Stream>>,
    work: impl FnOnce(&Stream) -> R,
) -> Option<R> {
    let run = |last: &RefCell<Option<Arc<Stream>>>| {
        // A profiler's callback may call the driver from inside one of our own calls.
        let mut last = last.try_borrow_mut().ok()?;
        if !last.as_ref().is_some_and(|last| last.core.id == id && last.core.is_open()) {
            *last = look_up();
        }
        last.as_deref().map(work)
    };
    LAST_USED.try_with(run).ok()?
}

#[inline(never)]
fn find(id: u64) -> Option<Arc<Stream>> {
    STREAMS.get(&id).filter(|stream| stream.core.is_open()).map(|stream| Arc::clone(&stream))
}

/// # Safety
/// The stream is alive, and not capturing.
#[cold]
#[inline(never)]
unsafe fn add(handle: Handle, id: u64) -> Option<Arc<Stream>> {
    let context = context::with_current(|context| Some(Arc::clone(context)))?;
    // SAFETY: passed on from the caller.
    unsafe { context.key.owns(handle) }.then_some(())?;
    match handle {
        Handle::LEGACY_STREAM => {}
        Handle::PER_THREAD_STREAM => {
            OWN_STREAMS.try_with(|own| own.0.borrow_mut().push(id)).ok()?
        }
        // An earlier stream with this handle may have been destroyed behind our back.
        _ => close_all(|old| old.handle == handle && old.id != id),
    }
    let fence = Fence::new(context.key).ok()?;
    // SAFETY: passed on from the caller.
    let is_non_blocking =
        output(|flags| unsafe { driver::cuStreamGetFlags(handle, flags) }) == Ok(1);
    let is_open = AtomicBool::new(true);
    let core = Arc::new(StreamCore { handle, id, is_non_blocking, context, fence, is_open });
    let added = memory::new_allocator(&core).map(|allocator| {
        let stream = Stream { core: Arc::clone(&core), parked: Parked::default(), allocator };
        Arc::ptr_eq(&STREAMS.entry(id).or_insert(Arc::new(stream)).core, &core)
    });
    if added != Some(true) {
        core.fence.retire();
    }
    find(id)
}

pub fn all() -> Vec<Arc<Stream>> {
    STREAMS.iter().map(|stream| Arc::clone(&stream)).collect()
}

/// The stream is closed, and has finished with every block.
pub fn remove(stream: &Stream) {
    stream.core.fence.retire();
    STREAMS.remove(&stream.core.id);
}

/// Stops serving these streams. Their handles are not used.
pub fn close_all(has_ended: impl Fn(&StreamCore) -> bool) {
    memory::with_caches_locked(|| {
        for stream in all().iter().filter(|stream| has_ended(&stream.core)) {
            stream.core.is_open.store(false, Relaxed);
            stream.parked.close();
        }
        memory::sweep_closed_streams();
    });
}

/// Frees the stream's cached blocks behind its work, while its handle can still be used.
///
/// # Safety
/// The program is destroying the stream, or it is the own stream of this thread, which is ending.
unsafe fn empty_at_end(id: u64) {
    let Some(stream) = find(id).filter(|stream| stream.core.context.key.is_alive()) else { return };
    let StreamCore { handle, context, fence, .. } = &*stream.core;
    // SAFETY: passed on from the caller, and a stream that has an id is not capturing.
    let empty = || unsafe {
        // The driver can hang as a thread ends with work on its own stream, so we add none to that.
        let may_queue = || handle.is_created_stream() || driver::cuStreamQuery(*handle).is_ok();
        if id_of(*handle) == Some(id) && may_queue() {
            stream.allocator.trim();
            fence.record(*handle);
        }
        Ok(())
    };
    // What is left goes back in a later sweep.
    let _ = context.key.enter(|| relaxed(empty));
}

/// # Safety
/// `handle` is the argument of `call`.
pub unsafe fn destroy(handle: Handle, call: impl FnOnce() -> Status) -> Status {
    if !handle.is_created_stream() {
        return call();
    }
    // SAFETY: passed on from the caller.
    let id = unsafe { id_of(handle).inspect(|&id| empty_at_end(id)) };
    close_all(|stream| stream.handle == handle);
    let status = call();
    if status == SUCCESS && id.is_none() {
        capture::forget(handle);
    }
    status
}

/// The ids of a thread's per-thread streams, one for each context. They end with it.
#[derive(Default)]
struct OwnStreams(RefCell<Vec<u64>>);

impl Drop for OwnStreams {
    fn drop(&mut self) {
        let ids = self.0.take();
        let close = || {
            // SAFETY: they are this thread's own, and it is ending.
            ids.iter().for_each(|&id| unsafe { empty_at_end(id) });
            close_all(|stream| ids.contains(&stream.id));
        };
        if process::is_running() {
            process::contain_panic(close);
        }
    }
}
