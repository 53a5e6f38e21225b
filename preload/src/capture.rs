//! Which graph captures are open.
//!
//! A capture changes what calls on its streams mean, and unless its mode is relaxed it makes the driver
//! refuse allocations on other streams too. Those calls go to the driver. And a call on a whole context
//! can crash the process if another thread begins a capture just then, so ours exclude that.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, PoisonError, RwLock};

use crate::context::{self, Context};
use crate::driver::{self, Handle, SUCCESS, Status, output};
use crate::process::{self, Phase};
use crate::{order, threads};

pub const GLOBAL_MODE: c_uint = 0;
const THREAD_LOCAL_MODE: c_uint = 1;
const RELAXED_MODE: c_uint = 2;

struct Capture {
    context: Handle,
    /// Where it began. Other streams may have joined it since.
    stream: Handle,
    thread: usize,
    mode: c_uint,
}

impl Capture {
    fn began_on(&self, stream: Handle) -> bool {
        let is_same_own_stream =
            || self.thread == threads::number() && self.context == context_of(stream);
        self.stream == stream && (stream != Handle::PER_THREAD_STREAM || is_same_own_stream())
    }
}

/// A stream that we have not listed is taken to be of the current context.
fn context_of(stream: Handle) -> Handle {
    let listed =
        order::CREATED.get(stream).and_then(|stream| context::all().find(|it| stream.is_of(it)));
    // SAFETY: the output is ours.
    let current =
        || output(|context| unsafe { driver::cuCtxGetCurrent(context) }).unwrap_or_default();
    listed.map_or_else(current, Context::handle)
}

static OPEN: RwLock<Vec<Capture>> = RwLock::new(Vec::new());
// These sum up `OPEN`. Relaxed: the program orders a capture's start before the calls that it should affect.
static IS_ANY_OPEN: AtomicBool = AtomicBool::new(false);
static IS_ANY_STRICT: AtomicBool = AtomicBool::new(false);

fn change(edit: impl FnOnce(&mut Vec<Capture>)) {
    let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
    edit(&mut open);
    IS_ANY_OPEN.store(!open.is_empty(), Relaxed);
    IS_ANY_STRICT.store(open.iter().any(|capture| capture.mode != RELAXED_MODE), Relaxed);
}

#[inline]
pub fn is_any_open() -> bool {
    IS_ANY_OPEN.load(Relaxed)
}

/// Whether the driver might refuse an allocation or a free, on any stream.
#[inline]
pub fn is_any_strict() -> bool {
    IS_ANY_STRICT.load(Relaxed)
}

/// Whether a call on the stream would be captured, or refused because of a capture.
///
/// # Safety
/// The program has passed this stream to the call in progress.
#[inline]
pub unsafe fn includes(stream: Handle) -> bool {
    // SAFETY: passed on from the caller. It is the only question that leaves a capture valid.
    is_any_open()
        && output(|status| unsafe { driver::cuStreamIsCapturing(stream, status) }) != Ok(0)
}

/// Runs `work` while no capture is open or can begin, or else gives `None`.
pub fn excluded<R>(work: impl FnOnce() -> R) -> Option<R> {
    OPEN.try_read().ok().filter(|open| open.is_empty()).map(|_open| work())
}

pub fn begin(stream: Handle, mode: c_uint, call: impl FnOnce() -> Status) -> Status {
    watch_this_thread();
    let context = context_of(stream);
    change(|open| open.push(Capture { context, stream, thread: threads::number(), mode }));
    let status = call();
    if status != SUCCESS {
        // The newest, since the stream may have been refused for having one already.
        change(|open| {
            open.iter().rposition(|capture| capture.began_on(stream)).map(|at| open.remove(at));
        });
    }
    status
}

/// Some errors end the capture and others do not, so the stream is asked.
///
/// # Safety
/// `stream` is the argument of `call`.
pub unsafe fn end(stream: Handle, call: impl FnOnce() -> Status) -> Status {
    // SAFETY: passed on from the caller.
    let is_capturing = || unsafe { includes(stream) };
    let (was_capturing, status) = (is_capturing(), call());
    if was_capturing && !is_capturing() {
        forget_stream(stream);
    }
    status
}

/// The stream's capture is over. If the stream was destroyed, another thread may have been given its handle
/// and begun a capture of its own, so only the oldest on that handle goes.
pub fn forget_stream(stream: Handle) {
    change(|open| {
        open.iter().position(|capture| capture.began_on(stream)).map(|at| open.remove(at));
    });
}

pub fn forget_context(context: Handle) {
    // As in `thread_ended`.
    if is_any_open() {
        change(|open| open.retain(|capture| capture.context != context || context == Handle::NULL));
    }
}

/// From now on a capture might begin unseen, so we act as if one were always open.
pub fn assume_one_for_good() {
    let (context, stream) = (Handle::NULL, Handle::NULL);
    change(|open| open.push(Capture { context, stream, thread: 0, mode: GLOBAL_MODE }));
}

/// Has `thread_ended` run as this thread ends. Unlike a Rust thread-local, a key needs no loader's lock.
fn watch_this_thread() {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the output is ours, and a preloaded library's code is never unloaded.
        (unsafe { libc::pthread_key_create(&raw mut key, Some(thread_ended)) } == 0).then_some(key)
    });
    if let Some(key) = *key {
        // SAFETY: the key is ours, and its value is only a number.
        unsafe { libc::pthread_setspecific(key, ptr::without_provenance(threads::number())) };
    }
}

/// A capture of the thread's own stream ends with it. Any other stays open until its stream is destroyed.
extern "C" fn thread_ended(thread: *mut c_void) {
    // With none open, the lock may be held by a free that waits for the device, which must not hold us up.
    if process::has_reached(Phase::Off) || !is_any_open() {
        return;
    }
    let is_its = |capture: &Capture| capture.thread == thread.addr();
    change(|open| {
        open.retain(|capture| !is_its(capture) || capture.stream != Handle::PER_THREAD_STREAM);
        // That mode restricts only the thread that began it, so now it restricts nobody.
        for capture in open.iter_mut().filter(|open| is_its(open) && open.mode == THREAD_LOCAL_MODE)
        {
            capture.mode = RELAXED_MODE;
        }
    });
}
