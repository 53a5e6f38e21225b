//! One stream's cache: taking a block from it, and giving one back to the driver.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::shelves::{Block, Cached, Eligible, Marks, Shelves};
use crate::backend::{Backend, StreamId};
use crate::completion::{Mark, Timeline};
use crate::deferred::{Disposable, ThreadRole};
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicUsize, Mutex, MutexGuard, lock, thread_index};

/// With this many blocks of one size waiting for other streams, ours waits for the oldest rather
/// than take another. Never waiting takes memory without bound, and always waiting loses the overlap.
const MOST_WAITING: usize = 8;

pub(super) struct Cache<B: Backend> {
    /// Never held across a driver call.
    shelves: CachePadded<Mutex<Shelves<B>>>,
    /// Blocks that only their marks keep from being freed, on a driver that does not free in stream
    /// order. Every free holds this lock, so whoever takes it knows that none is half done.
    retiring: Mutex<VecDeque<Cached<B>>>,
    /// Makes those marks. `None` on other drivers.
    timeline: Option<Timeline<B>>,
    /// For a per-thread stream: its thread, and the stream that the others must use in its place.
    per_thread: Option<(usize, Arc<B::Stream>)>,
    /// The whole pool's bytes, which each free lowers.
    held: Arc<AtomicUsize>,
    pub(super) id: StreamId,
    pub(super) stream: Arc<B::Stream>,
    pub(super) events: Disposable<EventPool<B>>,
}

impl<B: Backend> Cache<B> {
    pub(super) fn new(
        events: &EventPool<B>,
        stream: Arc<B::Stream>,
        held: &Arc<AtomicUsize>,
    ) -> Result<Self, Error> {
        let backend = events.backend();
        let info = backend.stream_info(&stream)?;
        if info.is_foreign {
            return Err(Error::WrongContext);
        }
        let stand_in = info.is_per_thread.then(|| backend.stream_after_all_threads(&stream));
        let timeline = (!backend.frees_in_stream_order()).then(|| events.timeline(stream.clone()));
        Ok(Self {
            shelves: CachePadded::new(Mutex::new(Shelves::new())),
            retiring: Mutex::new(VecDeque::new()),
            timeline: timeline.transpose()?,
            per_thread: stand_in.transpose()?.map(|stand_in| (thread_index(), stand_in)),
            held: Arc::clone(held),
            id: info.id,
            stream,
            events: Disposable::handle(events.clone()),
        })
    }

    #[inline]
    pub(super) fn backend(&self) -> &B {
        self.events.backend()
    }

