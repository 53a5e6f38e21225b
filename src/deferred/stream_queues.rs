//! Values that wait for stream positions, ordered so that few of them need asking about.
//!
//! A stream runs in order. So an unfinished entry answers for all that follow it, and a finished one
//! for all that precede it. One sorted map holds every stream's entries, each stream's side by side
//! and oldest first, so a walk that meets an unfinished entry can jump to the next stream.
//!
//! The closures may panic. An entry leaves the queues only by being passed to `finish`.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::position::StreamPosition;

/// The most entries of one stream that a bisection finishes.
const BISECTION_WINDOW: usize = 1024;

/// Names an entry, for as long as it stays at one position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// An entry with no position follows no order, so it is always asked about.
    pub(crate) position: Option<StreamPosition>,
    /// Tells apart entries at one position.
    pub(crate) serial: u64,
}

impl Key {
    fn first_on_stream(at: StreamPosition) -> Self {
        Self { position: Some(StreamPosition { earliest: 0, latest: 0, ..at }), serial: 0 }
    }

    fn last_on_stream(at: StreamPosition) -> Self {
        Self::last_at(StreamPosition { earliest: u64::MAX, latest: u64::MAX, ..at })
    }

    fn last_at(position: StreamPosition) -> Self {
        Self { position: Some(position), serial: u64::MAX }
    }
}

/// What polling an entry found.
pub(crate) enum Polled<R> {
    /// The stream has not got past it, nor therefore past any later entry.
    Pending,
    /// It now waits somewhere else.
    Moved(Option<StreamPosition>),
    Done(R),
}

impl<R> Polled<R> {
    /// For an entry that is not done, and now waits at `position`.
    pub(crate) fn waiting(key: Key, position: Option<StreamPosition>) -> Self {
        if key.position == position { Self::Pending } else { Self::Moved(position) }
    }
}

pub(crate) struct StreamQueues<T> {
    entries: BTreeMap<Key, T>,
    pushes: u64,
}

impl<T> Default for StreamQueues<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), pushes: 0 }
    }
}

impl<T> StreamQueues<T> {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn push(&mut self, position: Option<StreamPosition>, value: T) -> Key {
        self.pushes += 1;
        let key = Key { position, serial: self.pushes };
        self.insert(key, value);
        key
    }

