//! One timeline's hold on its stream: every call that needs the stream itself.
//!
//! Marks, loans and tracked values share this with their timeline, and may outlive it. Each timeline
//! has its own, because a stream can have many handles, and only the one that a timeline was given is
//! sure to stay valid for its marks.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::batching::{Advice, LONGEST_BATCH, SLOW_WAIT};
use super::progress::Progress;
use super::stream_state::StreamState;
use crate::backend::{Backend, StreamInfo};
use crate::completion::fence::Effort;
use crate::deferred::{Disposable, ThreadRole, WeakMap};
use crate::error::Error;
use crate::pool::{EventPool, PooledEvent};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Instant, Origin, PerProcess};

/// Stands in `newest_kept` and `newest_for_block` once the timeline has been dropped.
pub(super) const DROPPED: u64 = u64::MAX;

pub(crate) struct Follower<B: Backend> {
    pub(super) state: Arc<StreamState<B>>,
    /// Either may be the last owner of a context.
    device: Disposable<(Arc<SharedHandle<B::Stream>>, B)>,
    /// The stream outside any capture.
    pub(crate) info: StreamInfo,
    pub(super) is_lazy: bool,
    /// It marks the work of per-thread streams, so its own stream's being idle proves nothing.
    pub(super) is_stand_in: bool,
    /// The stream or context was lent with no owner, and may be destroyed once we let go.
    pub(super) borrows_handles: bool,
    /// The number of the newest value kept through this timeline, which its drop waits for.
    pub(super) newest_kept: AtomicU64,
    /// The newest number that a dropped block waits for, and that was left for a later call to record.
    /// Relaxed, as the number is all that it passes on.
    pub(super) newest_for_block: AtomicU64,
    /// Its handle is one that `Backend::outlasting_handle` made, and so says nothing of the user's.
    pub(super) is_outlasting: bool,
}

/// All followers, of every pool, share one clone of the user's `Arc`. Its count then shows whether
/// anybody else still has the stream.
struct SharedHandle<S>(Arc<S>);

fn shared_handle<S: Send + Sync + 'static>(stream: &Arc<S>) -> Arc<SharedHandle<S>> {
    static HANDLES: PerProcess<WeakMap<dyn Any + Send + Sync>> = PerProcess::new();
    let name = (Arc::as_ptr(stream).addr() as u64, 0);
    let handle = HANDLES.get().get_or_add(name, || Arc::new(SharedHandle(Arc::clone(stream))));
    handle.downcast().expect("a live entry keeps its stream's address from being reused")
}

impl<B: Backend> Follower<B> {
    pub(super) fn new(
        pool: &EventPool<B>,
        stream: &Arc<B::Stream>,
        info: StreamInfo,
        is_lazy: bool,
    ) -> Self {
        let backend = pool.backend();
        let borrows_handles = backend.borrows_context() || backend.borrows_stream(stream);
        let hold = if borrows_handles { Disposable::handle } else { Disposable::new };
        Self {
            state: pool.own.holder_for(&info, || StreamState::new(backend, pool.own.clone())),
            device: hold((shared_handle(stream), backend.clone())),
            info,
            is_lazy,
            is_stand_in: false,
            borrows_handles,
            newest_kept: AtomicU64::new(0),
            newest_for_block: AtomicU64::new(0),
            is_outlasting: false,
        }
    }

    /// If the stream is lent, an eager follower of it that does not keep it from being given back. Any
    /// thread's call may hold a memory pool's marks, long after the user has let go of the stream.
    pub(super) fn outlasting(&self) -> Option<Arc<Self>> {
        let backend = self.backend();
        let handle = Arc::new(SharedHandle(backend.outlasting_handle(self.stream())?));
        let borrows_handles = backend.borrows_context();
        let hold = if borrows_handles { Disposable::handle } else { Disposable::new };
        Some(Arc::new(Self {
            state: Arc::clone(&self.state),
            device: hold((handle, backend.clone())),
            info: self.info,
            is_lazy: false,
            is_stand_in: false,
            borrows_handles,
            newest_kept: AtomicU64::new(0),
            newest_for_block: AtomicU64::new(DROPPED),
            is_outlasting: true,
        }))
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Arc<B::Stream> {
        &self.device.0.0
    }

    #[inline]
    pub(crate) fn backend(&self) -> &B {
        &self.device.1
    }

    #[inline]
    pub(crate) fn progress(&self) -> &Progress<B> {
        &self.state.progress
    }

    #[inline]
    pub(crate) fn origin(&self) -> Origin {
        self.state.origin
    }

    pub(crate) fn shares_stream(&self, other: &Self) -> bool {
        self.info.id == other.info.id
    }

    /// Whether only followers hold the stream, so that nobody can launch on it or capture it again.
    pub(crate) fn is_abandoned(&self) -> bool {
        let is_users_handle = !(self.is_stand_in || self.info.is_per_thread || self.is_outlasting);
        is_users_handle && Arc::strong_count(self.stream()) == 1
    }

    /// Whether the user may have destroyed the stream, if a graph is all that still holds this.
    pub(crate) fn may_have_lost_stream(&self) -> bool {
        self.has_lost_timeline() && !self.backend().keeps_stream_alive(self.stream())
    }

    pub(crate) fn has_lost_timeline(&self) -> bool {
        self.newest_kept.load(Relaxed) == DROPPED
    }

    /// Refuses a call while our stream is capturing.
    #[inline]
    pub(super) fn check_uncaptured(&self) -> Result<(), Error> {
        match self.backend().is_capturing(self.stream()) {
            Ok(false) => Ok(()),
            Ok(true) | Err(Error::Captured) => {
                self.state.note_capture();
                Err(Error::Captured)
            }
            Err(error) => Err(error),
        }
    }

    /// Refuses a stream that is capturing, or that stayed in the parent process.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        self.origin().check("timeline")?;
        self.check_uncaptured()
    }