    #[inline]
    pub(super) fn shelves(&self) -> MutexGuard<'_, Shelves<B>> {
        lock(&self.shelves)
    }

    pub(super) fn is_per_thread(&self) -> bool {
        self.per_thread.is_some()
    }

    /// Whether `stream` means our stream on this thread.
    #[inline]
    pub(super) fn is_reachable(&self) -> bool {
        self.per_thread.as_ref().is_none_or(|(thread, _)| *thread == thread_index())
    }

    /// A stream on which this thread can queue work behind all of ours.
    pub(super) fn stream_from_here(&self) -> &B::Stream {
        match &self.per_thread {
            Some((_, stand_in)) if !self.is_reachable() => stand_in,
            _ => &self.stream,
        }
    }

    /// Takes a cached block of `size` bytes or somewhat more, which the stream may use from now on.
    #[inline(always)]
    pub(super) fn take(&self, size: usize) -> Option<Block> {
        let mut shelves = self.shelves();
        shelves.usage.thread = thread_index();
        if let Some(block) = shelves.idle.take_newest_fit(size) {
            shelves.usage.lend(block, true);
            return Some(block);
        }
        self.take_waiting(shelves, size)
    }

    /// A block whose marks fail stays where it was, and the request counts as a miss.
    #[inline(never)]
    fn take_waiting(&self, mut shelves: MutexGuard<'_, Shelves<B>>, size: usize) -> Option<Block> {
        let (oldest, count) = shelves.waiting.take_oldest_fit(size)?;
        drop(shelves);
        let is_usable = |mark: &Mark<B>| {
            // One query proves a whole batch of marks, so it costs less than a wait for each.
            matches!(mark.is_complete(), Ok(true))
                || (count >= MOST_WAITING && mark.enqueue_wait(&self.stream).is_ok())
        };
        if !oldest.marks.iter().all(is_usable) {
            self.shelves().waiting.push_oldest(oldest);
            return None;
        }
        self.shelves().usage.lend(oldest.block, true);
        Some(oldest.block)
    }

    /// Moves to the idle shelf the waiting blocks that events show to be finished with.
    pub(super) fn promote_finished(&self) {
        // Marks are dropped after the lock, since one may be the last owner of its stream.
        let mut spent: Vec<Marks<B>> = Vec::new();
        let _no_free_misses_a_block_in_our_hands = lock(&self.retiring);
        let class_count = self.shelves().waiting.class_count();
        for class in 0..class_count {
            let next = || self.shelves().waiting.take_oldest_of(class);
            while let Some(mut oldest) = next() {
                if !oldest.marks.iter().all(Mark::has_finished_event) {
                    self.shelves().waiting.push_oldest(oldest);
                    break;
                }
                spent.push(std::mem::take(&mut oldest.marks));
                self.shelves().idle.push_oldest(oldest);
            }
        }
    }

    /// When the least recently used block was dropped.
    pub(super) fn oldest(&self, eligible: Eligible) -> Option<u64> {
        self.shelves().oldest_shelf(eligible).oldest().map(|(dropped_at, _)| dropped_at)
    }

    /// Frees the least recently used block, and gives its size. After an error the block is still
    /// cached, as if it had been dropped `now`.
    pub(super) fn free_oldest(&self, eligible: Eligible, now: u64) -> Result<usize, Error> {
        let mut retiring = lock(&self.retiring);
        let mut shelves = self.shelves();
        let shelf = shelves.oldest_shelf(eligible);
        let Some(mut oldest) = shelf.oldest().and_then(|(_, class)| shelf.take_oldest_of(class))
        else {
            return Ok(0);
        };
        drop(shelves);
        let size = oldest.block.size;
        if let Some(timeline) = &self.timeline {
            // Once a mark is queued the stream is not idle, so ask first.
            if !matches!(self.backend().is_idle(&self.stream), Ok(true)) {
                oldest.marks.push(Mark::at_drop(&timeline.follower));
            }
            retiring.push_back(oldest);
            return Ok(size);
        }
        let outcome = self.free_in_order(oldest.block, &oldest.marks);
        match outcome {
            Ok(()) => _ = self.held.fetch_sub(size, Relaxed),
            Err(_) => self.shelves().put(Cached { dropped_at: now, ..oldest }),
        }
        drop(retiring);
        outcome.map(|()| size)
    }

    /// Queues a free behind our stream's work and the marks, unless that stream is capturing.
    pub(super) fn free_in_order(&self, block: Block, marks: &[Mark<B>]) -> Result<(), Error> {
        let stream = self.stream_from_here();
        if self.backend().capture(stream)?.is_some() {
            return Err(Error::Captured);
        }
        for mark in marks {
            if ThreadRole::may_record() {
                mark.enqueue_wait(stream)?;
            } else if !mark.has_finished()? {
                // Like a capture, this calls for another try later.
                return Err(Error::Captured);
            }
        }
        // SAFETY: the block is ours alone, and the stream is now behind all work that uses it.
        unsafe { self.backend().free_memory(block.address, block.size, stream) }
    }

    /// Frees the retiring blocks whose marks have passed, and gives whether any is left. A free that
    /// another thread has begun ends first.
    pub(super) fn free_retired(&self) -> Result<bool, Error> {
        // Marks are dropped after the lock, since one may be the last owner of its stream.
        let mut freed = Vec::new();
        let mut retiring = lock(&self.retiring);
        while let Some(Cached { block, marks, .. }) = retiring.front() {
            for mark in marks {
                if !mark.has_finished()? {
                    return Ok(true);
                }
            }
            // SAFETY: the block is ours alone, and all work that used it has finished.
            unsafe { self.backend().free_memory(block.address, block.size, &self.stream) }?;
            self.held.fetch_sub(block.size, Relaxed);
            freed.extend(retiring.pop_front());
        }
        Ok(false)
    }

    /// Whether it holds no block, and no other thread has one in hand.
    pub(super) fn is_empty(&self) -> bool {
        let retiring = lock(&self.retiring);
        retiring.is_empty() && self.shelves().cached_bytes() == 0
    }
}
