//! Recycling streams.
//!
//! A destroyed stream goes to the shelf for its flags and priority, where it finishes its work, as it
//! would have in the driver. It is reissued only once the driver says that it is idle. A stream that could
//! be told from a new one, because the program has changed it or asked for its id, is really destroyed.
//!
//! A stream's `fate` is relaxed: the program orders the calls on a stream before its destroy, and the
//! shelves' lock orders its owners.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering::Relaxed;

use crate::context::{self, Context};
use crate::driver::{
    self, Handle, INVALID_HANDLE, Output, STREAM_NON_BLOCKING, SUCCESS, Status, relaxed,
};
use crate::memory::ordered;
use crate::order::{self, CREATED};
use crate::shelves::Shelves;
use crate::threads::Lock;
use crate::{capture, give_way, report, settings};

/// Each idle stream makes a synchronize of its context a little slower.
const MOST_ON_A_SHELF: usize = 16;

// A stream's fate is the key of its shelf, or one of these.
const SHELVED: u64 = u64::MAX;
const UNIQUE: u64 = u64::MAX - 1;

static SHELVES: Lock<Shelves<u64, Handle>> = Lock::new(Shelves::new());

fn shelf_key(context: &Context, flags: c_uint, priority: c_int) -> u64 {
    (context.device as u64) << 40 | u64::from(flags) << 32 | u64::from(priority.cast_unsigned())
}

pub fn create(
    stream: Output<Handle>,
    flags: c_uint,
    priority: c_int,
    call: impl FnOnce() -> Status,
) -> Status {
    let context = context::current().filter(|_| flags <= STREAM_NON_BLOCKING);
    let take = || {
        let key = shelf_key(context?, flags, priority);
        let handle = SHELVES.lock().take_oldest(&key)?;
        // SAFETY: a shelved stream is alive, and only we have it.
        if relaxed(|| unsafe { driver::cuStreamQuery(handle) }).is_err() {
            SHELVES.lock().put(key, handle);
            return None;
        }
        CREATED.get(handle)?.fate.store(key, Relaxed);
        Some(handle)
    };
    let make = || {
        let Some(context) = context else { return call() };
        // The driver clamps any other priority, and each would need a shelf of its own.
        let is_wanted = settings::STREAMS.is_on() && (-8..=0).contains(&priority);
        let status = if is_wanted { give_way::while_creating(call) } else { call() };
        // It is listed even if streams are not recycled, for the sake of its events and its memory.
        if let Some(handle) = stream.written(status) {
            CREATED.insert(handle, |stream| {
                stream.start(context, flags == STREAM_NON_BLOCKING);
                let fate = if is_wanted { shelf_key(context, flags, priority) } else { UNIQUE };
                stream.fate.store(fate, Relaxed);
            });
        }
        status
    };
    report::STREAMS.creates.serve(|| stream.answer(take), make)
}

/// # Safety
/// `handle` is the argument of `call`.
pub unsafe fn destroy(handle: Handle, call: impl FnOnce() -> Status) -> Status {
    let stream = CREATED.get(handle);
    if stream.is_some_and(|stream| stream.fate.load(Relaxed) == SHELVED) {
        return INVALID_HANDLE;
    }
    // SAFETY: passed on from the caller.
    let is_capturing = handle != Handle::NULL && unsafe { capture::includes(handle) };
    let shelve = || {
        let stream = stream.filter(|_| !is_capturing)?;
        context::current()?;
        let mut shelves = SHELVES.lock();
        let key = stream.fate.load(Relaxed);
        (key < UNIQUE && shelves.count(&key) < MOST_ON_A_SHELF).then(|| {
            stream.fate.store(SHELVED, Relaxed);
            shelves.put(key, handle);
            SUCCESS
        })
    };
    let really_destroy = || {
        if let Some(stream) = stream {
            // SAFETY: passed on from the caller.
            unsafe { ordered::end_stream(stream.serial(), handle) };
            CREATED.remove(handle);
        }
        let status = call();
        if status == SUCCESS && is_capturing {
            capture::forget_stream(handle);
        }
        status
    };
    report::STREAMS.destroys.serve(shelve, really_destroy)
}

/// The program is about to change the stream, or to learn its id.
pub fn make_unique(handle: Handle) {
    if let Some(stream) = CREATED.get(handle) {
        let _ =
            stream.fate.fetch_update(Relaxed, Relaxed, |fate| (fate < UNIQUE).then_some(UNIQUE));
    }
}

pub fn forget_context(context: &Context) {
    SHELVES.lock().remove_where(|key| (key >> 40) as usize == context.device);
    let ended = order::CREATED.iter().filter(|(_, stream)| stream.is_of(context));
    ended.for_each(|(handle, _)| CREATED.remove(handle));
}
