//! The one thread that finishes drops which could not wait. It ends soon after its work does.
//!
//! It polls and never waits for a stream, so a stuck job holds back no other. A destructor that blocks does,
//! and so does that of a CUDA slice which another context is still copying.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::cleanup::{Cleanup, Job, Verdict};
use super::service_thread::{self, ServiceThread};
use super::stream_queues::{Polled, StreamQueues};
use super::thread_role::ThreadRole;
use super::user_code::{catch_panic, sparing_captures};
use crate::Error;
use crate::sync::{Condvar, Mutex, Origin, Pace, PerProcess, lock, sleep_on};

/// A nap is at least this many times the last sweep, so thousands of stuck streams cost little.
const NAP_PER_SWEEP: u32 = 50;
/// Destructors count towards a sweep's time, and one slow one must not cause a long nap.
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// How long the thread waits for more work, so that a run of callbacks does not start one apiece.
const LINGER: Duration = Duration::from_millis(200);

static THREAD: PerProcess<CleanupThread> = PerProcess::new();
/// The system refused a thread, so jobs may be waiting for one. It is only a hint to take the lock.
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct CleanupThread {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    arrivals: Vec<Job>,
    /// The thread clears this under the lock that showed it no work, so no job is left behind.
    is_running: bool,
    /// Somebody wants to join the thread, so it should not linger.
    is_awaited: bool,
}

/// Finishes `cleanup` on this thread if its role allows, and otherwise on the cleanup thread. Only
/// the first can report an error. In a forked child it is leaked untouched.
pub(crate) fn finish_or_defer(origin: Origin, cleanup: impl Cleanup) -> Result<(), Error> {
    if origin.is_inherited() {
        mem::forget(cleanup);
        return Ok(());
    }
    let (mut job, role) = (Job::new(cleanup), ThreadRole::current());
    if ThreadRole::may_record() {
        job.cleanup.prepare();
    }
    let verdict = match role {
        _ if job.cleanup.must_finish_here() => job.wait(),
        ThreadRole::Caller => job.wait(),
        ThreadRole::NoWaiting => job.poll(),
        ThreadRole::NoTeardown | ThreadRole::NoDriverCalls => None,
    };
    if let Some(verdict) = verdict {
        return sparing_captures(|| job.end(verdict));
    }
    defer_cleanup(job);
    Ok(())
}

/// Has the cleanup thread drop `value`.
pub(super) fn defer_drop(value: impl Send + 'static) {
    struct Unused<T>(T);
    impl<T: Send + 'static> Cleanup for Unused<T> {
        fn poll(&mut self) -> Result<bool, Error> {
            Ok(true)
        }

        fn finish(self: Box<Self>) -> Result<(), Error> {
            Ok(())
        }
    }
    defer_cleanup(Job::new(Unused(value)));
}

/// Waits for at most `limit` until all work that drops have handed on is done, and the threads that
/// did it are joined. Gives whether that happened.
///
/// A drop that must not wait, as on a [`Reactor`](crate::Reactor)'s thread, leaves its work to one
/// shared cleanup thread. This waits for that thread, and for those of dropped reactors and host
/// streams. Call it before unloading a library that holds this crate, or before destroying a context
/// that you lent it. It does not wait when called on one of the crate's own threads.
///
/// ```
/// use std::time::Duration;
///
/// drop(gpu_event_pool::Reactor::new()?);
/// assert!(gpu_event_pool::wait_for_cleanup(Duration::from_secs(30)));
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
#[must_use = "false means that work is still going on"]
pub fn wait_for_cleanup(limit: Duration) -> bool {
    let limit = if ThreadRole::current() == ThreadRole::Caller { limit } else { Duration::ZERO };
    let (thread, mut pace) = (THREAD.get(), Pace::new());
    loop {
        let mut state = lock(&thread.state);
        let has_thread = thread.start_if_needed(&mut state);
        if state.is_running && !mem::replace(&mut state.is_awaited, true) {
            thread.wake.notify_one();
        }
        drop(state);
        // If a thread defers more work as it ends, it starts a new cleanup thread first. So once all are
        // joined, no work is left.
        if service_thread::join_ended() && has_thread {
            return true;
        }
        if !pace.pause_within(limit) {
            return false;
        }
    }
}

fn defer_cleanup(job: Job) {
    let thread = THREAD.get();
    let mut state = lock(&thread.state);
    state.arrivals.push(job);
    if state.arrivals.len() == 1 {
        thread.wake.notify_one();
    }
    thread.start_if_needed(&mut state);
}

/// Starts the thread if the system refused it earlier. Gives whether it is still being refused.
#[inline]
pub(crate) fn retry_cleanup_thread() -> bool {
    #[cold]
    fn retry() -> bool {
        let thread = THREAD.get();
        !thread.start_if_needed(&mut lock(&thread.state))
    }
    WAS_REFUSED.load(Relaxed) && retry()
}

impl CleanupThread {
    /// Gives `false` if jobs are left with no thread. They stay until a later call gets one.
    fn start_if_needed(&'static self, state: &mut State) -> bool {
        if !state.is_running && !state.arrivals.is_empty() {
            let serve = move || self.serve();
            state.is_running =
                ServiceThread::spawn("gpu-event-cleanup", ThreadRole::NoWaiting, serve).is_ok();
        }
        let is_refused = !state.is_running && !state.arrivals.is_empty();
        if WAS_REFUSED.load(Relaxed) != is_refused {
            WAS_REFUSED.store(is_refused, Relaxed);
        }
        !is_refused
    }

    fn serve(&self) {
        let (mut jobs, mut pace) = (StreamQueues::default(), Pace::new());
        let mut nap = Duration::ZERO;
        loop {
            let mut state = lock(&self.state);
            if state.arrivals.is_empty() && !(jobs.is_empty() && state.is_awaited) {
                let limit = if jobs.is_empty() { LINGER } else { nap };
                state = sleep_on(&self.wake, state, Some(limit));
            }
            if state.arrivals.is_empty() && jobs.is_empty() {
                (state.is_running, state.is_awaited) = (false, false);
                return;
            }
            let arrivals = mem::take(&mut state.arrivals);
            drop(state);
            let before = jobs.len() + arrivals.len();
            for job in arrivals {
                pace.restart();
                jobs.push(job.cleanup.position(), job);
            }
            let began = pace.waited();
            sparing_captures(|| sweep(&mut jobs));
            nap = pace.idle_nap().max((pace.waited() - began) * NAP_PER_SWEEP).min(LONGEST_NAP);
            if jobs.len() < before {
                pace.restart();
            }
        }
    }
}

fn sweep(jobs: &mut StreamQueues<Job>) {
    let poll = |key, job: &mut Job| match catch_panic(|| job.poll()) {
        Some(None) => Polled::waiting(key, job.cleanup.position()),
        Some(Some(verdict)) => Polled::Done(verdict),
        None => Polled::Done(Verdict::Leak),
    };
    jobs.sweep(poll, |job, verdict| _ = catch_panic(|| job.end(verdict)));
}
