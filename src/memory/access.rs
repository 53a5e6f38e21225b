//! The part of a block that work touches, and what Rust's borrows prove about earlier work there.

use std::ops::Range;

/// The part of a block that some work touches, and how. The caller has borrowed that part to match.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) range: Range<usize>,
    pub(crate) is_write: bool,
}

impl Access {
    pub(crate) const ANY: Self = Self { range: 0..usize::MAX, is_write: true };

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.range.start < other.range.end && other.range.start < self.range.end
    }

    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_write || other.is_write) && self.overlaps(other)
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.range.start <= other.range.start && other.range.end <= self.range.end
    }
}

/// Several reads or several writes, kept as one access whose range spans them all.
pub(crate) struct Accesses {
    pub(crate) all: Access,
    /// Their ranges differ.
    pub(super) is_mixed: bool,
}

impl Accesses {
    pub(crate) fn new(first: &Access) -> Self {
        Self { all: first.clone(), is_mixed: false }
    }

    pub(crate) fn add(&mut self, access: &Access) {
        let (old, new) = (&self.all.range, &access.range);
        self.is_mixed |= old != new;
        self.all.range = old.start.min(new.start)..old.end.max(new.end);
    }

    /// Whether all their work is queued by now. A caller who could borrow the block for `next` has ended every
    /// conflicting loan, but a loan of some other range may still be open.
    pub(crate) fn are_queued_before(&self, next: &Access) -> bool {
        next.conflicts_with(&self.all) && (!self.is_mixed || next.covers(&self.all))
    }
}
