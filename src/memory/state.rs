//! All that an arena's lock guards: its holes, what it holds back, and its counts. Nothing here calls a
//! driver.
//!
//! The drop that leaves a page with no block comes after every other drop in it, so only that one makes
//! the page busy. But a waiting block, or one that a graph keeps, becomes a hole later and with no drop.
//! So while there is such a block, a drop makes busy every page that it touches.

use std::sync::Arc;

use smallvec::SmallVec;

use super::fit::{Block, Fit, Hole, Span};
use super::pending::{Pending, Serial, WaitingBlock, newest_of_each_stream};
use super::rules::{FEW_PAGES, Rules};
use super::usage::{Bytes, Totals, Usage};
use crate::backend::Backend;
use crate::completion::Marks;

/// A block's size, and the bytes that were asked for.
pub(super) type Request = Bytes;

/// The small blocks, or the large ones.
struct Side {
    fit: Fit,
    bytes: u64,
    /// Its newest pages, above which it grows.
    top: Span,
}

/// Idle pages that no work uses any more, and where they are.
#[derive(Clone, Copy)]
struct Finished {
    side: usize,
    hole: Hole,
    pages: Span,
}

/// What the cleanup thread is to do for an arena.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Errand {
    /// It ends when nothing from before this is pending.
    pub(super) ends_at: Serial,
    /// It frees every finished page, until nothing from before this is pending.
    pub(super) trims_until: Option<Serial>,
    /// It finishes a drop, and so may ask the streams that the drop could not record on.
    pub(super) may_ask_streams: bool,
}

pub(super) struct State<B: Backend> {
    sides: [Side; 2],
    /// The last small block to be dropped, not yet a hole. The next request is often for that size, and
    /// is then spared a join and a split.
    last_dropped: Option<Block>,
    pub(super) usage: Usage,
    pub(super) pending: Pending<B>,
    /// How many dropped blocks graphs still keep.
    pub(super) in_graphs: usize,
    /// The cached bytes above which a drop starts an errand.
    pub(super) most_cached: u64,
    /// It serves a capture whose graph still exists, so even its holes are in use.
    pub(super) is_graphs: bool,
    /// It has no allocator.
    pub(super) is_closed: bool,
    /// The store has it among those that may have pages to spare.
    pub(super) is_donor: bool,
    pub(super) errand: Option<Errand>,
    /// The errand has met a capture, which nobody should wait for.
    pub(super) is_behind_capture: bool,
    /// Without one, no page is ever busy.
    has_stream: bool,
    rules: Arc<Rules>,
    totals: Arc<Totals>,
}

impl<B: Backend> State<B> {
    pub(super) fn new(has_stream: bool, rules: Arc<Rules>, totals: Arc<Totals>) -> Self {
        Self {
            sides: [(); 2].map(|()| Side { fit: Fit::new(), bytes: 0, top: Span::default() }),
            last_dropped: None,
            usage: Usage::default(),
            pending: Pending::new(),
            in_graphs: 0,
            most_cached: u64::MAX,
            is_graphs: false,
            is_closed: false,
            is_donor: false,
            errand: None,
            is_behind_capture: false,
            has_stream,
            rules,
            totals,
        }
    }

    #[inline]
    fn side_for(&self, size: u64) -> usize {
        usize::from(!self.rules.is_small(size))
    }

    /// Serves a request from a hole. Only a last resort splits one that does not suit it.
    #[inline(always)]
    pub(super) fn take(&mut self, request: Request, is_last_resort: bool) -> Option<Block> {
        let block = match self.last_dropped.take_if(|it| it.span.len() == request.in_use) {
            Some(block) => block,
            None => self.take_from_hole(request.in_use, is_last_resort)?,
        };
        self.usage.allocations += 1;
        self.usage.set(self.usage.now.plus(request), self.rules.page, &self.totals);
        Some(block)
    }

    fn take_from_hole(&mut self, size: u64, is_last_resort: bool) -> Option<Block> {
        self.put_last_dropped();
        let fit = &mut self.sides[self.side_for(size)].fit;
        let hole = fit.best_hole(size)?;
        (self.rules.suits(hole.span, size) || is_last_resort).then(|| fit.take(hole, size))
    }

    #[inline]
    pub(super) fn stop_counting(&mut self, request: Request) {
        self.usage.set(self.usage.now.minus(request), self.rules.page, &self.totals);
    }

    /// Takes back a block that only our own stream may still be using. Gives whether that may have left
    /// a page idle.
    #[inline(always)]
    pub(super) fn put(&mut self, block: Block) -> bool {
        // The last small block is set aside for quick reuse, which keeps its page from other arenas. So allow
        // that only if a whole page fits the allowance for pages with no event.
        let may_linger = self.most_cached == u64::MAX && self.rules.page <= self.rules.few_pages();
        if may_linger && self.rules.is_small(block.span.len()) {
            self.last_dropped.replace(block).is_some_and(|earlier| self.put_in_hole(earlier))
        } else {
            self.put_in_hole(block)
        }
    }

