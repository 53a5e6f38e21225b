//! One stream's memory: its holes, the blocks that wait for other streams, and which idle pages the
//! stream's queued work may still touch.
//!
//! That last question could be answered by dating each hole. But a small block that comes and goes at
//! the edge of a huge hole would then keep all of it young. So we note pages instead. The drop that
//! makes a page idle comes after every other drop in it, so only that one is noted. An allocation takes
//! no note back: a stale note only makes a page wait for work that its next drop will cover anyway.
//!
//! A block that waits for other streams, or that a graph keeps, becomes a hole later and on any thread,
//! with no drop to note. So while there is one, a drop notes every page that it touches.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::fit::{Block, Fit, Hole, Span};
use super::own_stream::OwnStream;
use super::usage::{Bytes, Totals, Usage};
use crate::backend::Backend;
use crate::completion::{Mark, Marks};
use crate::error::Error;
use crate::sync::{Mutex, MutexGuard, lock};

/// With this many blocks and bytes waiting for other streams, ours waits for the oldest rather than
/// grow. Never waiting takes memory without bound, and always waiting loses the overlap.
const MOST_WAITING: (usize, u64) = (8, 16 << 20);
/// A plain allocation is freed only whole, so a request leaves a hole alone if it is this much larger.
const WIDEST_SPLIT: u64 = 8;

/// What is the same for all arenas of a store.
pub(super) struct Rules {
    /// The unit in which memory moves between arenas and the driver. It is a power of two.
    pub(super) page: u64,
    /// How many bytes of a stream's idle pages may lack an event.
    pub(super) few_pages: u64,
    pub(super) is_mapped: bool,
}

impl Rules {
    /// Whether a request should split that hole while there are other ways to serve it.
    #[inline]
    pub(super) fn suits(&self, hole: Span, size: u64) -> bool {
        self.is_mapped || hole.len() / WIDEST_SPLIT <= size.max(self.page)
    }

    #[inline]
    fn side_for(&self, size: u64) -> usize {
        usize::from(size > self.page / 2)
    }
}

/// A block's size, and the bytes that were asked for.
pub(super) type Request = Bytes;

pub(super) struct Arena<B: Backend> {
    /// Never held across a driver call.
    state: CachePadded<Mutex<State<B>>>,
    /// `None` for pinned memory.
    pub(super) own: Option<Arc<OwnStream<B>>>,
    /// The capture that it was made for.
    pub(super) capture: Option<u64>,
}

/// The small blocks, or the large ones.
struct Side {
    fit: Fit,
    bytes: u64,
    /// Its newest pages, above which it grows.
    top: Span,
}

/// Something that is held back until its marks have passed.
struct Pending<T, M> {
    value: T,
    until: M,
    /// Rises with each one, so that a waiter can tell those that came after it began.
    serial: u64,
}

/// What the cleanup thread is to do for an arena.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Errand {
    /// It ends when nothing up to this serial is pending.
    pub(super) through: u64,
    /// The cached bytes to leave.
    pub(super) keep: u64,
    /// It finishes a drop, and so may ask the streams that the drop could not record on.
    pub(super) may_ask_streams: bool,
}

pub(super) struct State<B: Backend> {
    sides: [Side; 2],
    pub(super) usage: Usage,
    /// Noted pages that have no mark yet, and their bytes.
    unmarked: (SmallVec<[Span; 4]>, u64),
    marked: VecDeque<Pending<Span, Mark<B>>>,
    /// Dropped blocks that other streams may still be using, and their bytes.
    waiting: (VecDeque<Pending<Block, Marks<B>>>, u64),
    /// Dropped blocks that graphs still keep.
    pub(super) in_graphs: usize,
    pub(super) next_serial: u64,
    /// The cached bytes above which a drop starts an errand.
    pub(super) most_cached: u64,
    /// It serves a capture whose graph still exists, so even its holes are in use.
    pub(super) is_graphs: bool,
    /// Nothing more will be allocated from it, once it is not a graph's.
    pub(super) is_closed: bool,
    /// The store has it among those that may have pages to spare.
    pub(super) is_donor: bool,
    pub(super) errand: Option<Errand>,
    /// The errand has met a capture, which nobody should wait for.
    pub(super) is_behind_capture: bool,
    notes_pages: bool,
    rules: Arc<Rules>,
    totals: Arc<Totals>,
}

