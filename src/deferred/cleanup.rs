//! A drop that needs the device to finish first, and the one rule for retrying or leaking it.

use super::position::StreamPosition;
use crate::Error;
use crate::sync::Pace;

/// Failures in a row after which the end of the work counts as unknowable.
const FAILURES_BEFORE_LEAKING: u32 = 3;

/// Something that the device may still be using. Dropping it without `finish` must leak that thing.
pub(crate) trait Cleanup: Send + 'static {
    /// Where it waits now. Of several on one stream, only the oldest is asked about.
    fn position(&self) -> Option<StreamPosition> {
        None
    }

    /// Runs first if the dropping thread may record, which our own threads must not.
    fn prepare(&mut self) {}

    /// Whether it uses a handle that the lender may destroy as soon as this drop returns. Such a
    /// drop waits even in a call that has promised not to.
    fn must_finish_here(&self) -> bool {
        false
    }

    /// Whether the device is done. It does not wait.
    fn poll(&mut self) -> Result<bool, Error>;

    /// Like `poll`, but it may wait in the driver.
    fn wait(&mut self) -> Result<bool, Error> {
        self.poll()
    }

    /// Leaks only the part that keeps failing. Gives whether the rest can go on.
    fn leak_failing_part(&mut self) -> bool {
        false
    }

    /// Frees what the device is done with.
    fn finish(self: Box<Self>) -> Result<(), Error>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Finish,
    Leak,
}

/// A cleanup and its failures so far.
pub(super) struct Job {
    pub(super) cleanup: Box<dyn Cleanup>,
    failures: u32,
}

impl Job {
    pub(super) fn new(cleanup: impl Cleanup) -> Self {
        Self { cleanup: Box::new(cleanup), failures: 0 }
    }

    /// Asks until there is an answer, or no hope of one. `None` means that work is pending.
    pub(super) fn poll(&mut self) -> Option<Verdict> {
        loop {
            let answer = self.cleanup.poll();
            let verdict = self.judge(answer);
            if verdict.is_some() || self.failures == 0 {
                return verdict;
            }
        }
    }

    /// Waits for a verdict. `None` means that a capture is in the way, and it may be this thread's.
    pub(super) fn wait(&mut self) -> Option<Verdict> {
        let mut pace = Pace::new();
        loop {
            let verdict = match self.cleanup.wait() {
                Err(Error::Captured) => return self.poll(),
                answer => self.judge(answer),
            };
            if verdict.is_some() {
                return verdict;
            }
            pace.pause();
        }
    }

    fn judge(&mut self, answer: Result<bool, Error>) -> Option<Verdict> {
        self.failures = if answer.is_ok() { 0 } else { self.failures + 1 };
        if self.failures == FAILURES_BEFORE_LEAKING {
            self.failures = 0;
            return (!self.cleanup.leak_failing_part()).then_some(Verdict::Leak);
        }
        matches!(answer, Ok(true)).then_some(Verdict::Finish)
    }

    pub(super) fn end(self, verdict: Verdict) -> Result<(), Error> {
        match verdict {
            Verdict::Finish => self.cleanup.finish(),
            Verdict::Leak => Ok(()),
        }
    }
}
