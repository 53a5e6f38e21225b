//! The time between two events.

use std::fmt;
use std::time::Duration;

use super::event::PooledEvent;
use crate::{Backend, Error};

impl<B: Backend> PooledEvent<B> {
    /// Waits for both events, and gives the device's time from `start` to this one.
    ///
    /// They may come from different streams and pools of one context. See [`Timer`] for the
    /// resolution.
    ///
    /// # Errors
    /// [`Error::TimingDisabled`], [`Error::WrongContext`], [`Error::Reversed`] for events in the
    /// wrong order, and those of [`is_complete`](Self::is_complete) for either event.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration, Error> {
        loop {
            // A graph replay can make an event pending again, hence the loop.
            if let Some(elapsed) = self.try_elapsed_since(start)? {
                return Ok(elapsed);
            }
            start.synchronize()?;
            self.synchronize()?;
        }
    }

    /// Like [`elapsed_since`](Self::elapsed_since), but gives `None` while either is pending.
    ///
    /// # Errors
    /// As for [`elapsed_since`](Self::elapsed_since).
    pub fn try_elapsed_since(&self, start: &Self) -> Result<Option<Duration>, Error> {
        if !(self.shared().config.timing && start.shared().config.timing) {
            return Err(Error::TimingDisabled);
        }
        start.queued_at().and(self.queued_at())?;
        if !self.backend().shares_context(start.backend()) {
            return Err(Error::WrongContext);
        }
        // Stream order is exact where a coarse clock would show zero.
        if let (Some(end), Some(start)) = (self.ordered_position(), start.ordered_position())
            && end.precedes(&start)
        {
            return Err(Error::Reversed);
        }
        // Both are asked, so that a pending one cannot hide the other's fault.
        let are_complete = || Ok::<_, Error>(start.is_complete()? & self.is_complete()?);
        if !are_complete()? {
            return Ok(None);
        }
        // SAFETY: both are complete timing events of one context.
        match unsafe { self.backend().elapsed(start.event(), self.event()) } {
            Ok(elapsed) => elapsed.map(Some).ok_or(Error::Reversed),
            // A replay got in between.
            Err(_) if !are_complete()? => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// A reusable stopwatch for work on the device, from [`EventPool::timer`](crate::EventPool::timer).
///
/// Its resolution is about half a microsecond on CUDA, whose `f32` of milliseconds also limits it to
/// seven digits. On Level Zero it is one device tick, and on the host that of `Instant`.
///
/// ```
/// # use gpu_event_pool::{EventPool, host::Host};
/// # use std::time::Duration;
/// # let host = Host::new();
/// # let stream = host.stream()?;
/// let pool = EventPool::builder(host).timing(true).build()?;
/// let mut timer = pool.timer()?;
/// timer.start(&stream)?;
/// stream.launch(|| std::thread::sleep(Duration::from_millis(2)))?;
/// timer.stop(&stream)?;
/// assert!(timer.elapsed()? >= Duration::from_millis(2));
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct Timer<B: Backend> {
    start: PooledEvent<B>,
    stop: PooledEvent<B>,
}

impl<B: Backend> Timer<B> {
    pub(super) fn new(start: PooledEvent<B>, stop: PooledEvent<B>) -> Self {
        Self { start, stop }
    }

    pub(crate) fn events(&self) -> [&PooledEvent<B>; 2] {
        [&self.start, &self.stop]
    }

    /// Starts an interval after the work that `stream` holds now, and forgets the last one.
    ///
    /// # Errors
    /// As for [`PooledEvent::record`].
    pub fn start(&mut self, stream: &B::Stream) -> Result<(), Error> {
        self.stop.lease.forget_recording();
        self.start.record(stream)
    }

    /// Ends the interval after the work that `stream` holds now.
    ///
    /// # Errors
    /// [`Error::NotRecorded`] before a successful [`start`](Self::start), and those of
    /// [`PooledEvent::record`].
    pub fn stop(&mut self, stream: &B::Stream) -> Result<(), Error> {
        self.start.stream_id().ok_or(Error::NotRecorded)?;
        self.stop.record(stream)
    }

    /// The interval, or `None` while its work is pending. It does not wait.
    ///
    /// # Errors
    /// As for [`PooledEvent::elapsed_since`].
    pub fn try_elapsed(&self) -> Result<Option<Duration>, Error> {
        self.stop.try_elapsed_since(&self.start)
    }

    /// Waits for the interval to end, and gives it.
    ///
    /// # Errors
    /// As for [`PooledEvent::elapsed_since`].
    pub fn elapsed(&self) -> Result<Duration, Error> {
        self.stop.elapsed_since(&self.start)
    }
}

impl<B: Backend> fmt::Debug for Timer<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Timer")
            .field("start", &self.start)
            .field("stop", &self.stop)
            .finish()
    }
}
