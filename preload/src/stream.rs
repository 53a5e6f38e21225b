//! What the library keeps for each stream, and what happens when one ends.
//!
//! A stream is known by the driver's id. Its handle would not do: a new stream gets that of a destroyed
//! one whose work still runs, and the built-in handles mean something else on each thread.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use gpu_event_pool::Allocator;

use crate::backend::Cuda;
use crate::driver::{self, Handle, Status, output};
use crate::events::Parked;
use crate::queue::Queue;
use crate::{Table, capture, context, memory, new_table, process};

static STREAMS: LazyLock<Table<u64, Arc<Stream>>> = LazyLock::new(new_table);

thread_local! {
    static LAST_USED: RefCell<Option<Arc<Stream>>> = const { RefCell::new(None) };
    static OWN_STREAMS: OwnStreams = OwnStreams::default();
}

pub struct Stream {
    pub queue: Arc<Queue>,
    pub parked: Parked,
    pub allocator: Allocator<Cuda>,
}

/// `None` if the stream is capturing, or the driver has any complaint, such as an earlier fault.
///
/// # Safety
/// The program has passed this stream to the call in progress, or it is known to be alive.
#[inline]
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
        if !last.as_ref().is_some_and(|last| last.queue.id == id && last.queue.is_open()) {
            *last = look_up();
        }
        last.as_deref().map(work)
    };
    LAST_USED.try_with(run).ok()?
}

#[inline(never)]
fn find(id: u64) -> Option<Arc<Stream>> {
    STREAMS.get(&id).map(|stream| Arc::clone(&stream))
}

/// # Safety
/// The stream is alive, and not capturing.
#[cold]
#[inline(never)]
unsafe fn add(handle: Handle, id: u64) -> Option<Arc<Stream>> {
    let context = context::with_current(|context| Some(Arc::clone(context)))?;
    // SAFETY: passed on from the caller.
    unsafe { context.life.owns(handle) }.then_some(())?;
    match handle {
        Handle::LEGACY_STREAM => {}
        Handle::PER_THREAD_STREAM => {
            OWN_STREAMS.try_with(|own| own.0.borrow_mut().push(id)).ok()?
        }
        // An earlier stream with this handle may have been destroyed behind our back.
        _ => close_all(|old| old.handle == handle && old.id != id),
    }
    let queue = Arc::new(Queue::new(handle, id, context));
    let allocator = memory::new_allocator(&queue)?;
    let stream = Arc::new(Stream { queue, parked: Parked::default(), allocator });
    Some(Arc::clone(&STREAMS.entry(id).or_insert(stream)))
}

pub fn all() -> Vec<Arc<Stream>> {
    STREAMS.iter().map(|stream| Arc::clone(&stream)).collect()
}

/// Gives back the stream's memory and events, and forgets it.
fn close(id: u64) {
    memory::with_caches_locked(|| {
        if let Some((_, stream)) = STREAMS.remove(&id) {
            stream.allocator.trim();
            stream.queue.close();
            stream.parked.close();
        }
    });
}

pub fn close_all(has_ended: impl Fn(&Queue) -> bool) {
    let ended = STREAMS.iter().filter(|stream| has_ended(&stream.queue));
    ended.map(|stream| *stream.key()).collect::<Vec<_>>().into_iter().for_each(close);
}

/// # Safety
/// `handle` is the argument of `call`.
pub unsafe fn destroy(handle: Handle, call: impl FnOnce() -> Status) -> Status {
    if handle.is_created_stream() {
        // SAFETY: passed on from the caller.
        match unsafe { id_of(handle) } {
            Some(id) => close(id),
            None => close_all(|queue| queue.handle == handle),
        }
    }
    call()
}

/// The ids of a thread's per-thread streams, one for each context. They end with it.
#[derive(Default)]
struct OwnStreams(RefCell<Vec<u64>>);

impl Drop for OwnStreams {
    fn drop(&mut self) {
        if process::is_running() {
            process::contain_panic(|| self.0.take().into_iter().for_each(close));
        }
    }
}
