//! Things that wait for streams, ordered so that only the oldest of each stream is asked about.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::StreamPosition;

/// Names an entry. Those with no place follow no order, and are all asked about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) position: Option<StreamPosition>,
    /// Tells apart entries at one place.
    pub(crate) serial: u64,
}

pub(crate) struct StreamQueues<T> {
    entries: BTreeMap<Key, T>,
    pushed: u64,
}

impl<T> Default for StreamQueues<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), pushed: 0 }
    }
}

impl<T> StreamQueues<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn push(&mut self, position: Option<StreamPosition>, item: T) {
        self.pushed += 1;
        self.insert(Key { position, serial: self.pushed }, item);
    }

    /// For callers that number their own entries, and so never `push`.
    pub(crate) fn insert(&mut self, key: Key, item: T) {
        self.entries.insert(key, item);
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<T> {
        self.entries.remove(key)
    }

    /// Walks each stream from its oldest entry until `poll` gives `None`. Each entry for which it
    /// gives something is removed and passed to `finish`.
    pub(crate) fn advance<R>(
        &mut self,
        mut poll: impl FnMut(Option<StreamPosition>, &mut T) -> Option<R>,
        mut finish: impl FnMut(T, R),
    ) {
        let mut from = Unbounded;
        let mut unfinished: Option<StreamPosition> = None;
        while let Some((&key, item)) = self.entries.range_mut((from, Unbounded)).next() {
            let after = |position| Excluded(Key { position: Some(position), serial: u64::MAX });
            from = Excluded(key);
            if let (Some(blocker), Some(position)) = (unfinished, key.position)
                && blocker.precedes(&position)
            {
                from = after(StreamPosition { earliest: u64::MAX, latest: u64::MAX, ..position });
            } else if let Some(result) = poll(key.position, item) {
                if let Some(item) = self.entries.remove(&key) {
                    finish(item, result);
                }
            } else if let Some(position) = key.position {
                from = after(position);
                if unfinished
                    .is_none_or(|old| !old.shares_stream(&position) || position.latest < old.latest)
                {
                    unfinished = Some(position);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StreamId;

    /// Advances once, with the named entries finished. Returns those asked about and those removed.
    fn advance(entries: &[(Option<StreamPosition>, char)], finished: &str) -> (String, String) {
        let mut queues = StreamQueues::default();
        entries.iter().for_each(|&(position, name)| queues.push(position, name));
        let (mut asked, mut removed) = (String::new(), String::new());
        let poll = |_, name: &mut char| {
            asked.push(*name);
            finished.contains(*name).then_some(())
        };
        queues.advance(poll, |name, ()| removed.push(name));
        (asked, removed)
    }

    fn at(stream: StreamId, earliest: u64, latest: u64) -> Option<StreamPosition> {
        Some(StreamPosition { stream, generation: 0, earliest, latest })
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
        assert_eq!(advance(&entries, "ax"), ("abx".into(), "ax".into()));
    }

    #[test]
    fn entries_queued_at_the_same_time_are_all_asked_about() {
        let stream = StreamId::unique();
        let entries = [(at(stream, 0, 0), 'a'), (at(stream, 0, 1), 'b'), (at(stream, 2, 2), 'c')];
        assert_eq!(advance(&entries, "b"), ("ab".into(), "b".into()));
    }

    #[test]
    fn one_answer_serves_all_entries_at_an_unfinished_place() {
        let position = at(StreamId::unique(), 0, 0);
        assert_eq!(advance(&[(position, 'a'), (position, 'b')], ""), ("a".into(), "".into()));
    }

    #[test]
    fn a_dead_stream_does_not_hold_back_one_with_the_same_id() {
        let stream = StreamId::unique();
        let successor =
            at(stream, 1, 1).map(|position| StreamPosition { generation: 1, ..position });
        let entries = [(at(stream, 0, 0), 'a'), (successor, 'b')];
        assert_eq!(advance(&entries, "b"), ("ab".into(), "b".into()));
    }

    #[test]
    fn entries_without_a_place_do_not_hold_each_other_back() {
        assert_eq!(advance(&[(None, 'a'), (None, 'b')], "b"), ("ab".into(), "b".into()));
    }
}
