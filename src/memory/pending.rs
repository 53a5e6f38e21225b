//! What an arena holds back until the device has caught up: busy pages, and waiting blocks.
//!
//! A page is *busy* while work on the arena's own stream may still touch it, though its blocks are gone.
//! The stream may use it again at once, and nobody else may. We could instead keep the time of each
//! hole's last drop. But a small block that comes and goes at the edge of a huge hole would then keep
//! the whole hole from ever being finished.
//!
//! A block is *waiting* while other streams may still use it. Not even its own stream may have it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use smallvec::SmallVec;

use super::fit::{Block, Span};
use crate::backend::Backend;
use crate::completion::{Follower, Mark, Marks};

/// Rises with each thing that is held back, so that a waiter can ignore those that came after it began.
pub(super) type Serial = u64;

pub(super) struct WaitingBlock<B: Backend> {
    pub(super) block: Block,
    pub(super) until: Marks<B>,
    pub(super) serial: Serial,
}

impl<B: Backend> WaitingBlock<B> {
    pub(super) fn is_over(&self) -> bool {
        self.until.iter().all(Mark::has_passed)
    }
}

pub(super) struct Pending<B: Backend> {
    /// Busy pages that have no mark yet. A page stays listed when it is allocated again, which is
    /// harmless: its next drop would make it busy anyway.
    unmarked: SmallVec<[Span; 4]>,
    unmarked_bytes: u64,
    marked: VecDeque<(Span, Mark<B>, Serial)>,
    waiting: VecDeque<WaitingBlock<B>>,
    waiting_bytes: u64,
    next_serial: Serial,
}

impl<B: Backend> Pending<B> {
    pub(super) fn new() -> Self {
        Self {
            unmarked: SmallVec::new(),
            unmarked_bytes: 0,
            marked: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            next_serial: 0,
        }
    }

    /// A serial above all so far.
    pub(super) fn take_serial(&mut self) -> Serial {
        self.next_serial += 1;
        self.next_serial
    }

    #[inline]
    pub(super) fn add_busy(&mut self, pages: Span) {
        let covers = |other: &Span| other.start <= pages.start && pages.end <= other.end;
        if !self.unmarked.iter().any(covers) {
            self.unmarked.push(pages);
            self.unmarked_bytes += pages.len();
        }
    }

    #[inline]
    pub(super) fn unmarked_bytes(&self) -> u64 {
        self.unmarked_bytes
    }

    /// Marks the work that keeps the unmarked pages busy. It records nothing.
    pub(super) fn mark_busy_pages(&mut self, follower: &Arc<Follower<B>>) {
        // The arena holds its own stream too, so dropping these under its lock destroys nothing.
        while self.marked.front().is_some_and(|(_, mark, _)| mark.has_passed()) {
            self.marked.pop_front();
        }
        // That loop stops at the first unfinished mark, and one on a per-thread stream's stand-in may never be
        // polled. So sweep the whole queue when it is full, and leave half of it free to keep sweeps rare.
        if self.marked.len() + self.unmarked.len() > self.marked.capacity() {
            self.marked.retain(|(_, mark, _)| !mark.has_passed());
            self.marked.reserve(self.marked.len());
        }
        if std::mem::take(&mut self.unmarked_bytes) > 0 {
            let (number, serial) = (follower.progress().issue(), self.take_serial());
            while let Some(pages) = self.unmarked.pop() {
                self.marked.push_back((pages, Mark::at(follower, number), serial));
            }
        }
    }

    pub(super) fn forget_busy_pages(&mut self) {
        (self.unmarked, self.unmarked_bytes, self.marked) = Default::default();
    }

    /// The busy pages, in order of address, with no two runs touching.
    pub(super) fn busy_pages(&self) -> Vec<Span> {
        let marked = self.marked.iter().filter(|(_, mark, _)| !mark.has_passed());
        let mut busy = Vec::from_iter(marked.map(|it| it.0).chain(self.unmarked.iter().copied()));
        busy.sort_unstable_by_key(|pages| pages.start);
        busy.dedup_by(|next, run| {
            let is_joined = next.start <= run.end;
            if is_joined {
                run.end = run.end.max(next.end);
            }
            is_joined
        });
        busy
    }

    #[inline]
    pub(super) fn waiting(&self) -> &VecDeque<WaitingBlock<B>> {
        &self.waiting
    }

    pub(super) fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    pub(super) fn add_waiting(&mut self, block: Block, until: Marks<B>) {
        self.waiting_bytes += block.span.len();
        let serial = self.take_serial();
        self.waiting.push_back(WaitingBlock { block, until, serial });
    }

    pub(super) fn take_waiting(&mut self, index: usize) -> Option<WaitingBlock<B>> {
        self.waiting.remove(index).inspect(|it| self.waiting_bytes -= it.block.span.len())
    }

    pub(super) fn take_waiting_where(
        &mut self,
        is_wanted: impl Fn(&WaitingBlock<B>) -> bool,
    ) -> Vec<WaitingBlock<B>> {
        let mut taken = Vec::new();
        for _ in 0..self.waiting.len() {
            match self.waiting.pop_front() {
                Some(it) if is_wanted(&it) => taken.push(it),
                other => self.waiting.extend(other),
            }
        }
        self.waiting_bytes -= taken.iter().map(|it| it.block.span.len()).sum::<u64>();
        taken
    }

    /// The marks that have not passed, of all that was held back before that serial.
    pub(super) fn marks_before(&self, serial: Serial) -> impl Iterator<Item = &Mark<B>> {
        let pages = self.marked.iter().take_while(move |it| it.2 < serial).map(|it| &it.1);
        let blocks = self.waiting.iter().take_while(move |it| it.serial < serial);
        pages.chain(blocks.flat_map(|it| &it.until)).filter(|mark| !mark.has_passed())
    }

    pub(super) fn waiting_marks(&self) -> impl Iterator<Item = &Mark<B>> {
        self.waiting.iter().flat_map(|it| &it.until)
    }
}

/// A stream's newest mark is the only one that it need be asked about.
pub(super) fn newest_of_each_stream<'a, B: Backend>(
    marks: impl Iterator<Item = &'a Mark<B>>,
) -> impl ExactSizeIterator<Item = &'a Mark<B>> {
    let mut newest = BTreeMap::new();
    for mark in marks {
        let known = newest.entry(std::ptr::from_ref(mark.follower.progress())).or_insert(mark);
        *known = std::cmp::max_by_key(*known, mark, |it| it.number);
    }
    newest.into_values()
}
