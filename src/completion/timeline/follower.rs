//! One timeline's hold on its stream: every call that needs the stream itself.
//!
//! Marks, loans and tracked values share this with their timeline, and may outlive it. Each timeline
//! has its own, because a stream can have many handles, and only the one that a timeline was given is
//! sure to stay valid for its marks.

use std::sync::Arc;
use std::time::Duration;

use super::batching::{Advice, LONGEST_BATCH, SLOW_WAIT};
use super::progress::Progress;
use crate::backend::{Backend, StreamInfo};
use crate::completion::fence::Effort;
use crate::deferred::{Disposable, ThreadRole};
use crate::error::Error;
use crate::pool::{EventPool, HolderKey, PooledEvent, WeakPool};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, AtomicUsize, Instant, Pace};

pub(crate) struct Follower<B: Backend> {
    pub(crate) progress: Arc<Progress<B>>,
    /// Weak, so that marks which have passed do not keep the pool alive.
    pool: WeakPool<B>,
    /// Either may be the last owner of a context.
    device: Disposable<(Arc<B::Stream>, B)>,
    /// The stream outside any capture.
    pub(crate) info: StreamInfo,
    pub(super) is_lazy: bool,
    /// The stream or context was lent with no owner, and may be destroyed once we let go.
    pub(super) borrows_handles: bool,
    /// The number of the newest value kept through this timeline, which its drop waits for.
    pub(super) newest_kept: AtomicU64,
}

impl<B: Backend> Follower<B> {
    pub(super) fn new(
        pool: &EventPool<B>,
        stream: Arc<B::Stream>,
        info: StreamInfo,
        is_lazy: bool,
    ) -> Self {
        let (backend, key) = (pool.backend(), HolderKey::Stream(info.id, info.generation));
        let progress = pool.holders().get_or_add(key, || Arc::new(Progress::new(backend)));
        progress.timelines.fetch_add(1, Relaxed);
        let borrows_handles = backend.borrows_context() || backend.borrows_stream(&stream);
        let hold = if borrows_handles { Disposable::handle } else { Disposable::new };
        Self {
            progress,
            pool: pool.downgrade(),
            device: hold((stream, backend.clone())),
            info,
            is_lazy,
            borrows_handles,
            newest_kept: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Arc<B::Stream> {
        &self.device.0
    }

    #[inline]
    fn backend(&self) -> &B {
        &self.device.1
    }

    pub(crate) fn shares_stream(&self, other: &Self) -> bool {
        self.info.id == other.info.id
    }

    /// Refuses a call while our stream is capturing.
    #[inline]
    pub(super) fn check_uncaptured(&self) -> Result<(), Error> {
        self.backend().capture(self.stream())?.map_or(Ok(()), |_| Err(Error::Captured))
    }

    /// Refuses a stream that is capturing, or that stayed in the parent process.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        self.progress.origin.check("timeline")?;
        self.check_uncaptured()
    }

    /// Whether work queued now may belong to a graph, whose replays no event covers.
    pub(crate) fn may_be_capturing(&self) -> bool {
        if ThreadRole::current() == ThreadRole::NoDriverCalls {
            return false;
        }
        let capture = || self.backend().capture(self.stream());
        // A wrong yes leaks a value, so a failure gets a second try.
        match capture().or_else(|_| capture()) {
            Ok(capture) => capture.is_some(),
            // A capture elsewhere, or one that has failed, bars the stream from taking any work.
            Err(Error::Captured) => false,
            // Nothing is replayed after a fault.
            Err(error) => !self.backend().is_fault(&error),
        }
    }

    /// Records an event for the numbers up to `number`. The stream is not capturing.
    #[inline]
    pub(super) fn record_through(&self, number: u64, pool: &EventPool<B>) -> Result<(), Error> {
        struct Recorder<'a>(&'a AtomicUsize);
        impl Drop for Recorder<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.progress.recorders.fetch_add(1, Relaxed);
        let _recorder = Recorder(&self.progress.recorders);
        let recorded = pool.acquire().and_then(|mut event| {
            event.record_unordered(self.stream(), &self.info).map(|()| event)
        });
        self.progress.push(number, recorded.map_err(|error| self.explain_failure(error))?);
        Ok(())
    }

    #[cold]
    fn explain_failure(&self, error: Error) -> Error {
        let error = match error {
            // Events behind a fault never come back, and the fault is the better thing to report.
            Error::Exhausted { .. } => match self.progress.query(self.progress.passed() + 1) {
                Err(fault) if self.backend().is_fault(&fault) => fault,
                _ => return error,
            },
            error => error,
        };
        self.progress.note_failed_record(error.clone());
        error
    }

    /// Records an event for every number so far, unless they all have one.
    pub(super) fn record_all(&self) -> Result<(), Error> {
        let number = self.progress.issued();
        if self.progress.covered() >= number {
            return Ok(());
        }
        self.check_usable()?;
        let pool = self.pool.upgrade().ok_or(Error::pool_is_gone())?;
        self.record_through(number, &Disposable::handle(pool))
    }

    /// Like `record_all`, for a caller who wants answers now, so that its polls are not put off.
    pub(super) fn flush(&self) -> Result<(), Error> {
        let outcome = self.record_all();
        self.progress.batching.allow_queries(&self.progress);
        outcome
    }