impl<B: Backend> Arena<B> {
    pub(super) fn new(
        own: Option<Arc<OwnStream<B>>>,
        capture: Option<u64>,
        most_cached: u64,
        (rules, totals): (Arc<Rules>, Arc<Totals>),
    ) -> Self {
        let state = State {
            sides: [(); 2].map(|()| Side { fit: Fit::new(), bytes: 0, top: Span::default() }),
            usage: Usage::default(),
            unmarked: Default::default(),
            marked: VecDeque::new(),
            waiting: Default::default(),
            in_graphs: 0,
            next_serial: 0,
            most_cached,
            is_graphs: capture.is_some(),
            is_closed: capture.is_some(),
            is_donor: false,
            errand: None,
            is_behind_capture: false,
            notes_pages: own.is_some(),
            rules,
            totals,
        };
        Self { state: CachePadded::new(Mutex::new(state)), own, capture }
    }

    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, State<B>> {
        lock(&self.state)
    }

    pub(super) fn stream(&self) -> Option<&B::Stream> {
        self.own.as_ref().map(|own| &**own.stream())
    }

    /// Gives the noted pages a mark, and records an event for it if this thread may.
    pub(super) fn mark_pages(&self) {
        self.own.iter().for_each(|own| self.mark_pages_on(own).record());
    }

    /// Like `mark_pages`, for a caller that wants them at once if the stream is idle.
    pub(super) fn settle_pages(&self) {
        self.own.iter().for_each(|own| self.mark_pages_on(own).settle());
    }

    fn mark_pages_on<'a>(&self, own: &'a OwnStream<B>) -> &'a OwnStream<B> {
        let follower = own.for_this_thread();
        let mut state = self.state();
        // These marks are of our own stream, so none is its last owner.
        while state.marked.pop_front_where(|oldest| oldest.until.has_passed()).is_some() {}
        let (pages, _) = mem::take(&mut state.unmarked);
        if !pages.is_empty() {
            let (mark, serial) =
                (Mark::at(follower, follower.progress().issue()), state.take_serial());
            let noted = |(value, until)| Pending { value, until, serial };
            let marks = std::iter::repeat_n(mark, pages.len());
            state.marked.extend(pages.into_iter().zip(marks).map(noted));
        }
        own
    }

    /// Asks the events of all that is pending, and makes holes of the blocks that have finished waiting.
    pub(super) fn poll(&self, may_ask_streams: bool) -> Result<(), Error> {
        let newest = Self::newest_of_each_stream(self.state().pending_marks(u64::MAX));
        self.poll_these(newest, may_ask_streams)
    }

    /// Like `poll`, for the waiting blocks alone.
    pub(super) fn poll_waiting(&self) -> Result<(), Error> {
        let state = self.state();
        let newest = Self::newest_of_each_stream(state.waiting.0.iter().flat_map(|it| &it.until));
        drop(state);
        if newest.is_empty() { Ok(()) } else { self.poll_these(newest, false) }
    }

    fn newest_of_each_stream<'a>(marks: impl Iterator<Item = &'a Mark<B>>) -> Vec<Mark<B>> {
        let mut newest = BTreeMap::new();
        for mark in marks {
            let known = newest.entry(std::ptr::from_ref(mark.follower.progress())).or_insert(mark);
            *known = std::cmp::max_by_key(*known, mark, |it| it.number);
        }
        newest.into_values().cloned().collect()
    }

    fn poll_these(&self, marks: Vec<Mark<B>>, may_ask_streams: bool) -> Result<(), Error> {
        let polls = marks.iter().map(|mark| mark.poll_earlier(may_ask_streams));
        let outcome = polls.fold(Ok(()), Result::and);
        self.end_waits(|marks| marks.iter().all(Mark::has_passed));
        outcome
    }

    /// Forgets all that is pending, once the device is known to run nothing more.
    pub(super) fn abandon_work(&self) {
        self.end_waits(|_| true);
        let mut state = self.state();
        state.unmarked = Default::default();
        state.marked.clear();
    }

    fn end_waits(&self, is_over: impl Fn(&Marks<B>) -> bool) {
        // A mark may be its stream's last owner, so these are dropped after the lock.
        let mut spent = Vec::new();
        let mut state = self.state();
        for _ in 0..state.waiting.0.len() {
            match state.waiting.0.pop_front() {
                Some(it) if is_over(&it.until) => spent.push(state.end_wait(it)),
                other => state.waiting.0.extend(other),
            }
        }
    }

    /// Has our stream wait for the oldest waiting block, which is then a hole. It does so only if much
    /// is waiting or memory is short, and gives whether it did.
    pub(super) fn follow_oldest(&self, is_short: bool) -> Result<bool, Error> {
        let Some(stream) = self.stream().filter(|_| self.capture.is_none()) else {
            return Ok(false);
        };
        let state = self.state();
        let (blocks, bytes) = &state.waiting;
        let is_due = is_short || (blocks.len() >= MOST_WAITING.0 && *bytes >= MOST_WAITING.1);
        // A wait for a mark that has no event would record on a stream that is not ours.
        let oldest =
            blocks.iter().take_while(|_| is_due).find(|it| it.until.iter().all(Mark::has_event));
        let Some((marks, serial)) = oldest.map(|it| (it.until.clone(), it.serial)) else {
            return Ok(false);
        };
        drop(state);
        marks.iter().try_for_each(|mark| mark.enqueue_wait(stream))?;
        let mut state = self.state();
        // Another thread may have been quicker.
        let index = state.waiting.0.binary_search_by_key(&serial, |it| it.serial);
        if let Some(it) = index.ok().and_then(|index| state.waiting.0.remove(index)) {
            // Now it is our stream that covers those uses, but only from this point on.
            state.note_touched(it.value.span);
            state.end_wait(it);
        }
        Ok(true)
    }
}

