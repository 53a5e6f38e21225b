//! Giving every stream's cached memory back to the driver.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::driver::{self, EVENT_DISABLE_TIMING, OUT_OF_MEMORY, Status, is_ready, output};
use crate::queue::Queue;
use crate::settings;
use crate::{capture, lock, stream};

/// The driver can use a freed block once its stream has got there, which an idle one does at once.
const USUAL_PATIENCE: Duration = Duration::from_millis(10);
/// The work in front of our frees may itself be waiting for this thread, so even this wait must end.
const PATIENCE_BEFORE_FAILING: Duration = Duration::from_secs(10);
/// How often a full cache may be emptied.
const FULL_CACHE_INTERVAL: Duration = Duration::from_secs(1);

/// Keeps blocks out of the caches. Relaxed: a free that misses it is one that the program has not
/// ordered against the call that empties them, so it could as well have come afterwards.
static IS_EMPTYING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn may_cache() -> bool {
    !IS_EMPTYING.load(Relaxed) && !capture::is_any_under_way()
}

/// No capture begins, and no stream or context ends, while `work` runs. It may be nested.
pub fn with_caches_locked<R>(work: impl FnOnce() -> R) -> R {
    static LOCK: Mutex<()> = Mutex::new(());
    thread_local!(static HAS_LOCK: Cell<bool> = const { Cell::new(false) });
    if HAS_LOCK.replace(true) {
        return work();
    }
    let _guard = lock(&LOCK);
    let result = work();
    HAS_LOCK.set(false);
    result
}

pub fn with_empty_caches<R>(work: impl FnOnce() -> R) -> R {
    empty_caches_for(USUAL_PATIENCE, work)
}

/// Makes a call, and once more with empty caches if it runs out of memory.
#[inline]
pub fn retrying(call: impl Fn() -> Status) -> Status {
    match call() {
        OUT_OF_MEMORY if settings::MEMORY.is_on() && !capture::is_any_under_way() => {
            empty_caches_for(PATIENCE_BEFORE_FAILING, call)
        }
        status => status,
    }
}

/// Keeps streams that have gone quiet from filling the cache for good.
#[cold]
#[inline(never)]
pub fn relieve_full_cache() {
    static LAST_TIME: Mutex<Option<Instant>> = Mutex::new(None);
    if let Ok(mut last) = LAST_TIME.try_lock()
        && last.is_none_or(|last| last.elapsed() >= FULL_CACHE_INTERVAL)
    {
        empty_caches_for(Duration::ZERO, || *last = Some(Instant::now()));
    }
}

#[cold]
#[inline(never)]
fn empty_caches_for<R>(patience: Duration, work: impl FnOnce() -> R) -> R {
    with_caches_locked(|| {
        let was_emptying = IS_EMPTYING.swap(true, Relaxed);
        // They were emptied when the capture began.
        if !capture::is_any_under_way() {
            let mut streams = stream::all();
            streams.retain(|stream| {
                stream.allocator.trim() > 0 && stream.queue.context.life.is_alive()
            });
            let deadline = Instant::now() + patience;
            // A stream that fails has nothing more to give.
            streams.iter().for_each(|stream| _ = wait_for(&stream.queue, deadline));
        }
        let result = work();
        IS_EMPTYING.store(was_emptying, Relaxed);
        result
    })
}

fn wait_for(queue: &Queue, deadline: Instant) -> Result<(), Status> {
    // SAFETY: `reach` gives a live stream and makes its context current, and the event is ours.
    queue.reach(|stream| unsafe {
        let event = output(|event| driver::cuEventCreate(event, EVENT_DISABLE_TIMING))?;
        let outcome = driver::cuEventRecord(event, stream).and_then(|()| {
            while !is_ready(driver::cuEventQuery(event))? {
                if Instant::now() >= deadline {
                    return Ok(());
                }
                thread::sleep(Duration::from_micros(20));
            }
            // This is what makes the driver's pool notice.
            driver::cuEventSynchronize(event)
        });
        outcome.and(driver::cuEventDestroy_v2(event))
    })
}
