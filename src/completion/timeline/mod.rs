mod mark;
mod track;

use std::collections::VecDeque;
use std::fmt;
use std::mem::ManuallyDrop;

use crate::backend::StreamInfo;
use crate::deferred::{FAILURES_BEFORE_LEAKING, finish_or_defer};
use crate::sync::Ordering::Relaxed;
use crate::sync::lock;
use crate::sync::{Arc, AtomicBool, Mutex, Pace};
use crate::{Backend, Error, EventPool, PooledEvent};
pub use mark::Mark;
use track::{Track, uncaptured};

/// Unretired marks at which `mark` polls by itself. It is above a usual launch window, so a caller
/// that waits on its own marks pays for no extra query.
const POLL_BACKLOG: u64 = 128;

/// A stream with its own completion events, from [`EventPool::timeline`].
///
/// Dropping it waits for the values that it keeps. Its marks stay usable afterwards.
///
/// ```
/// use gpu_event_pool::{EventPool, host::Host};
///
/// let host = Host::new();
/// let timeline = EventPool::new(host.clone())?.timeline(host.stream()?)?;
///
/// timeline.stream().launch(|| println!("first"))?;
/// let first = timeline.mark()?;
/// timeline.stream().launch(|| println!("second"))?;
/// timeline.mark()?.synchronize()?;
/// assert!(first.is_complete()?); // proved by the later mark, with no query
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct Timeline<B: Backend> {
    /// Taken only by `drop`.
    inner: ManuallyDrop<Inner<B>>,
}

/// Leaked unless it is taken out on purpose.
type Kept = ManuallyDrop<Box<dyn Send>>;

struct Inner<B: Backend> {
    /// Values, in order of the number that frees them.
    kept: Mutex<VecDeque<(u64, Kept)>>,
    /// Whether `kept` has anything. Written under its lock; it only saves `mark` from taking that.
    keeps_values: AtomicBool,
    /// Held from a record until it is numbered, so that numbers follow stream order.
    recorder: Mutex<Recorder>,
    /// The stream outside any capture.
    info: StreamInfo,
    track: Arc<Track<B>>,
    pool: EventPool<B>,
}

#[derive(Default)]
struct Recorder {
    /// The same as `Track::issued`, without its lock.
    issued: u64,
    /// The fewest unretired marks since the last automatic poll.
    least_backlog: u64,
}

impl<B: Backend> EventPool<B> {
    /// Makes a [`Timeline`] for `stream`, which takes its events from this pool.
    ///
    /// CUDA's per-thread stream gives [`Error::Unsupported`], because it is not one stream.
    pub fn timeline(&self, stream: std::sync::Arc<B::Stream>) -> Result<Timeline<B>, Error> {
        let info = uncaptured(self.backend(), &stream)?;
        if info.is_foreign {
            return Err(Error::WrongContext);
        }
        if info.is_per_thread {
            return Err(Error::unsupported(
                "the per-thread stream differs on each thread; give the timeline a stream of its own",
            ));
        }
        let inner = Inner {
            kept: Mutex::new(VecDeque::new()),
            keeps_values: AtomicBool::new(false),
            recorder: Mutex::new(Recorder::default()),
            info,
            track: Arc::new(Track::new(self.backend().clone(), stream)),
            pool: self.clone(),
        };
        Ok(Timeline { inner: ManuallyDrop::new(inner) })
    }
}

impl<B: Backend> Timeline<B> {
    /// The stream that this timeline follows.
    pub fn stream(&self) -> &std::sync::Arc<B::Stream> {
        &self.inner.track.stream
    }

    /// Marks the work that the stream holds now.
    ///
    /// It also polls, once 128 marks are unretired or when the pool is exhausted.
    pub fn mark(&self) -> Result<Mark<B>, Error> {
        let mark = self.inner.mark();
        self.inner.free_values();
        mark
    }

    /// Keeps `value` until the work that the stream holds now has finished. A later call on this
    /// timeline then drops it.
    ///
    /// An error does not drop it early: it is kept until the stream is known to be past this point.
    /// If that cannot be known, as during a graph capture or after a fault, it is leaked.
    pub fn keep_until_done(&self, value: impl Send + 'static) -> Result<(), Error> {
        let value: Kept = ManuallyDrop::new(Box::new(value));
        let inner = &self.inner;
        let mark = inner.mark();
        let number = match &mark {
            Ok(mark) => mark.number,
            Err(_) => inner.issue_without_event()?,
        };
        let mut kept = lock(&inner.kept);
        let index = kept.partition_point(|(other, _)| *other < number);
        kept.insert(index, (number, value));
        inner.keeps_values.store(true, Relaxed);
        drop(kept);
        inner.free_values();
        mark.map(drop)
    }

    /// Releases the events and drops the values of all work that has finished. It does not wait, and
    /// the queries that it makes grow with the logarithm of the number of marks.
    pub fn poll(&self) -> Result<(), Error> {
        let outcome = self.inner.poll();
        self.inner.free_values();
        outcome
    }

