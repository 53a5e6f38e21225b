//! Where idle objects of every kind wait for their next owner.

use std::collections::VecDeque;
use std::hash::Hash;
use std::iter;

use crate::map::{Map, new_map};

/// One shelf for each key. A key holds all that a program can ask of a new object, so that any object
/// on its shelf will do.
pub struct Shelves<K, T>(Map<K, VecDeque<T>>);

impl<K: Eq + Hash, T: Eq> Shelves<K, T> {
    pub const fn new() -> Self {
        Self(new_map())
    }

    #[inline]
    pub fn put(&mut self, key: K, object: T) {
        self.0.entry(key).or_default().push_back(object);
    }

    /// The newest is the likeliest to be in a cache.
    #[inline]
    pub fn take_newest(&mut self, key: &K) -> Option<T> {
        self.0.get_mut(key)?.pop_back()
    }

    /// The oldest is the likeliest to have finished its work.
    pub fn take_oldest(&mut self, key: &K) -> Option<T> {
        self.0.get_mut(key)?.pop_front()
    }

    /// The search starts at the newest.
    pub fn take_this(&mut self, key: &K, object: &T) {
        if let Some(shelf) = self.0.get_mut(key)
            && let Some(index) = shelf.iter().rposition(|other| other == object)
        {
            shelf.remove(index);
        }
    }

    pub fn take_any(&mut self, most: usize) -> Vec<T> {
        self.0
            .values_mut()
            .flat_map(|shelf| iter::from_fn(|| shelf.pop_front()))
            .take(most)
            .collect()
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, VecDeque::len)
    }

    /// A shelf outlives its objects, since it will usually be filled again at once.
    pub fn remove_if_empty(&mut self, key: &K) {
        if self.count(key) == 0 {
            self.0.remove(key);
        }
    }

    pub fn remove_where(&mut self, is_gone: impl Fn(&K) -> bool) {
        self.0.retain(|key, _| !is_gone(key));
    }
}
