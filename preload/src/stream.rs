//! What the library keeps for each stream, and what happens when one ends.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use gpu_event_pool::Allocator;

use crate::backend::Cuda;
use crate::context::{self, Context, Life};
use crate::driver::{self, Handle, Status, output};
use crate::events::Parked;
use crate::queue::Queue;
use crate::{Table, capture, memory, new_table, process};

static STREAMS: LazyLock<Table<Key, Arc<Stream>>> = LazyLock::new(new_table);

/// Relaxed, because the numbers only have to differ.
static THREADS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// It has no destructor, so it lasts while `OWN_STREAMS` is dropped.
    static THREAD_NUMBER: u64 = THREADS.fetch_add(1, Relaxed);
    static OWN_STREAMS: OwnStreams = OwnStreams::default();
}

pub struct Stream {
    pub context: Arc<Context>,
    pub queue: Arc<Queue>,
    pub parked: Parked,
    pub allocator: Allocator<Cuda>,
}

/// Tells a stream from every other, past and present. A handle does not: a new stream gets that of a
/// destroyed one whose work still runs, and the built-in ones mean something else on each thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name {
    pub handle: Handle,
    /// The id of the current context.
    context: u64,
    /// The driver's id for a created stream, and our number for the thread of a per-thread stream.
    number: u64,
}

/// A created stream is listed by its handle alone, since it cannot be asked its id in a capture.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    BuiltIn(Name),
    Created(Handle),
}

impl Name {
    #[inline]
    fn key(self) -> Key {
        match self.handle {
            Handle::LEGACY_STREAM | Handle::PER_THREAD_STREAM => Key::BuiltIn(self),
            created => Key::Created(created),
        }
    }
}

/// `None` if the stream is capturing, or the driver has any complaint.
///
/// # Safety
/// The program has passed this stream to the call in progress, or it is known to be alive.
#[inline]
pub unsafe fn name_of(handle: Handle) -> Option<Name> {
    // SAFETY: passed on from the caller.
    let context = unsafe { capture::is_outside(handle) }.then(context::current_id)??;
    let number = match handle {
        Handle::LEGACY_STREAM => 0,
        Handle::PER_THREAD_STREAM => THREAD_NUMBER.with(|number| *number),
        // SAFETY: as above, and it is not capturing.
        _ => output(|id| unsafe { driver::cuStreamGetId(handle, id) }).ok()?,
    };
    Some(Name { handle, context, number })
}

/// The stream, if it belongs to the current context and is not capturing.
///
/// # Safety
/// The program has passed this stream to the call in progress.
#[inline]
pub unsafe fn find(handle: Handle) -> Option<Arc<Stream>> {
    // SAFETY: passed on from the caller.
    let name = unsafe { name_of(handle) }?;
    let known = STREAMS.get(&name.key()).map(|stream| Arc::clone(&stream));
    // SAFETY: as above.
    known.filter(|stream| stream.queue.name == name).or_else(|| unsafe { add(name) })
}

/// # Safety
/// As for `find`.
#[cold]
unsafe fn add(name: Name) -> Option<Arc<Stream>> {
    let context = context::with_current(|context| Some(Arc::clone(context)))?;
    match name.key() {
        // SAFETY: passed on from the caller, and it has a name, so it is not capturing.
        Key::Created(handle) => unsafe { context.life.owns(handle) }.then_some(())?,
        key if name.handle == Handle::PER_THREAD_STREAM => {
            OWN_STREAMS.try_with(|own| own.0.borrow_mut().push(key)).ok()?;
        }
        Key::BuiltIn(_) => {}
    }
    // Another stream with this handle was destroyed behind our back.
    close(name.key(), |old| old.queue.name != name);
    let queue = Arc::new(Queue::new(name, context.life, context.spare));
    let allocator = memory::new_allocator(&context, &queue)?;
    let stream = Arc::new(Stream { context, queue, parked: Parked::default(), allocator });
    Some(Arc::clone(&STREAMS.entry(name.key()).or_insert(stream)))
}

pub fn all() -> Vec<Arc<Stream>> {
    STREAMS.iter().map(|stream| Arc::clone(&stream)).collect()
}

/// Gives back the stream's memory and events, and forgets it.
fn close(key: Key, has_ended: impl Fn(&Stream) -> bool) {
    if !STREAMS.get(&key).is_some_and(|stream| has_ended(&stream)) {
        return;
    }
    memory::with_caches_locked(|| {
        if let Some((_, stream)) = STREAMS.remove_if(&key, |_, stream| has_ended(stream)) {
            stream.allocator.trim();
            stream.queue.close();
            stream.parked.close();
        }
    });
}

pub fn destroy(handle: Handle, call: impl FnOnce() -> Status) -> Status {
    close(Key::Created(handle), |_| true);
    call()
}

pub fn forget_context(life: Life) {
    for stream in all() {
        close(stream.queue.name.key(), |stream| stream.queue.life == life);
    }
}

/// A thread's per-thread streams, one for each context. They end with it.
#[derive(Default)]
struct OwnStreams(RefCell<Vec<Key>>);

impl Drop for OwnStreams {
    fn drop(&mut self) {
        if process::is_running() {
            process::contain_panic(|| {
                self.0.take().into_iter().for_each(|key| close(key, |_| true))
            });
        }
    }
}