impl<B: Backend> State<B> {
    /// Serves a request from a hole. Only a last resort splits one that does not suit it.
    #[inline(always)]
    pub(super) fn take(&mut self, request: Request, is_last_resort: bool) -> Option<Block> {
        let fit = &mut self.sides[self.rules.side_for(request.in_use)].fit;
        let hole = fit.best_hole(request.in_use)?;
        if !(self.rules.suits(hole.span, request.in_use) || is_last_resort) {
            return None;
        }
        let block = fit.take(hole, request.in_use);
        self.usage.allocations += 1;
        self.usage.set(self.usage.now.plus(request), self.rules.page, &self.totals);
        Some(block)
    }

    #[inline]
    pub(super) fn stop_counting(&mut self, request: Request) {
        self.usage.set(self.usage.now.minus(request), self.rules.page, &self.totals);
    }

    /// Makes a hole of a block that our stream's queued work may still use. Gives whether that noted
    /// any page.
    #[inline(always)]
    pub(super) fn put(&mut self, block: Block) -> bool {
        let (page, span) = (self.rules.page, block.span);
        let hole = self.put_unnoted(block);
        if self.in_graphs > 0 || !self.waiting.0.is_empty() {
            return self.note(span.pages_touched(page));
        }
        hole.len() >= page && self.note(span.pages_touched(page).overlap(hole.pages_within(page)))
    }

    #[inline(always)]
    fn put_unnoted(&mut self, block: Block) -> Span {
        self.sides[self.rules.side_for(block.span.len())].fit.give_back(block)
    }

    /// Makes a hole of a block once its marks have passed. Our own stream's work on it is already
    /// noted, or is all in a graph. Gives marks to drop after the lock.
    #[must_use]
    pub(super) fn put_after(&mut self, block: Block, marks: Marks<B>) -> SmallVec<[Marks<B>; 1]> {
        let mut spent = SmallVec::new();
        let is_over = |it: &Pending<Block, Marks<B>>| it.until.iter().all(Mark::has_passed);
        while let Some(oldest) = self.waiting.0.pop_front_where(is_over) {
            spent.push(self.end_wait(oldest));
        }
        if marks.is_empty() {
            self.put_unnoted(block);
        } else {
            self.waiting.1 += block.span.len();
            let serial = self.take_serial();
            self.waiting.0.push_back(Pending { value: block, until: marks, serial });
        }
        spent
    }

    fn end_wait(&mut self, waiting: Pending<Block, Marks<B>>) -> Marks<B> {
        self.waiting.1 -= waiting.value.span.len();
        self.put_unnoted(waiting.value);
        waiting.until
    }

    pub(super) fn waiting_blocks(&self) -> usize {
        self.waiting.0.len()
    }

