//! A timeline's pending events, and the count of marks that still need each.

use std::collections::VecDeque;

use super::releases::Releases;
use crate::backend::Backend;
use crate::error::Error;
use crate::pool::PooledEvent;
use crate::sync::Arc;

/// An event, which covers the numbers after the previous point's, up to its own.
pub(super) struct Point<B: Backend> {
    pub(super) number: u64,
    /// No number in its range below this one has a mark.
    lowest_marked: u64,
    // At most one is set. Most events are never asked about, so they are spared the allocation.
    owned: Option<PooledEvent<B>>,
    shared: Option<Arc<PooledEvent<B>>>,
}

impl<B: Backend> Point<B> {
    pub(super) fn event(&self) -> Option<&PooledEvent<B>> {
        self.owned.as_ref().or(self.shared.as_deref())
    }

    /// The event, in a form that can be asked with no lock held.
    fn share(&mut self) -> Option<(u64, Arc<PooledEvent<B>>)> {
        if let Some(event) = self.owned.take() {
            self.shared = Some(Arc::new(event));
        }
        Some((self.number, self.shared.clone()?))
    }

    /// Leaves an empty point behind, since removing one from the middle would take linear time.
    fn take(&mut self) -> Self {
        Self { owned: self.owned.take(), shared: self.shared.take(), ..*self }
    }
}

pub(super) struct Points<B: Backend> {
    /// Every number up to this one is complete, and forgotten here.
    passed: u64,
    /// In rising order.
    points: VecDeque<Point<B>>,
    /// The live marks of each number after `passed`. A number starts with one, so it needs no entry
    /// until a mark is cloned or dropped.
    marks: VecDeque<usize>,
    /// The timeline is gone, so only marks can still ask about an event.
    is_orphaned: bool,
    /// Why the last record failed, unless one has succeeded since.
    pub(super) failure: Option<Box<Error>>,
    pub(super) releases: Releases,
}

impl<B: Backend> Points<B> {
    pub(super) fn new() -> Self {
        let (points, marks) = Default::default();
        Self {
            passed: 0,
            points,
            marks,
            is_orphaned: false,
            failure: None,
            releases: Releases::default(),
        }
    }

    /// The highest number that has passed or has an event.
    pub(super) fn covered(&self) -> u64 {
        self.points.back().map_or(self.passed, |point| point.number)
    }

    /// Adds an event for the numbers up to `number`. If no mark needs it, it is given back.
    #[inline]
    pub(super) fn push(&mut self, number: u64, event: PooledEvent<B>) -> Option<Point<B>> {
        let lowest_marked = self.covered() + 1;
        let point = Point { number, lowest_marked, owned: Some(event), shared: None };
        // Another thread's event got in first. Ours may be behind later work, so it must not serve.
        if number < lowest_marked {
            return Some(point);
        }
        self.points.push_back(point);
        self.is_orphaned.then(|| self.take_if_unneeded(self.points.len() - 1))?
    }

    fn index_covering(&self, number: u64) -> usize {
        self.points.partition_point(|point| point.number < number)
    }

    /// The oldest event that covers `number`.
    pub(super) fn covering(&mut self, number: u64) -> Option<(u64, Arc<PooledEvent<B>>)> {
        let index = self.index_covering(number);
        self.points.range_mut(index..).find_map(Point::share)
    }

    /// The event that `choose` picks by index, among those numbered below `end`.
    pub(super) fn pick(
        &mut self,
        end: u64,
        choose: impl FnOnce(usize) -> usize,
    ) -> Option<(u64, Arc<PooledEvent<B>>)> {
        let count = Some(self.index_covering(end)).filter(|&count| count > 0)?;
        let index = choose(count);
        let later = self.points.range_mut(index..count).find_map(Point::share);
        later.or_else(|| self.points.range_mut(..index).rev().find_map(Point::share))
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        self.points.front().map(|point| point.number)
    }

    /// Forgets the numbers up to `number`, and gives their points.
    pub(super) fn pass(&mut self, number: u64) -> impl Iterator<Item = Point<B>> {
        let newly_passed = number.saturating_sub(self.passed);
        self.passed += newly_passed;
        self.marks.drain(..self.marks.len().min(newly_passed as usize));
        self.points.drain(..self.index_covering(number + 1))
    }

    pub(super) fn has_mark(&self, number: u64) -> bool {
        self.marks.get((number - self.passed - 1) as usize).is_none_or(|&marks| marks > 0)
    }

    /// Notes that a mark was cloned or dropped. Gives its event if nothing needs that any more.
    pub(super) fn count_marks(&mut self, number: u64, change: isize) -> Option<Point<B>> {
        let offset = number.checked_sub(self.passed + 1)? as usize;
        if self.marks.len() <= offset {
            self.marks.resize(offset + 1, 1);
        }
        debug_assert!(self.marks[offset] > 0, "only a live mark is cloned or dropped");
        self.marks[offset] = self.marks[offset].saturating_add_signed(change);
        self.is_orphaned.then(|| self.take_if_unneeded(self.index_covering(number)))?
    }

    /// Gives the events that no mark needs. A passed mark would otherwise keep them for good.
    pub(super) fn orphan(&mut self) -> Vec<Point<B>> {
        self.is_orphaned = true;
        (0..self.points.len()).filter_map(|index| self.take_if_unneeded(index)).collect()
    }

    fn take_if_unneeded(&mut self, index: usize) -> Option<Point<B>> {
        let point = self.points.get(index)?;
        let unpassed = point.lowest_marked.max(self.passed + 1)..=point.number;
        let lowest_marked = unpassed.into_iter().find(|&number| self.has_mark(number));
        let point = &mut self.points[index];
        point.lowest_marked = lowest_marked.unwrap_or(point.number + 1);
        lowest_marked.is_none().then(|| point.take())
    }
}