    /// For callers that number their own entries, and so never `push` or move one.
    pub(crate) fn insert(&mut self, key: Key, value: T) {
        self.entries.insert(key, value);
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<T> {
        self.entries.remove(key)
    }

    /// The entries on the stream of `position`, oldest first.
    fn on_stream(&self, position: StreamPosition) -> impl Iterator<Item = (&Key, &T)> {
        self.entries.range(Key::first_on_stream(position)..=Key::last_on_stream(position))
    }

    /// Walks every stream from its oldest entry until `poll` finds one pending. Those that are done
    /// are removed and passed to `finish`.
    pub(crate) fn sweep<R>(
        &mut self,
        poll: impl FnMut(Key, &mut T) -> Polled<R>,
        finish: impl FnMut(T, R),
    ) {
        self.sweep_between(Unbounded, None, poll, finish);
    }

    /// Like `sweep`, for the stream of `position` alone.
    pub(crate) fn sweep_stream<R>(
        &mut self,
        position: StreamPosition,
        poll: impl FnMut(Key, &mut T) -> Polled<R>,
        finish: impl FnMut(T, R),
    ) {
        let (first, last) = (Key::first_on_stream(position), Key::last_on_stream(position));
        self.sweep_between(Included(first), Some(last), poll, finish);
    }

    fn sweep_between<R>(
        &mut self,
        mut from: Bound<Key>,
        last: Option<Key>,
        mut poll: impl FnMut(Key, &mut T) -> Polled<R>,
        mut finish: impl FnMut(T, R),
    ) {
        let mut pending: Option<StreamPosition> = None;
        while let Some((&key, value)) = self.entries.range_mut((from, Unbounded)).next()
            && last.is_none_or(|last| key <= last)
        {
            // Entries are sorted by `earliest`, so what precedes this one precedes the rest too.
            if let Some(at) = key.position
                && pending.is_some_and(|pending| pending.precedes(&at))
            {
                from = Excluded(Key::last_on_stream(at));
                continue;
            }
            from = Excluded(key);
            match poll(key, value) {
                Polled::Pending => {
                    let Some(at) = key.position else { continue };
                    from = Excluded(Key::last_at(at));
                    // Two pending entries may overlap. We remember the one whose call returned
                    // first, since more of the later entries are certain to come after it.
                    let is_better =
                        |it: &StreamPosition| it.shares_stream(&at) && it.latest < at.latest;
                    pending = pending.filter(is_better).or(Some(at));
                }
                Polled::Moved(position) => {
                    if let Some(value) = self.remove(&key) {
                        self.push(position, value);
                    }
                }
                Polled::Done(result) => {
                    if let Some(value) = self.remove(&key) {
                        finish(value, result);
                    }
                }
            }
        }
    }

    /// Like `sweep`, for entries that never move. One query can finish many, and a busy stream
    /// finishes a bounded number, so that it cannot hold up the rest.
    ///
    /// `ask` gives `Ok(true)` only if the stream has really got past the entry. `finish` is told
    /// `Ok(())` for those and for the entries that they prove.
    pub(crate) fn sweep_by_bisection<E>(
        &mut self,
        mut ask: impl FnMut(&T) -> Result<bool, E>,
        mut finish: impl FnMut(T, Result<(), E>),
    ) {
        let mut from = Unbounded;
        while let Some((&oldest, value)) = self.entries.range((from, Unbounded)).next() {
            // The oldest goes first, so that a stuck stream costs one query.
            let mut first_answer = Some(ask(value));
            let (passed, pending) = match (&first_answer, oldest.position) {
                (Some(Ok(true)), Some(at)) => self.bisect(at, &mut ask),
                _ => (None, None),
            };
            let mut left = BISECTION_WINDOW;
            let poll = |key: Key, value: &mut T| {
                let is_proved = (key.position.zip(passed))
                    .is_some_and(|(at, passed)| at == passed || at.precedes(&passed));
                let answer = match first_answer.take() {
                    Some(answer) => answer,
                    None if left == 0 || (pending.is_some() && key.position == pending) => {
                        Ok(false)
                    }
                    None if is_proved => Ok(true),
                    None => ask(value),
                };
                if let Ok(false) = answer {
                    return Polled::Pending;
                }
                left -= 1;
                Polled::Done(answer.map(drop))
            };
            let last = oldest.position.map_or(oldest, Key::last_on_stream);
            self.sweep_between(Included(oldest), Some(last), poll, &mut finish);
            from = Excluded(last);
        }
    }

    /// The newest position seen passed and the oldest seen pending, given that the stream's first
    /// entry has passed.
    fn bisect<E>(
        &self,
        stream: StreamPosition,
        mut ask: impl FnMut(&T) -> Result<bool, E>,
    ) -> (Option<StreamPosition>, Option<StreamPosition>) {
        let window = Vec::from_iter(self.on_stream(stream).take(BISECTION_WINDOW));
        let (mut passed, mut pending) = (None, None);
        let (mut low, mut high, mut probe) = (0, window.len(), window.len() - 1);
        while probe > low {
            let (key, value) = window[probe];
            match ask(value) {
                Ok(true) => (low, passed) = (probe, key.position),
                Ok(false) => (high, pending) = (probe, key.position),
                // It is asked again in its turn, which reports the error.
                Err(_) => high = probe,
            }
            probe = low.midpoint(high);
        }
        (passed, pending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::StreamId;

    fn at(stream: StreamId, earliest: u64, latest: u64) -> Option<StreamPosition> {
        Some(StreamPosition { stream, generation: 0, earliest, latest })
    }

    fn done_if(is_done: bool) -> Polled<()> {
        if is_done { Polled::Done(()) } else { Polled::Pending }
    }

    /// Sweeps once, with the named entries finished. Returns those asked about and those removed.
    fn sweep(entries: &[(Option<StreamPosition>, char)], finished: &str) -> (String, String) {
        let mut queues = StreamQueues::default();
        entries.iter().for_each(|&(position, name)| _ = queues.push(position, name));
        let (mut asked, mut removed) = (String::new(), String::new());
        let poll = |_, name: &mut char| {
            asked.push(*name);
            done_if(finished.contains(*name))
        };
        queues.sweep(poll, |name, ()| removed.push(name));
        assert_eq!(queues.len(), entries.len() - removed.len());
        (asked, removed)
    }

    #[test]
    fn each_stream_stops_at_its_oldest_unfinished_entry() {
        let (one, two) = (StreamId::unique(), StreamId::unique());
        let entries = [
            (at(one, 2, 2), 'c'),
            (at(one, 0, 0), 'a'),
            (at(one, 1, 1), 'b'),
            (at(two, 0, 0), 'x'),
        ];
        assert_eq!(sweep(&entries, "ax"), ("abx".into(), "ax".into()));
    }

    #[test]
    fn entries_queued_at_the_same_time_are_all_asked_about() {
        let stream = StreamId::unique();
        let entries = [(at(stream, 0, 0), 'a'), (at(stream, 0, 1), 'b'), (at(stream, 2, 2), 'c')];
        assert_eq!(sweep(&entries, "b"), ("ab".into(), "b".into()));
    }

    #[test]
    fn one_answer_serves_all_entries_at_an_unfinished_position() {
        let position = at(StreamId::unique(), 0, 0);
        assert_eq!(sweep(&[(position, 'a'), (position, 'b')], ""), ("a".into(), "".into()));
    }

    #[test]
    fn a_dead_stream_does_not_hold_back_one_with_the_same_id() {
        let stream = StreamId::unique();
        let successor =
            at(stream, 1, 1).map(|position| StreamPosition { generation: 1, ..position });
        assert_eq!(
            sweep(&[(at(stream, 0, 0), 'a'), (successor, 'b')], "b"),
            ("ab".into(), "b".into())
        );
    }

    #[test]
    fn entries_without_a_position_do_not_hold_each_other_back() {
        assert_eq!(sweep(&[(None, 'a'), (None, 'b')], "b"), ("ab".into(), "b".into()));
    }

    #[test]
    fn bisection_finishes_exactly_what_has_passed_in_few_queries() {
        let stream = StreamId::unique();
        for passed in [0, 1, 2, 3, 500, 999, 1000] {
            let mut queues = StreamQueues::default();
            (0..1000).for_each(|index| _ = queues.push(at(stream, index, index), index));
            let (mut queries, mut finished) = (0, Vec::new());
            let ask = |&index: &u64| {
                queries += 1;
                Ok::<_, ()>(index < passed)
            };
            queues.sweep_by_bisection(ask, |index, _| finished.push(index));
            assert_eq!(finished, Vec::from_iter(0..passed));
            assert!(queries <= if passed == 0 { 1 } else { 12 }, "{queries} queries for {passed}");
        }
    }

    #[test]
    fn bisection_proves_nothing_about_an_entry_queued_at_the_same_time() {
        let (stream, mut queues) = (StreamId::unique(), StreamQueues::default());
        for (earliest, latest, name) in [(0, 0, 'a'), (1, 1, 'b'), (1, 2, 'c')] {
            queues.push(at(stream, earliest, latest), name);
        }
        let mut finished = String::new();
        queues.sweep_by_bisection(|&name| Ok::<_, ()>(name != 'b'), |name, _| finished.push(name));
        assert_eq!(finished, "ac");
    }
}
