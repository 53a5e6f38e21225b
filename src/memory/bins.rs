//! One stream's cached blocks by size, and its counts.

use std::collections::VecDeque;

use super::sizes::{CLASSES_PER_DOUBLING, class_of};
use crate::backend::Backend;
use crate::completion::Mark;
use crate::error::Error;

/// One whole allocation of the driver's. Dropping this leaks it.
#[derive(Clone, Copy)]
pub(super) struct MemoryBlock {
    pub(super) address: u64,
    pub(super) size: usize,
}

/// Work that may still use a block.
pub(super) type Marks<B> = Vec<Mark<B>>;

pub(super) fn have_finished<B: Backend>(marks: &[Mark<B>]) -> Result<bool, Error> {
    marks
        .iter()
        .map(Mark::has_finished)
        .find(|answer| !matches!(answer, Ok(true)))
        .unwrap_or(Ok(true))
}

/// A block whose allocation has been dropped.
pub(super) struct Cached<B: Backend> {
    pub(super) block: MemoryBlock,
    /// The ledger's clock at the drop.
    pub(super) dropped_at: u64,
    pub(super) marks: Marks<B>,
}

/// Blocks by size class, with the oldest of each at the front.
pub(super) struct Bin<B: Backend> {
    classes: Vec<VecDeque<Cached<B>>>,
    bytes: usize,
}

impl<B: Backend> Bin<B> {
    const fn new() -> Self {
        Self { classes: Vec::new(), bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts a new block, and gives the queue for it.
    #[inline]
    fn admit(&mut self, size: usize) -> &mut VecDeque<Cached<B>> {
        let class = class_of(size);
        if self.classes.len() <= class {
            self.classes.resize_with(class + 1, VecDeque::new);
        }
        self.bytes += size;
        &mut self.classes[class]
    }

    #[inline(always)]
    pub(super) fn push_newest(&mut self, cached: Cached<B>) {
        self.admit(cached.block.size).push_back(cached);
    }

    pub(super) fn push_oldest(&mut self, cached: Cached<B>) {
        self.admit(cached.block.size).push_front(cached);
    }

    /// The first class in which the block at `end` has `size` bytes, or up to half as many again.
    /// A looser fit wastes too much of a nearly full device, and a tighter one misses more often.
    #[inline]
    fn find(
        &self,
        size: usize,
        end: impl Fn(&VecDeque<Cached<B>>) -> Option<&Cached<B>>,
    ) -> Option<usize> {
        let fits = |cached: &Cached<B>| (size..=size + size / 2).contains(&cached.block.size);
        let first = class_of(size);
        let queues = self.classes.get(first..)?.iter().take(CLASSES_PER_DOUBLING + 1);
        queues.map(end).position(|cached| cached.is_some_and(fits)).map(|offset| first + offset)
    }

    /// Takes the newest block that fits, so that the others grow old and can be freed.
    #[inline]
    pub(super) fn take_newest_fit(&mut self, size: usize) -> Option<MemoryBlock> {
        let class = self.find(size, VecDeque::back)?;
        let block = self.classes[class].pop_back()?.block;
        self.bytes -= block.size;
        Some(block)
    }

    /// Takes the oldest block that fits. Also gives how many its class had.
    pub(super) fn take_oldest_fit(&mut self, size: usize) -> Option<(Cached<B>, usize)> {
        let class = self.find(size, VecDeque::front)?;
        let count = self.classes[class].len();
        Some((self.take_oldest_of(class)?, count))
    }

    pub(super) fn take_oldest_of(&mut self, class: usize) -> Option<Cached<B>> {
        self.classes[class].pop_front().inspect(|cached| self.bytes -= cached.block.size)
    }

    pub(super) fn marks(&self) -> Marks<B> {
        self.classes.iter().flatten().flat_map(|cached| cached.marks.clone()).collect()
    }

    pub(super) fn class_count(&self) -> usize {
        self.classes.len()
    }

    /// When the oldest block was dropped, and its class. Among equals it is the largest, so that
    /// fewer blocks have to go.
    pub(super) fn oldest(&self) -> Option<(u64, usize)> {
        let fronts = self.classes.iter().map(VecDeque::front).enumerate().rev();
        let ages = fronts.filter_map(|(class, front)| Some((front?.dropped_at, class)));
        ages.min_by_key(|&(dropped_at, _)| dropped_at)
    }
}

/// Which cached blocks may be freed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Eligible {
    Idle,
    /// Freeing a waiting block makes its stream wait for the others that used it.
    IdleOrWaiting,
}

pub(super) struct Bins<B: Backend> {
    /// Blocks with no marks, which the stream may use at once.
    pub(super) idle: Bin<B>,
    /// Blocks that wait for other streams.
    pub(super) waiting: Bin<B>,
    pub(super) usage: Usage,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) in_use: usize,
    pub(super) peak: usize,
    pub(super) hits: u64,
    pub(super) misses: u64,
    /// The `thread_index` of whoever allocated last.
    pub(super) thread: usize,
}

impl<B: Backend> Bins<B> {
    pub(super) fn new() -> Self {
        Self { idle: Bin::new(), waiting: Bin::new(), usage: Usage::default() }
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.idle.bytes + self.waiting.bytes
    }

    #[inline(always)]
    pub(super) fn put(&mut self, cached: Cached<B>) {
        let bin = if cached.marks.is_empty() { &mut self.idle } else { &mut self.waiting };
        bin.push_newest(cached);
    }

    /// Of `idle` and `waiting`, the one that has the least recently used block.
    pub(super) fn oldest_bin(&mut self, eligible: Eligible) -> &mut Bin<B> {
        let age = |bin: &Bin<B>| bin.oldest().map_or(u64::MAX, |(dropped_at, _)| dropped_at);
        if eligible == Eligible::IdleOrWaiting && age(&self.waiting) < age(&self.idle) {
            &mut self.waiting
        } else {
            &mut self.idle
        }
    }
}

impl Usage {
    /// Counts a block that goes to an allocation.
    #[inline]
    pub(super) fn hand_out(&mut self, block: MemoryBlock, is_hit: bool) {
        self.in_use += block.size;
        self.peak = self.peak.max(self.in_use);
        *if is_hit { &mut self.hits } else { &mut self.misses } += 1;
    }

    /// Two streams together. Their peaks may have come at different times, so the higher one stands.
    pub(super) fn plus(self, other: Self) -> Self {
        let in_use = self.in_use + other.in_use;
        let peak = self.peak.max(other.peak).max(in_use);
        Self {
            in_use,
            peak,
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            ..self
        }
    }
}