    #[inline]
    pub(super) fn put_last_dropped(&mut self) {
        if let Some(block) = self.last_dropped.take() {
            self.put_in_hole(block);
        }
    }

    fn put_in_hole(&mut self, block: Block) -> bool {
        let (page, span) = (self.rules.page, block.span);
        let (hole, mut pages) = (self.give_back(block), span.pages_touched(page));
        if self.in_graphs == 0 && self.pending.waiting().is_empty() {
            pages = pages.overlap(hole.pages_within(page));
        }
        self.make_busy(pages);
        pages.len() > 0
    }

    #[inline(always)]
    fn give_back(&mut self, block: Block) -> Span {
        self.sides[self.side_for(block.span.len())].fit.give_back(block)
    }

    /// Our stream's work so far may touch these addresses.
    #[inline]
    pub(super) fn make_busy(&mut self, span: Span) {
        if span.len() > 0 && self.has_stream {
            self.pending.add_busy(span.pages_touched(self.rules.page));
        }
    }

    /// Makes a hole of a block once its marks have passed. The caller has made its pages busy, if our
    /// stream uses it outside a graph. Gives marks to drop after the lock.
    #[must_use]
    pub(super) fn put_after(&mut self, block: Block, marks: Marks<B>) -> SmallVec<[Marks<B>; 1]> {
        let mut spent = SmallVec::new();
        while self.pending.waiting().front().is_some_and(WaitingBlock::is_over) {
            spent.extend(self.pending.take_waiting(0).map(|it| self.end_wait(it)));
        }
        if marks.is_empty() {
            self.give_back(block);
        } else {
            self.pending.add_waiting(block, marks);
        }
        spent
    }

    /// Gives marks to drop after the lock, since one may be the last owner of its stream.
    #[must_use]
    pub(super) fn end_wait(&mut self, waiting: WaitingBlock<B>) -> Marks<B> {
        self.give_back(waiting.block);
        waiting.until
    }

    /// Whether the busy pages need an event now. A closed arena will have no later call to record one.
    #[inline]
    pub(super) fn needs_mark(&self) -> bool {
        self.pending.unmarked_bytes() > if self.is_closed { 0 } else { self.rules.few_pages() }
    }

    #[inline]
    pub(super) fn bytes(&self) -> u64 {
        self.sides[0].bytes + self.sides[1].bytes
    }

    #[inline]
    pub(super) fn cached(&self) -> u64 {
        if self.is_graphs { 0 } else { self.bytes() - self.usage.now.in_use }
    }

    /// Whether polling alone is sure to release something from before that serial. A mark with no event
    /// counts only while an errand is asking its stream.
    pub(super) fn is_pending(&self, serial: Serial) -> bool {
        self.is_worth_waiting_for(serial, true)
    }

    /// Like `is_pending`, for a caller that may have given up on streams going idle.
    pub(super) fn is_worth_waiting_for(&self, serial: Serial, awaits_idle_streams: bool) -> bool {
        let is_asked = awaits_idle_streams
            && self.errand.is_some_and(|it| it.may_ask_streams)
            && !self.is_behind_capture;
        let blocks = self.pending.waiting().iter().take_while(|it| it.serial < serial);
        !self.is_graphs
            && (self.pending.marks_before(serial).any(|mark| is_asked || mark.has_event())
                || blocks.into_iter().any(WaitingBlock::is_over))
    }

    /// Whether pages may yet become finished with no further drop.
    pub(super) fn holds_any_back(&self) -> bool {
        let pending = &self.pending;
        !(pending.waiting().is_empty() && pending.marks_before(Serial::MAX).next().is_none())
    }

    /// How much it could still give up if only it had events, as far as the rules allow such pages.
    pub(super) fn stranded(&self) -> u64 {
        let (page, pending) = (self.rules.page, &self.pending);
        let holes = self.sides.iter().flat_map(|side| side.fit.holes(page));
        let idle: u64 = holes.map(|hole| hole.span.pages_within(page).len()).sum();
        // A waiting block may keep a page that holds nothing else.
        let waiting = pending.waiting_bytes() + pending.waiting().len() as u64 * page;
        let streams = 1 + newest_of_each_stream(pending.waiting_marks()).len() as u64;
        let allowance = FEW_PAGES.min(self.rules.budget / 64) + page;
        (idle + waiting).min(self.cached()).min(streams * allowance)
    }