    /// Whether all work on the stream has finished.
    pub(crate) fn is_idle(&self) -> Result<bool, Error> {
        self.check_uncaptured()?;
        // The driver's own query of a stream blocks while any thread waits on a full launch queue.
        if !self.progress.query(self.progress.covered())? {
            return Ok(false);
        }
        let (covered, issued) = (self.progress.covered(), self.progress.issued());
        let is_idle = self.backend().is_idle(self.stream())?;
        if is_idle {
            // SAFETY: that work and those events were queued before the stream was seen idle.
            unsafe { self.progress.pass(issued, |number, _| number <= covered) };
        }
        Ok(is_idle)
    }

    /// Makes sure that `number` has passed or has an event.
    pub(crate) fn cover(&self, number: u64) -> Result<(), Error> {
        let progress = &*self.progress;
        if self.is_lazy && progress.passed() < number {
            progress.batching.note_wait(progress, number);
        }
        if progress.covered() >= number {
            progress.batching.allow_queries(progress);
            return Ok(());
        }
        match self.flush() {
            // An idle stream proves it just as well.
            Err(Error::Exhausted { .. }) if self.is_idle()? => Ok(()),
            outcome => outcome,
        }
    }

    /// A caller's poll of a number that has not passed.
    #[inline]
    pub(super) fn poll(&self, number: u64) -> Result<bool, Error> {
        let progress = &*self.progress;
        // A poll is put off because the caller's new marks will soon bring a record. A callback's new
        // numbers bring none.
        let may_put_off = self.is_lazy && progress.left_behind.load(Relaxed) == 0;
        match if may_put_off { progress.batching.advise(progress, number) } else { Advice::Ask } {
            Advice::NotYet => Ok(false),
            advice => self.poll_driver(number, advice),
        }
    }

    #[inline(never)]
    fn poll_driver(&self, number: u64, advice: Advice) -> Result<bool, Error> {
        let progress = &*self.progress;
        if advice == Advice::NotYetUnlessCapturing {
            let is_covered = progress.covered() >= number;
            return if is_covered { Ok(false) } else { self.check_uncaptured().map(|()| false) };
        }
        let is_complete = self.check(number, Effort::Record)?;
        if self.is_lazy && !is_complete {
            progress.batching.note_pending(progress, progress.oldest_pending());
        }
        Ok(is_complete)
    }

    pub(crate) fn check(&self, number: u64, effort: Effort) -> Result<bool, Error> {
        let progress = &*self.progress;
        if progress.passed() >= number {
            return Ok(true);
        }
        if effort == Effort::Wait {
            return self.wait(number, None, true);
        }
        if let Some(answer) = progress.ask(number, PooledEvent::is_complete) {
            return answer;
        }
        match effort {
            Effort::AskEvent => {
                self.check_uncaptured().and(progress.check_last_record()).map(|()| false)
            }
            Effort::AskStream => match self.is_idle() {
                Err(Error::Captured) => Ok(false),
                answer => answer,
            },
            Effort::Record | Effort::Wait => match self.cover(number) {
                Ok(()) => progress.ask(number, PooledEvent::is_complete).unwrap_or(Ok(false)),
                Err(Error::Exhausted { .. }) => Ok(false),
                Err(error) => Err(error),
            },
        }
    }

    /// Waits for `number`, and gives `false` only if the time ran out. While no event is to be had,
    /// it watches for an idle stream.
    pub(crate) fn wait(
        &self,
        number: u64,
        timeout: Option<Duration>,
        outlasts_failed_records: bool,
    ) -> Result<bool, Error> {
        let (progress, mut pace) = (&*self.progress, Pace::new());
        loop {
            match self.cover(number) {
                Ok(()) | Err(Error::Exhausted { .. }) => {}
                Err(_) if outlasts_failed_records => _ = self.is_idle()?,
                Err(error) => return Err(error),
            }
            let (began, covered) = (self.is_lazy.then(Instant::now), progress.covered());
            let answer = progress.ask(number, |event| match timeout {
                Some(timeout) => event.wait_timeout(timeout.saturating_sub(pace.waited())),
                None => event.synchronize().map(|()| true),
            });
            if began.is_some_and(|began| began.elapsed() >= SLOW_WAIT) {
                // The device is behind, and batching wants the number of the event that we waited for.
                // That was at most a batch after our own, and no later than the newest record.
                let at_latest = covered.min(number + LONGEST_BATCH);
                progress.batching.note_pending(progress, Some(at_latest));
            }
            match answer {
                Some(answer) => return answer,
                None if pace.pause_within(timeout.unwrap_or(Duration::MAX)) => {}
                None => return Ok(false),
            }
        }
    }

    /// Makes later work on `stream` wait for `number`.
    pub(crate) fn enqueue_wait(&self, number: u64, stream: &B::Stream) -> Result<(), Error> {
        if uncaptured(self.backend(), stream)?.id == self.info.id {
            return Ok(());
        }
        self.cover(number)?;
        let answer = self.progress.ask(number, |event| event.enqueue_wait(stream).map(|()| false));
        answer.unwrap_or(Err(Error::NotRecorded)).map(drop)
    }
}

/// Describes a stream that is about to be used outside any capture.
pub(super) fn uncaptured<B: Backend>(backend: &B, stream: &B::Stream) -> Result<StreamInfo, Error> {
    let info = backend.stream_info(stream)?;
    info.capture.map_or(Ok(info), |_| Err(Error::Captured))
}