    /// The capture that work queued now would join. After an error that cannot be known, and so
    /// whatever the work uses must be leaked.
    #[inline]
    pub(crate) fn capture(&self) -> Result<Option<u64>, Error> {
        if ThreadRole::current() == ThreadRole::NoDriverCalls {
            return Ok(None);
        }
        let ask = || self.backend().capture(self.stream());
        // A failure costs the user a value, so it gets a second try.
        match ask().or_else(|_| ask()) {
            // A capture elsewhere, or one that has failed, bars the stream from taking any work.
            Err(Error::Captured) => Ok(None),
            // Nothing is replayed after a fault.
            Err(error) if self.backend().is_fault(&error) => Ok(None),
            Ok(Some(capture)) => {
                self.state.note_capture();
                Ok(Some(capture))
            }
            answer => answer,
        }
    }

    /// Whether this thread may now ask the stream, or run a destructor that frees memory on it.
    pub(crate) fn is_clear_of_captures(&self) -> Result<bool, Error> {
        match self.check_uncaptured() {
            Ok(()) => Ok(!(ThreadRole::is_service_thread() && self.state.has_captured_lately())),
            Err(Error::Captured) => Ok(false),
            Err(error) if self.backend().is_fault(&error) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Numbers the work that the stream holds now, for a caller that will record it if it must.
    pub(crate) fn issue(&self) -> Result<u64, Error> {
        self.check_usable()?;
        self.state.poll_backlog()?;
        Ok(self.progress().issue())
    }

    /// Records an event for the numbers up to `number`. The stream is not capturing.
    #[inline]
    pub(super) fn record_through(&self, number: u64) -> Result<(), Error> {
        /// Dropped only if the record fails or panics.
        struct Failed<'a>(&'a AtomicU64);
        impl Drop for Failed<'_> {
            fn drop(&mut self) {
                self.0.store(0, Relaxed);
            }
        }
        self.state.last_record.store(number, Relaxed);
        let failed = Failed(&self.state.last_record);
        let mut event = self.progress().events.acquire()?;
        event.record_unordered(self.stream(), &self.info)?;
        self.progress().push(number, event);
        std::mem::forget(failed);
        Ok(())
    }

    /// Records an event for every number so far, unless they all have one.
    pub(super) fn record_all(&self) -> Result<(), Error> {
        let number = self.progress().issued();
        if self.progress().covered() >= number {
            return Ok(());
        }
        self.check_usable().and_then(|()| self.record_through(number))
    }

    /// Like `record_all`, for a caller who wants answers now, so that its polls are not put off.
    pub(super) fn flush(&self) -> Result<(), Error> {
        let outcome = self.record_all();
        self.state.batching.allow_queries(self.progress());
        outcome
    }

    /// Proves the numbers that have no event by an idle stream, or else records one for them. A new
    /// event is seldom complete at once, so this serves a caller who has no time to wait.
    pub(super) fn prove_or_flush(&self) -> Result<(), Error> {
        let progress = self.progress();
        let is_settled = progress.covered() >= progress.issued()
            || self.state.is_recording()
            || (progress.oldest_pending().is_none() && self.is_idle()?);
        if is_settled { Ok(()) } else { self.flush() }
    }

