//! The one thread that finishes drops which could not wait. It exists only while it has work.
//!
//! It polls and never waits for a stream, so a stuck job holds back no other.

use std::mem;
use std::time::Duration;

use super::cleanup::{Cleanup, Job, Verdict};
use super::service_thread::{self, ServiceThread};
use super::stream_queues::{Progress, StreamQueues};
use super::thread_role::ThreadRole;
use super::user_code::{catch_panic, sparing_captures};
use crate::Error;
use crate::sync::{Condvar, Mutex, MutexGuard, Origin, Pace, PerProcess, lock, sleep_on};

/// A nap is at least this many times the last sweep, so thousands of stuck streams cost little.
const NAP_PER_SWEEP: u32 = 50;
/// Destructors count towards a sweep's time, and one slow one must not cause a long nap.
const LONGEST_NAP: Duration = Duration::from_millis(50);

static INBOX: PerProcess<Inbox> = PerProcess::new();

#[derive(Default)]
struct Inbox {
    state: Mutex<State>,
    has_arrivals: Condvar,
}

#[derive(Default)]
struct State {
    arrivals: Vec<Job>,
    /// The thread clears this under the lock that showed it no work, so no job is left behind.
    is_served: bool,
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
pub(crate) fn defer_drop(value: impl Send + 'static) {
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
    let (inbox, mut pace) = (INBOX.get(), Pace::new());
    loop {
        let mut state = lock(&inbox.state);
        inbox.start_thread_if_needed(&mut state);
        let has_thread = state.arrivals.is_empty() || state.is_served;
        drop(state);
        // A thread that defers more work starts the next one before it ends, so none is missed.
        if service_thread::join_ended() && has_thread {
            return true;
        }
        if !pace.pause_within(limit) {
            return false;
        }
    }
}

fn defer_cleanup(job: Job) {
    let inbox = INBOX.get();
    let mut state = lock(&inbox.state);
    state.arrivals.push(job);
    if state.arrivals.len() == 1 {
        inbox.has_arrivals.notify_one();
    }
    inbox.start_thread_if_needed(&mut state);
}

impl Inbox {
    /// If no thread is to be had, the jobs stay until a later call gets one.
    fn start_thread_if_needed(&'static self, state: &mut MutexGuard<'_, State>) {
        if !state.is_served && !state.arrivals.is_empty() {
            let serve = move || self.serve();
            state.is_served =
                ServiceThread::spawn("gpu-event-cleanup", ThreadRole::NoWaiting, serve).is_ok();
        }
    }

    fn serve(&self) {
        let (mut jobs, mut pace) = (StreamQueues::default(), Pace::new());
        let mut nap = Duration::ZERO;
        loop {
            let mut state = lock(&self.state);
            if state.arrivals.is_empty() {
                if jobs.is_empty() {
                    state.is_served = false;
                    return;
                }
                state = sleep_on(&self.has_arrivals, state, Some(nap));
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
    let poll = |position, job: &mut Job| match catch_panic(|| job.poll()) {
        Some(None) => Progress::waiting(position, job.cleanup.position()),
        Some(Some(verdict)) => Progress::Done(verdict),
        None => Progress::Done(Verdict::Leak),
    };
    jobs.sweep(poll, |job, verdict| _ = catch_panic(|| job.end(verdict)));
}