    /// Where the side for that size grows, and how much of a hole it has there.
    pub(super) fn top(&self, size: u64) -> (Span, u64) {
        let side = &self.sides[self.side_for(size)];
        (side.top, side.fit.hole_below(side.top.end).map_or(0, Span::len))
    }

    /// Takes in pages that no other stream's work uses, for requests like `size`.
    pub(super) fn add(&mut self, pages: Span, size: u64, is_new_top: bool) {
        let side = &mut self.sides[self.side_for(size)];
        side.fit.add(pages);
        side.bytes += pages.len();
        if is_new_top {
            side.top = pages;
        }
    }

    /// Moves idle pages from the other side to the one for `size`. Both serve the same stream, so it
    /// takes no event. A side that is in use would only be broken up by it, so that is a last resort.
    pub(super) fn borrow_from_other_side(&mut self, size: u64, is_last_resort: bool) -> bool {
        let (page, other) = (self.rules.page, 1 - self.side_for(size));
        let (bytes, other) = (size.next_multiple_of(page), &mut self.sides[other]);
        let is_idle = other.fit.free_bytes() > (other.bytes / 4 * 3).max(2 * FEW_PAGES);
        if !(is_last_resort || (is_idle && self.rules.is_mapped)) {
            return false;
        }
        let pages_of = |hole: Hole| hole.span.pages_within(page);
        let hole = other.fit.holes(bytes).find(|&hole| pages_of(hole).len() >= bytes);
        let Some((hole, pages)) = hole.map(|hole| (hole, pages_of(hole).last(bytes))) else {
            return false;
        };
        other.fit.remove(hole, pages);
        other.bytes -= bytes;
        self.add(pages, size, false);
        true
    }

    /// Moves a run of that many finished bytes to `spare`, and gives whether it had one.
    pub(super) fn give_up_run(&mut self, spare: &mut Fit, bytes: u64) -> bool {
        let mut finished = self.finished_pages();
        finished.retain(|it| it.pages.len() >= bytes && self.rules.suits(it.pages, bytes));
        let best = finished.into_iter().min_by_key(|it| it.pages.len());
        self.give_up(best.as_slice(), spare, bytes) > 0
    }

    /// Moves finished pages to `spare` until it has moved `bytes`, and gives how many it did move.
    pub(super) fn give_up_pages(&mut self, spare: &mut Fit, bytes: u64) -> u64 {
        let finished = self.finished_pages();
        self.give_up(&finished, spare, bytes)
    }

    /// Whether nearly all of the arena is idle, in pieces that a miss for `size` cannot extend. Only
    /// then are they worth freeing, or each pass of a loop might unmap pages and map them again.
    pub(super) fn has_scraps(&self, size: u64) -> bool {
        let scraps = self.cached().saturating_sub(self.top(size).1 + self.pending.waiting_bytes());
        self.rules.is_mapped && scraps > (self.bytes() / 16 * 15).max(2 * FEW_PAGES)
    }

    pub(super) fn give_up_scraps(&mut self, spare: &mut Fit, size: u64) {
        if self.has_scraps(size) {
            let (mut finished, top) = (self.finished_pages(), self.top(size).0);
            finished.retain(|it| (it.side, it.hole.span.end) != (self.side_for(size), top.end));
            self.give_up(&finished, spare, u64::MAX);
        }
    }

    fn give_up(&mut self, finished: &[Finished], spare: &mut Fit, bytes: u64) -> u64 {
        let mut given = 0;
        // From the top down, since only what lies below a removed part stays in its hole.
        for &Finished { side, hole, pages } in finished.iter().rev() {
            if given >= bytes {
                break;
            }
            // Half of a plain allocation could not be freed.
            let pages = if self.rules.is_mapped { pages.last(bytes - given) } else { pages };
            self.sides[side].fit.remove(hole, pages);
            self.sides[side].bytes -= pages.len();
            spare.add(pages);
            given += pages.len();
        }
        given
    }

    /// The runs of idle pages that are not busy. Those of one hole are in order of address.
    fn finished_pages(&mut self) -> Vec<Finished> {
        self.put_last_dropped();
        let (busy, mut finished) = (self.pending.busy_pages(), Vec::new());
        for (side, Side { fit, .. }) in self.sides.iter().enumerate().filter(|_| !self.is_graphs) {
            for hole in fit.holes(self.rules.page) {
                let mut rest = hole.span.pages_within(self.rules.page);
                let (first, end) = (busy.partition_point(|it| it.end <= rest.start), rest.end);
                for run in busy[first..].iter().take_while(|it| it.start < end) {
                    finished.push(Finished { side, hole, pages: rest.ending_at(run.start) });
                    rest.start = run.end;
                }
                finished.push(Finished { side, hole, pages: rest });
            }
        }
        finished.retain(|it| it.pages.len() > 0);
        finished
    }
}