    /// Whether all work on the stream has finished.
    pub(crate) fn is_idle(&self) -> Result<bool, Error> {
        let progress = self.progress();
        self.check_uncaptured()?;
        // The driver's own query of a stream blocks while any thread waits on a full launch queue.
        if !progress.query(progress.covered())? {
            return Ok(false);
        }
        let (covered, issued) = (progress.covered(), progress.issued());
        let is_idle = self.backend().is_idle(self.stream())?;
        if is_idle {
            // SAFETY: that work and those events were queued before the stream was seen idle.
            unsafe { progress.pass(issued, |number, _| number <= covered) };
        }
        Ok(is_idle)
    }

    /// Makes sure that `number` has passed or has an event.
    pub(crate) fn cover(&self, number: u64) -> Result<(), Error> {
        let StreamState { progress, batching, .. } = &*self.state;
        if self.is_lazy && progress.passed() < number {
            batching.note_wait(progress, number);
        }
        if progress.covered() < number {
            return self.flush();
        }
        batching.allow_queries(progress);
        Ok(())
    }

    /// A caller's poll of a number that has not passed.
    #[inline]
    pub(super) fn poll(&self, number: u64) -> Result<bool, Error> {
        let StreamState { progress, batching, left_behind, .. } = &*self.state;
        // A poll is put off because the caller's new marks will soon bring a record. A callback's new
        // numbers bring none.
        let may_put_off = self.is_lazy && left_behind.load(Relaxed) == 0;
        match if may_put_off { batching.advise(progress, number) } else { Advice::Ask } {
            Advice::NotYet => Ok(false),
            advice => self.poll_driver(number, advice),
        }
    }

    #[inline(never)]
    fn poll_driver(&self, number: u64, advice: Advice) -> Result<bool, Error> {
        let progress = self.progress();
        if advice == Advice::NotYetUnlessCapturing {
            let is_covered = progress.covered() >= number;
            return if is_covered { Ok(false) } else { self.check_uncaptured().map(|()| false) };
        }
        let is_complete = self.check(number, Effort::Record)?;
        if self.is_lazy && !is_complete {
            self.state.batching.note_pending(progress, progress.oldest_pending());
        }
        Ok(is_complete)
    }

    /// Whether `number` has passed, as far as `effort` can tell.
    pub(crate) fn check(&self, number: u64, effort: Effort) -> Result<bool, Error> {
        let ask = || self.progress().ask(number, PooledEvent::is_complete);
        match effort {
            _ if self.progress().passed() >= number => Ok(true),
            Effort::AskEvent => ask().unwrap_or(Ok(false)),
            Effort::AskStream => {
                ask().unwrap_or_else(|| Ok(self.is_clear_of_captures()? && self.is_idle()?))
            }
            Effort::Record => ask()
                .unwrap_or_else(|| self.cover(number).and_then(|()| ask().unwrap_or(Ok(false)))),
            // If the record fails, an idle stream proves the number just as well.
            Effort::Wait if self.cover(number).is_err() => self.is_idle(),
            Effort::Wait => self.wait(number, None),
        }
    }

    /// Waits for `number`, and gives `false` only if the time ran out.
    pub(crate) fn wait(&self, number: u64, timeout: Option<Duration>) -> Result<bool, Error> {
        let progress = self.progress();
        self.cover(number)?;
        let (began, covered) = (self.is_lazy.then(Instant::now), progress.covered());
        let answer = progress.ask(number, |event| match timeout {
            Some(timeout) => event.wait_timeout(timeout),
            None => event.synchronize().map(|()| true),
        });
        if began.is_some_and(|began| began.elapsed() >= SLOW_WAIT) {
            // The device is behind, and batching wants the number of the event that we waited for.
            // That was at most a batch after our own, and no later than the newest record.
            let at_latest = covered.min(number + LONGEST_BATCH);
            self.state.batching.note_pending(progress, Some(at_latest));
        }
        answer.unwrap_or(Err(Error::NotRecorded))
    }

    /// Makes later work on `stream` wait for `number`.
    pub(crate) fn enqueue_wait(&self, number: u64, stream: &B::Stream) -> Result<(), Error> {
        if uncaptured(self.backend(), stream)?.id == self.info.id {
            return Ok(());
        }
        self.cover(number)?;
        let answer =
            self.progress().ask(number, |event| event.enqueue_wait(stream).map(|()| false));
        answer.unwrap_or(Err(Error::NotRecorded)).map(drop)
    }
}

/// Describes a stream that is about to be used outside any capture.
pub(super) fn uncaptured<B: Backend>(backend: &B, stream: &B::Stream) -> Result<StreamInfo, Error> {
    let info = backend.stream_info(stream)?;
    info.capture.map_or(Ok(info), |_| Err(Error::Captured))
}
