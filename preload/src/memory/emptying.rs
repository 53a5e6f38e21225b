//! Giving every stream's cached memory back to the driver.
//!
//! This queues nothing on the program's streams, so it cannot make one wait for another. A block goes back once
//! its stream's fence has passed it, and until then it stays cached.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::driver::{OUT_OF_MEMORY, Status};
use crate::stream::{self, Stream};
use crate::{capture, context, lock};

/// Long enough for an idle stream's fence, even while other processes take turns on the device.
const USUAL_PATIENCE: Duration = Duration::from_millis(100);
/// The work in front of a fence may itself be waiting for this thread, so even this wait must end.
const PATIENCE_BEFORE_FAILING: Duration = Duration::from_secs(10);
/// How often a full cache may be emptied.
const FULL_CACHE_INTERVAL: Duration = Duration::from_secs(1);

/// How many threads are keeping blocks out of the caches. Relaxed: a free that misses one is a free that
/// the program has not ordered against that thread's call, so it could as well have come afterwards.
static EMPTYING: AtomicUsize = AtomicUsize::new(0);

thread_local!(static HAS_LOCK: Cell<bool> = const { Cell::new(false) });

#[inline]
pub fn may_cache() -> bool {
    EMPTYING.load(Relaxed) == 0 && !capture::is_any_under_way()
}

/// No capture begins, and no stream or context ends, while `work` runs. It may be nested.
///
/// A cache is used either inside the program's call on its stream, or under this lock.
pub fn with_caches_locked<R>(work: impl FnOnce() -> R) -> R {
    static LOCK: Mutex<()> = Mutex::new(());
    if HAS_LOCK.replace(true) {
        return work();
    }
    let _guard = lock(&LOCK);
    let result = work();
    HAS_LOCK.set(false);
    result
}

pub fn has_caches_locked() -> bool {
    HAS_LOCK.get()
}

pub fn with_empty_caches<R>(work: impl FnOnce() -> R) -> R {
    without_caching(|| {
        empty_until(USUAL_PATIENCE, || false);
        with_caches_locked(work)
    })
}

/// Makes a call. If it runs out of memory, makes it again as the cached blocks go back.
#[inline(always)]
pub fn retrying(call: impl Fn() -> Status) -> Status {
    match call() {
        OUT_OF_MEMORY => retry(call),
        status => status,
    }
}

#[cold]
#[inline(never)]
fn retry(call: impl Fn() -> Status) -> Status {
    let mut status = OUT_OF_MEMORY;
    let try_again = || {
        // If a trim fails, the call itself will say what is wrong.
        context::all().iter().for_each(|context| _ = context.default_pool.trim());
        status = call();
        status != OUT_OF_MEMORY
    };
    if super::is_on() {
        without_caching(|| empty_until(PATIENCE_BEFORE_FAILING, try_again));
    }
    status
}

/// Keeps streams that have gone quiet from filling the cache for good.
#[cold]
#[inline(never)]
pub fn relieve_full_cache() {
    static LAST_TIME: Mutex<Option<Instant>> = Mutex::new(None);
    if let Ok(mut last) = LAST_TIME.try_lock()
        && last.is_none_or(|last| last.elapsed() >= FULL_CACHE_INTERVAL)
    {
        *last = Some(Instant::now());
        sweep(|_| true);
    }
}

pub fn sweep_closed_streams() {
    sweep(|stream| !stream.core.is_open());
}

fn without_caching<R>(work: impl FnOnce() -> R) -> R {
    EMPTYING.fetch_add(1, Relaxed);
    let result = work();
    EMPTYING.fetch_sub(1, Relaxed);
    result
}

/// Sweeps until that is enough, there is nothing to wait for, or the time is up.
fn empty_until(patience: Duration, mut is_enough: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let has_more = sweep(|_| true);
        if is_enough() || !has_more || start.elapsed() >= patience {
            return;
        }
        // Ever longer, since each round may repeat the program's call.
        thread::sleep(start.elapsed() / 8);
    }
}

/// Frees what these streams have finished with, and says whether waiting would bring more.
fn sweep(is_wanted: impl Fn(&Stream) -> bool) -> bool {
    with_caches_locked(|| {
        let mut has_more = false;
        for stream in stream::all().iter().filter(|stream| is_wanted(stream)) {
            has_more |= sweep_one(stream);
        }
        // Each is asked even if the answer is known, since that makes the driver's pool notice the frees.
        for context in context::all() {
            has_more |= context.idle_stream.is_freeing();
        }
        has_more
    })
}

fn sweep_one(stream: &Stream) -> bool {
    let (fence, is_alive) = (&stream.core.fence, stream.core.context.key.is_alive());
    if !is_alive && context::current_id().is_none() {
        // A free needs some context, so these blocks wait for the next one.
        return false;
    }
    // Asked first, so that the trim gets whatever this answer covers.
    let (record, has_finished) = (fence.last_record(), fence.has_finished());
    stream.allocator.trim();
    if has_finished != Ok(true) {
        return has_finished.is_ok();
    }
    if is_alive && !fence.covers_every_free() {
        return !capture::is_any_under_way() && fence.record_context().is_ok();
    }
    if fence.last_record() != record {
        // A call on the stream has moved the fence meanwhile, so the trim may have left blocks.
        return true;
    }
    if !stream.core.is_open() {
        stream::remove(stream);
    }
    false
}