    pub(super) fn note_touched(&mut self, span: Span) {
        self.note(span.pages_touched(self.rules.page));
    }

    #[inline]
    fn note(&mut self, pages: Span) -> bool {
        let (noted, bytes) = &mut self.unmarked;
        let covers = |other: &Span| other.start <= pages.start && pages.end <= other.end;
        if pages.len() > 0 && self.notes_pages && !noted.iter().any(covers) {
            noted.push(pages);
            *bytes += pages.len();
        }
        pages.len() > 0
    }

    pub(super) fn take_serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial - 1
    }

    /// Whether the noted pages need an event now. A closed arena will have no later call to record one.
    #[inline]
    pub(super) fn needs_mark(&self) -> bool {
        self.unmarked.1 > if self.is_closed { 0 } else { self.rules.few_pages }
    }

    #[inline]
    pub(super) fn bytes(&self) -> u64 {
        self.sides[0].bytes + self.sides[1].bytes
    }

    #[inline]
    pub(super) fn cached(&self) -> u64 {
        if self.is_graphs { 0 } else { self.bytes() - self.usage.now.in_use }
    }

    /// The marks that have not passed, of all that came before that serial.
    fn pending_marks(&self, through: u64) -> impl Iterator<Item = &Mark<B>> {
        let pages = self.marked.iter().take_while(move |it| it.serial < through);
        let blocks = self.waiting.0.iter().take_while(move |it| it.serial < through);
        let marks = pages.map(|it| &it.until).chain(blocks.flat_map(|it| &it.until));
        marks.filter(|mark| !mark.has_passed())
    }

    /// Whether anything from before that serial is sure to pass with no further call on its stream.
    pub(super) fn is_pending(&self, through: u64) -> bool {
        let is_watched =
            self.errand.is_some_and(|it| it.may_ask_streams) && !self.is_behind_capture;
        !self.is_graphs && self.pending_marks(through).any(|mark| is_watched || mark.has_event())
    }

    /// Whether a waiting block's marks have passed since the last poll.
    pub(super) fn awaits_only_a_look(&self) -> bool {
        self.waiting.0.iter().any(|it| it.until.iter().all(Mark::has_passed))
    }

    /// Whether a later look could find pages to spare, even if this one found none.
    pub(super) fn may_yet_spare(&self) -> bool {
        !self.is_graphs
            && (!self.waiting.0.is_empty() || self.pending_marks(u64::MAX).next().is_some())
    }

    /// The bytes that only the lack of an event keeps from others, when nothing is pending.
    pub(super) fn stranded(&self) -> u64 {
        let holes = self.sides.iter().flat_map(|side| side.fit.holes(self.rules.page));
        let idle: u64 = holes.map(|hole| hole.span.pages_within(self.rules.page).len()).sum();
        // A waiting block may keep a page that holds nothing else.
        let waiting = self.waiting.1 + self.waiting.0.len() as u64 * self.rules.page;
        (idle + waiting).min(self.cached()).min(self.rules.few_pages)
    }

    /// Where the side for that size grows, and how much of a hole it has there.
    pub(super) fn top(&self, size: u64) -> (Span, u64) {
        let side = &self.sides[self.rules.side_for(size)];
        (side.top, side.fit.hole_below(side.top.end).map_or(0, Span::len))
    }

    /// Takes in pages that no work uses, for requests like `size`.
    pub(super) fn add(&mut self, pages: Span, size: u64, is_new_top: bool) {
        let side = &mut self.sides[self.rules.side_for(size)];
        side.fit.add(pages);
        side.bytes += pages.len();
        if is_new_top {
            side.top = pages;
        }
    }

    /// Moves idle pages from the other side to the one for `size`. Both serve the same stream, so it
    /// takes no event. A side that is in use would only be broken up by it, so that is a last resort.
    pub(super) fn borrow_from_other_side(&mut self, size: u64, is_last_resort: bool) -> bool {
        let (rules, bytes) = (&*self.rules, size.next_multiple_of(self.rules.page));
        let other = &mut self.sides[1 - rules.side_for(size)];
        let is_idle = other.fit.free_bytes() > (other.bytes / 4 * 3).max(2 * rules.few_pages);
        if !(is_last_resort || (is_idle && rules.is_mapped)) {
            return false;
        }
        let pages_of = |hole: Hole| hole.span.pages_within(rules.page);
        let hole = other.fit.holes(bytes).find(|&hole| pages_of(hole).len() >= bytes);
        let Some((hole, pages)) = hole.map(|hole| (hole, pages_of(hole).last(bytes))) else {
            return false;
        };
        other.fit.remove(hole, pages);
        other.bytes -= bytes;
        self.add(pages, size, false);
        true
    }

    /// Moves finished idle pages to `spare`, and gives their bytes. If a run of `run` bytes is to be had,
    /// it takes only that. Otherwise it takes all until it has `most`, or a plain allocation more.
    pub(super) fn give_up_pages(&mut self, spare: &mut Fit, run: Option<u64>, most: u64) -> u64 {
        let finished = self.finished_pages();
        self.give_up(finished, spare, run, most)
    }

    /// Whether most of the arena is idle, in mapped pieces that a miss for `size` cannot extend. Only
    /// then are they worth freeing, or each pass of a loop might unmap pages and map them again.
    pub(super) fn has_scraps(&self, size: u64) -> bool {
        let scraps = self.cached().saturating_sub(self.top(size).1 + self.waiting.1);
        self.rules.is_mapped && scraps > (self.bytes() / 2).max(2 * self.rules.few_pages)
    }

    pub(super) fn give_up_scraps(&mut self, spare: &mut Fit, size: u64) {
        if self.has_scraps(size) {
            let (top, _) = self.top(size);
            let mut finished = self.finished_pages();
            let top = (self.rules.side_for(size), top.end);
            finished.retain(|&(side, hole, _)| (side, hole.span.end) != top);
            self.give_up(finished, spare, None, u64::MAX);
        }
    }

    fn give_up(
        &mut self,
        mut finished: Vec<(usize, Hole, Span)>,
        spare: &mut Fit,
        run: Option<u64>,
        most: u64,
    ) -> u64 {
        let (is_mapped, mut given) = (self.rules.is_mapped, 0);
        let best = run.and_then(|run| {
            let fits = finished.iter().filter(|(.., pages)| pages.len() >= run);
            let fits = fits.filter(|(.., pages)| self.rules.suits(*pages, run));
            fits.min_by_key(|(.., pages)| pages.len()).map(|&best| (best, run))
        });
        let most = best.map_or(most, |(best, run)| (finished = vec![best], run).1);
        // From the top down, since only what lies below a removed part stays in its hole.
        for (side, hole, pages) in finished.into_iter().rev() {
            if given >= most {
                break;
            }
            let pages = if is_mapped { pages.last(most - given) } else { pages };
            self.sides[side].fit.remove(hole, pages);
            self.sides[side].bytes -= pages.len();
            spare.add(pages);
            given += pages.len();
        }
        given
    }

    /// The runs of idle pages that no note covers, each with its side and hole. Those of one hole rise.
    fn finished_pages(&self) -> Vec<(usize, Hole, Span)> {
        let pending = self.marked.iter().filter(|it| !it.until.has_passed()).map(|it| it.value);
        let mut noted = Vec::from_iter(pending.chain(self.unmarked.0.iter().copied()));
        noted.sort_unstable_by_key(|pages| pages.start);
        noted.dedup_by(|next, run| {
            let is_joined = next.start <= run.end;
            if is_joined {
                run.end = run.end.max(next.end);
            }
            is_joined
        });
        let mut finished = Vec::new();
        for (index, side) in self.sides.iter().enumerate().filter(|_| !self.is_graphs) {
            for hole in side.fit.holes(self.rules.page) {
                let mut rest = hole.span.pages_within(self.rules.page);
                let (first, end) = (noted.partition_point(|it| it.end <= rest.start), rest.end);
                for busy in noted[first..].iter().take_while(|it| it.start < end) {
                    finished.push((index, hole, rest.ending_at(busy.start)));
                    rest.start = busy.end;
                }
                finished.push((index, hole, rest));
            }
        }
        finished.retain(|(.., pages)| pages.len() > 0);
        finished
    }
}

/// `VecDeque::pop_front_if` needs a newer Rust.
trait PopFrontWhere<T> {
    fn pop_front_where(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<T>;
}

impl<T> PopFrontWhere<T> for VecDeque<T> {
    #[inline]
    fn pop_front_where(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        if self.front().is_some_and(is_wanted) { self.pop_front() } else { None }
    }
}