    /// Whether everything queued on the stream has finished, marked or not.
    pub fn is_idle(&self) -> Result<bool, Error> {
        let outcome = self.inner.is_idle();
        self.inner.free_values();
        outcome
    }
}

impl<B: Backend> Inner<B> {
    fn mark(&self) -> Result<Mark<B>, Error> {
        let track = &self.track;
        let mut recorder = lock(&self.recorder);
        let backlog = recorder.issued - track.passed();
        recorder.least_backlog = backlog.min(recorder.least_backlog);
        // Doubling keeps the queries rare when the device is far behind.
        if backlog >= POLL_BACKLOG.max(2 * recorder.least_backlog) {
            self.poll()?;
            recorder.least_backlog = recorder.issued - track.passed();
        }
        track.check_uncaptured()?;
        let mut event = match self.pool.acquire() {
            Err(Error::Exhausted { .. }) => self.poll().and_then(|()| self.pool.acquire()),
            event => event,
        }?;
        event.record_described(&track.stream, Ok(self.info))?;
        let position = event.queued_at()?;
        recorder.issued = track.issue(Some(event));
        Ok(Mark { number: recorder.issued, position, track: Arc::clone(track) })
    }

    /// Numbers a point that any later mark, or an idle stream, will prove.
    fn issue_without_event(&self) -> Result<u64, Error> {
        let mut recorder = lock(&self.recorder);
        self.track.check_uncaptured()?;
        recorder.issued = self.track.issue(None);
        Ok(recorder.issued)
    }

    fn is_idle(&self) -> Result<bool, Error> {
        let track = &self.track;
        track.check_uncaptured()?;
        let issued = track.issued();
        let is_idle = track.backend.is_idle(&track.stream)?;
        if is_idle {
            // SAFETY: that number's work was queued before the stream was seen idle.
            unsafe { track.pass(issued) };
        }
        Ok(is_idle)
    }

    /// Searches for the newest complete mark, starting with the newest of all.
    fn poll(&self) -> Result<(), Error> {
        let track = &self.track;
        track.check_uncaptured()?;
        let newest = track.issued();
        let (mut outcome, mut newest_has_event) = (Ok(()), false);
        // Numbers from `unfinished` on are not worth asking about.
        let (mut probe, mut unfinished) = (newest, newest + 1);
        while track.passed() + 1 < unfinished {
            let answer = track.ask(probe, |event| {
                newest_has_event |= probe == newest;
                PooledEvent::is_complete(event)
            });
            // Marks before a fault are still retired.
            if !matches!(answer, Ok(true)) {
                unfinished = probe;
            }
            outcome = outcome.and(answer.map(drop));
            probe = track.passed().midpoint(unfinished);
        }
        if !newest_has_event && track.passed() < newest {
            outcome = outcome.and(self.is_idle().map(drop));
        }
        outcome
    }

    /// Drops the values whose work is known to have finished, with no lock held.
    fn free_values(&self) {
        if !self.keeps_values.load(Relaxed) {
            return;
        }
        let mut kept = lock(&self.kept);
        let passed = self.track.passed();
        let count = kept.partition_point(|(number, _)| *number <= passed);
        let done: Vec<_> =
            kept.drain(..count).map(|(_, value)| ManuallyDrop::into_inner(value)).collect();
        self.keeps_values.store(!kept.is_empty(), Relaxed);
        drop(kept);
        drop(done);
    }

    /// The number that frees the last value, unless that has passed.
    fn awaited(&self) -> Option<u64> {
        lock(&self.kept)
            .back()
            .map(|(number, _)| *number)
            .filter(|number| *number > self.track.passed())
    }

    fn finish(self) {
        let (mut pace, mut failures) = (Pace::new(), 0);
        while let Some(number) = self.awaited().filter(|_| failures < FAILURES_BEFORE_LEAKING) {
            match self.track.synchronize(number).and_then(|done| Ok(done || self.is_idle()?)) {
                Ok(true) => {}
                // The value has no event, and a stream that others keep busy may never be idle.
                Ok(false) if self.mark().is_ok() => {}
                Ok(false) => pace.pause(),
                Err(_) => failures += 1,
            }
        }
        // Marks that outlive us should not hold finished events. A drop has nobody to tell of errors.
        let _ = self.poll();
        self.track.orphan();
        self.free_values();
    }
}

impl<B: Backend> Drop for Timeline<B> {
    fn drop(&mut self) {
        if !self.inner.track.origin.is_inherited() {
            // SAFETY: the field is not used again.
            let inner = unsafe { ManuallyDrop::take(&mut self.inner) };
            let is_ready = |inner: &mut Inner<B>| {
                let _ = inner.poll();
                inner.awaited().is_none()
            };
            finish_or_defer(inner, is_ready, Inner::finish);
        }
    }
}

impl<B: Backend> fmt::Debug for Timeline<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Timeline")
            .field("stream", &self.inner.info.id)
            .finish_non_exhaustive()
    }
}
