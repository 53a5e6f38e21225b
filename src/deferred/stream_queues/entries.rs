//! A sorted map that is as cheap as a ring while it is used as one.
//!
//! Entries nearly always arrive and leave in order. Cancellations and late arrivals may not, and in a
//! long ring they would take quadratic time, so the first such one turns it into a tree.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

/// The most entries that a change to the ring may shift.
const LONGEST_SHIFT: usize = 64;

/// At most one of the two has entries.
pub(super) struct Entries<K, T> {
    ring: VecDeque<(K, T)>,
    tree: BTreeMap<K, T>,
}

impl<K: Copy + Ord, T> Entries<K, T> {
    pub(super) fn new() -> Self {
        Self { ring: VecDeque::new(), tree: BTreeMap::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.ring.len() + self.tree.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the ring is in use, and can change at `index`. If not, the tree has every entry.
    fn keeps_ring_at(&mut self, index: usize) -> bool {
        if index.min(self.ring.len() - index) > LONGEST_SHIFT {
            self.tree = std::mem::take(&mut self.ring).into_iter().collect();
        }
        self.tree.is_empty()
    }

    /// The key is new.
    #[inline]
    pub(super) fn insert(&mut self, key: K, value: T) {
        debug_assert!(!self.contains(&key));
        if self.tree.is_empty() && self.ring.back().is_none_or(|(last, _)| *last < key) {
            return self.ring.push_back((key, value));
        }
        let index = self.ring.partition_point(|(other, _)| *other < key);
        if self.keeps_ring_at(index) {
            self.ring.insert(index, (key, value));
        } else {
            self.tree.insert(key, value);
        }
    }

    fn index_in_ring(&self, key: &K) -> Option<usize> {
        self.ring.binary_search_by_key(key, |(other, _)| *other).ok()
    }

    pub(super) fn contains(&self, key: &K) -> bool {
        self.index_in_ring(key).is_some() || self.tree.contains_key(key)
    }

    #[inline]
    pub(super) fn remove(&mut self, key: &K) -> Option<T> {
        if self.ring.front().is_some_and(|(first, _)| first == key) {
            return self.ring.pop_front().map(|(_, value)| value);
        }
        match self.index_in_ring(key) {
            Some(index) if self.keeps_ring_at(index) => {
                self.ring.remove(index).map(|(_, value)| value)
            }
            _ => self.tree.remove(key),
        }
    }

    /// The first entry above `key`, or the first of all.
    #[inline]
    pub(super) fn first_after(&mut self, key: Option<K>) -> Option<(K, &mut T)> {
        if self.tree.is_empty() {
            let index = key.map_or(0, |key| self.ring.partition_point(|(other, _)| *other <= key));
            return self.ring.get_mut(index).map(|(key, value)| (*key, value));
        }
        let mut later = self.tree.range_mut((key.map_or(Unbounded, Excluded), Unbounded));
        later.next().map(|(key, value)| (*key, value))
    }

    pub(super) fn nth(&self, index: usize) -> Option<(K, &T)> {
        let in_ring = self.ring.get(index).map(|(key, value)| (key, value));
        in_ring.or_else(|| self.tree.iter().nth(index)).map(|(key, value)| (*key, value))
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.ring.iter_mut().map(|(_, value)| value).chain(self.tree.values_mut())
    }

    pub(super) fn into_values(self) -> impl Iterator<Item = T> {
        self.ring.into_iter().map(|(_, value)| value).chain(self.tree.into_values())
    }
}
