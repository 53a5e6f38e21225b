//! The entries of one stream.

use std::ops::ControlFlow;

use super::entries::Entries;
use crate::deferred::position::StreamPosition;

/// The most entries that one bisection finishes.
const BISECTION_WINDOW: usize = 1024;

/// What polling an entry found.
pub(crate) enum Polled<R> {
    /// The stream has not got past it, nor therefore past any later entry.
    Pending,
    /// It now waits somewhere else.
    Moved(Option<StreamPosition>),
    Done(R),
}

impl<R> Polled<R> {
    /// For an entry that is not done, and waited at `before` when it was polled.
    pub(crate) fn waiting(before: Option<StreamPosition>, now: Option<StreamPosition>) -> Self {
        if before == now { Self::Pending } else { Self::Moved(now) }
    }
}

/// Sorted by `earliest`, so once a position precedes one entry it precedes all the rest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) earliest: u64,
    pub(super) latest: u64,
    pub(super) serial: u64,
}

impl Rank {
    fn precedes(self, other: Self) -> bool {
        self.latest < other.earliest
    }

    fn is_beside(self, other: Self) -> bool {
        (self.earliest, self.latest) == (other.earliest, other.latest)
    }
}

pub(super) struct Queue<T> {
    /// Any position on the stream. It supplies the fields that a rank lacks.
    stream: Option<StreamPosition>,
    pub(super) entries: Entries<Rank, T>,
}

impl<T> Queue<T> {
    pub(super) fn new(stream: Option<StreamPosition>) -> Self {
        Self { stream, entries: Entries::new() }
    }

    /// Polls from the oldest entry on, until a pending one answers for the rest.
    pub(super) fn advance<R>(
        &mut self,
        moved: &mut Vec<(Option<StreamPosition>, T)>,
        mut poll: impl FnMut(Option<StreamPosition>, &mut T) -> Polled<R>,
        mut finish: impl FnMut(T, R) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (mut from, mut pending) = (None, None::<Rank>);
        while let Some((rank, value)) = self.entries.first_after(from) {
            if pending.is_some_and(|pending| pending.precedes(rank)) {
                break;
            }
            let Rank { earliest, latest, .. } = rank;
            match poll(self.stream.map(|at| StreamPosition { earliest, latest, ..at }), value) {
                Polled::Pending => {
                    from = Some(Rank { serial: u64::MAX, ..rank });
                    pending = pending.filter(|older| older.latest < latest).or(Some(rank));
                }
                Polled::Moved(position) => {
                    moved.extend(self.entries.remove(&rank).map(|value| (position, value)));
                }
                Polled::Done(result) => {
                    if let Some(value) = self.entries.remove(&rank) {
                        finish(value, result)?;
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Finishes the oldest entries, with queries that grow as the logarithm of their number.
    pub(super) fn advance_by_bisection<E>(
        &mut self,
        mut ask: impl FnMut(&T) -> Result<bool, E>,
        mut finish: impl FnMut(T, Result<(), E>),
    ) {
        let Some((oldest, value)) = self.entries.nth(0) else { return };
        // The oldest goes first, so that a stuck stream costs one query.
        let mut answer_of_oldest = Some(ask(value));
        let (passed, pending) = match answer_of_oldest {
            Some(Ok(true)) => self.bisect(&mut ask),
            _ => (None, None),
        };
        let poll = |position: Option<StreamPosition>, value: &mut T| {
            let rank = position.map_or(oldest, |StreamPosition { earliest, latest, .. }| Rank {
                earliest,
                latest,
                serial: 0,
            });
            let answer = answer_of_oldest.take().unwrap_or_else(|| {
                if passed.is_some_and(|passed| rank.precedes(passed) || rank.is_beside(passed)) {
                    Ok(true)
                } else if pending.is_some_and(|pending| rank.is_beside(pending)) {
                    Ok(false)
                } else {
                    ask(value)
                }
            });
            match answer {
                Ok(false) => Polled::Pending,
                answer => Polled::Done(answer.map(drop)),
            }
        };
        let mut left = BISECTION_WINDOW;
        let _ = self.advance(&mut Vec::new(), poll, |value, outcome| {
            finish(value, outcome);
            left -= 1;
            if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
    }

    /// The newest entry seen passed and the oldest seen pending, given that the first has passed.
    fn bisect<E>(
        &self,
        mut ask: impl FnMut(&T) -> Result<bool, E>,
    ) -> (Option<Rank>, Option<Rank>) {
        let (mut passed, mut pending) = (None, None);
        let (mut low, mut high) = (0, self.entries.len().min(BISECTION_WINDOW));
        let mut probe = high - 1;
        while let Some((rank, value)) = self.entries.nth(probe).filter(|_| probe > low) {
            match ask(value) {
                Ok(true) => (low, passed) = (probe, Some(rank)),
                Ok(false) => (high, pending) = (probe, Some(rank)),
                // It is asked again in its turn, which reports the error.
                Err(_) => high = probe,
            }
            probe = low.midpoint(high);
        }
        (passed, pending)
    }
}
