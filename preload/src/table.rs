//! What we know of each event or stream, found from its handle with no lock.
//!
//! A framework may make ten calls on events for each launch, and a lock in each would cost as much as
//! recycling saves. So the table never grows or moves, and its entries are made of atomics. A handle can
//! only live in one bucket, and an object that finds its bucket full is left to the driver.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::driver::Handle;

const WAYS: usize = 4;
const VACANT: usize = 0;
/// Its entry is being written. No object's handle is `VACANT` or `RESERVED`.
const RESERVED: usize = 1;

pub trait Entry {
    /// All zeros, so that a table takes no memory until it is used.
    const BLANK: Self;
}

struct Bucket<E> {
    handles: [AtomicUsize; WAYS],
    entries: [E; WAYS],
}

pub struct Table<E, const BUCKETS: usize>([Bucket<E>; BUCKETS]);

impl<E: Entry, const BUCKETS: usize> Table<E, BUCKETS> {
    pub const fn new() -> Self {
        Self(
            [const {
                let handles = [const { AtomicUsize::new(VACANT) }; WAYS];
                Bucket { handles, entries: [const { E::BLANK }; WAYS] }
            }; BUCKETS],
        )
    }

    #[inline]
    fn places(&self, handle: Handle) -> impl Iterator<Item = (&AtomicUsize, &E)> {
        const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;
        let bucket =
            &self.0[handle.0.wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - BUCKETS.ilog2())];
        bucket.handles.iter().zip(&bucket.entries)
    }

    #[inline]
    fn find(&self, handle: Handle) -> Option<(&AtomicUsize, &E)> {
        // Acquire, with the release in `insert`.
        self.places(handle).find(|(key, _)| key.load(Acquire) == handle.0 && handle.0 > RESERVED)
    }

    /// The entry is that object's for as long as the object is in the table.
    #[inline]
    pub fn get(&self, handle: Handle) -> Option<&E> {
        self.find(handle).map(|(_, entry)| entry)
    }

    /// Lists a new object, if there is room.
    pub fn insert(&self, handle: Handle, fill: impl FnOnce(&E)) {
        // Acquire, with the release in `remove`, so that the last holder's writes come before ours.
        let reserve = |key: &AtomicUsize| key.compare_exchange(VACANT, RESERVED, Acquire, Relaxed);
        if let Some((key, entry)) = self.places(handle).find(|(key, _)| reserve(key).is_ok()) {
            fill(entry);
            // Release, with the loads in `find` and `iter`.
            key.store(handle.0, Release);
        }
    }

    /// This must come before the driver destroys the object, since it may reuse the handle at once.
    pub fn remove(&self, handle: Handle) {
        if let Some((key, _)) = self.find(handle) {
            // Release, with the reservation in `insert`. Two threads may remove one object at once.
            let _ = key.compare_exchange(handle.0, VACANT, Release, Relaxed);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &E)> {
        let places = self.0.iter().flat_map(|bucket| bucket.handles.iter().zip(&bucket.entries));
        // Acquire, with the release in `insert`.
        let listed = places.map(|(key, entry)| (Handle(key.load(Acquire)), entry));
        listed.filter(|(handle, _)| handle.0 > RESERVED)
    }
}
