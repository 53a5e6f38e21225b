//! Every magazine of one list, by index.
//!
//! Thieves read it with no lock, so nothing in it may move or be freed while the list lives. It grows
//! by adding segments, each twice as long as the last, where a `Vec` would reallocate.

use std::ptr;

use super::magazine::{Keeper, Magazine};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Arc, AtomicPtr, AtomicU32};

/// Segment `s` holds `2^s` cells, so these cover every `u32` index but the last.
const SEGMENTS: usize = 32;

/// Null, or one strong count of an `Arc`, given up when the table is dropped.
type Cell = AtomicPtr<Magazine>;

pub(super) struct Table {
    /// Indices handed out. A cell below this may still be null.
    len: AtomicU32,
    /// Each is null or a leaked `Box<[Cell]>`, and never changes once set.
    segments: [AtomicPtr<Cell>; SEGMENTS],
}

fn locate(index: u32) -> (usize, usize) {
    let segment = (index + 1).ilog2();
    (segment as usize, (index + 1 - (1 << segment)) as usize)
}

/// # Safety
/// `cells` is the unshared, leaked box of that segment.
unsafe fn free_segment(cells: *mut Cell, segment: usize) {
    // SAFETY: `add` made the box with this length.
    drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(cells, 1 << segment)) });
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            len: AtomicU32::new(0),
            segments: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.len.load(Relaxed)
    }

    /// Makes an empty magazine.
    pub(super) fn add(&self) -> Keeper {
        let index = self.len.fetch_add(1, Relaxed);
        let (segment, offset) = locate(index);
        let mut cells = self.segment(segment);
        if cells.is_null() {
            let fresh: Box<[Cell]> =
                (0..1 << segment).map(|_| Cell::new(ptr::null_mut())).collect();
            let fresh = Box::into_raw(fresh).cast::<Cell>();
            // Release, with `segment` and with a loser's Acquire here: publishes the cells.
            cells = match self.segments[segment].compare_exchange(cells, fresh, Release, Acquire) {
                Ok(_) => fresh,
                Err(winner) => {
                    // SAFETY: nobody else has seen `fresh`.
                    unsafe { free_segment(fresh, segment) };
                    winner
                }
            };
        }
        let keeper = Keeper::new(index);
        // SAFETY: `offset` is within the segment, which lives as long as the table.
        let cell = unsafe { &*cells.add(offset) };
        // Release, with `pointer`: publishes the magazine.
        cell.store(Arc::into_raw(Arc::clone(keeper.magazine())).cast_mut(), Release);
        keeper
    }

    fn segment(&self, segment: usize) -> *mut Cell {
        // Acquire, with the swap in `add`.
        self.segments[segment].load(Acquire)
    }

    fn pointer(&self, index: u32) -> *const Magazine {
        let (segment, offset) = locate(index);
        let cells = self.segment(segment);
        if cells.is_null() {
            return ptr::null();
        }
        // SAFETY: `offset` is within the segment, which lives as long as the table.
        let cell = unsafe { &*cells.add(offset) };
        // Acquire, with the store in `add`.
        cell.load(Acquire)
    }

    /// `None` while the magazine is still being added, and so holds nothing.
    pub(super) fn get(&self, index: u32) -> Option<&Magazine> {
        // SAFETY: the cell's strong count keeps the magazine alive as long as the table.
        unsafe { self.pointer(index).as_ref() }
    }

    /// Like `get`, for a keeper that may outlive the table.
    pub(super) fn share(&self, index: u32) -> Option<Arc<Magazine>> {
        let magazine = self.pointer(index);
        // SAFETY: the pointer is from `Arc::into_raw` and alive; the new `Arc` gets its own count.
        (!magazine.is_null()).then(|| unsafe {
            Arc::increment_strong_count(magazine);
            Arc::from_raw(magazine)
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Magazine> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for magazine in (0..self.len()).map(|index| self.pointer(index)) {
            if !magazine.is_null() {
                // SAFETY: this gives up the cell's own count, once.
                drop(unsafe { Arc::from_raw(magazine) });
            }
        }
        for segment in 0..SEGMENTS {
            let cells = self.segment(segment);
            if !cells.is_null() {
                // SAFETY: `&mut self` shows that no reader is left.
                unsafe { free_segment(cells, segment) };
            }
        }
    }
}
