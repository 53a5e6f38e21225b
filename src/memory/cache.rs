//! One stream's cache: taking a block from it, and giving one back to the driver.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::bins::{Bins, Cached, Eligible, Marks, MemoryBlock, have_finished};
use crate::backend::{Backend, StreamId};
use crate::completion::{Mark, Timeline};
use crate::deferred::Disposable;
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicUsize, Mutex, MutexGuard, lock, thread_index};

/// With this many blocks of one size waiting for other streams, ours waits for the oldest rather
/// than take another. Never waiting takes memory without bound, and always waiting loses the overlap.
const MOST_WAITING: usize = 8;

pub(super) struct Cache<B: Backend> {
    /// Never held across a driver call.
    bins: CachePadded<Mutex<Bins<B>>>,
    /// On a driver that does not free in stream order, the blocks to free once their marks pass.
    ///
    /// On every driver, a thread holds this lock while it has taken a block out of `bins` to free or
    /// to move it. So a thread that is short of memory can wait for that, rather than refuse.
    pending_frees: Mutex<VecDeque<Cached<B>>>,
    /// Marks our own stream for those blocks. `None` on a driver that frees in stream order.
    timeline: Option<Timeline<B>>,
    /// For a per-thread stream: its thread, and the stream that the others must use in its place.
    per_thread: Option<(usize, Arc<B::Stream>)>,
    /// The whole pool's bytes, which each free lowers.
    held: Arc<AtomicUsize>,
    pub(super) id: StreamId,
    /// A drop in a callback may be its last owner.
    pub(super) stream: Disposable<Arc<B::Stream>>,
    /// The stream or its context has no owner, and may be destroyed as soon as we let go.
    pub(super) is_lent: bool,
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
        let is_lent = backend.borrows_context() || backend.borrows_stream(&stream);
        let timeline = (!backend.frees_in_stream_order()).then(|| events.timeline(stream.clone()));
        Ok(Self {
            bins: CachePadded::new(Mutex::new(Bins::new())),
            pending_frees: Mutex::new(VecDeque::new()),
            timeline: timeline.transpose()?,
            per_thread: stand_in.transpose()?.map(|stand_in| (thread_index(), stand_in)),
            held: Arc::clone(held),
            id: info.id,
            stream: if is_lent { Disposable::handle(stream) } else { Disposable::new(stream) },
            is_lent,
            events: Disposable::handle(events.clone()),
        })
    }

    #[inline]
    pub(super) fn backend(&self) -> &B {
        self.events.backend()
    }

    #[inline]
    pub(super) fn bins(&self) -> MutexGuard<'_, Bins<B>> {
        lock(&self.bins)
    }

    pub(super) fn is_per_thread(&self) -> bool {
        self.per_thread.is_some()
    }

    /// Whether this thread can queue work on our stream. Only another thread's per-thread stream
    /// is out of reach, since its handle would name this thread's instead.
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
    pub(super) fn take(&self, size: usize) -> Option<MemoryBlock> {
        let mut bins = self.bins();
        bins.usage.thread = thread_index();
        if let Some(block) = bins.idle.take_newest_fit(size) {
            bins.usage.hand_out(block, true);
            return Some(block);
        }
        self.take_waiting(bins, size)
    }

    /// Takes the oldest block that waits for other streams, if they have finished with it or if too
    /// many are waiting. After a driver error it stays cached, and the request becomes a miss.
    #[inline(never)]
    fn take_waiting(&self, mut bins: MutexGuard<'_, Bins<B>>, size: usize) -> Option<MemoryBlock> {
        let (oldest, count) = bins.waiting.take_oldest_fit(size)?;
        drop(bins);
        let is_usable = |mark: &Mark<B>| {
            // One query proves a whole batch of marks, so it costs less than a wait for each.
            matches!(mark.is_complete(), Ok(true))
                || (count >= MOST_WAITING && mark.enqueue_wait(&self.stream).is_ok())
        };
        if !oldest.marks.iter().all(is_usable) {
            self.bins().waiting.push_oldest(oldest);
            return None;
        }
        self.bins().usage.hand_out(oldest.block, true);
        Some(oldest.block)
    }

    /// Makes idle the waiting blocks whose other streams have finished with them. It asks only
    /// events, since those streams may be other threads'.
    pub(super) fn promote_finished(&self) {
        // Marks are dropped after the lock, since one may be the last owner of its stream.
        let mut spent: Vec<Marks<B>> = Vec::new();
        let _moving = lock(&self.pending_frees);
        let class_count = self.bins().waiting.class_count();
        for class in 0..class_count {
            let next = || self.bins().waiting.take_oldest_of(class);
            while let Some(mut oldest) = next() {
                if !oldest.marks.iter().all(Mark::has_finished_event) {
                    self.bins().waiting.push_oldest(oldest);
                    break;
                }
                spent.push(std::mem::take(&mut oldest.marks));
                self.bins().idle.push_oldest(oldest);
            }
        }
    }

    /// When the least recently used block was dropped.
    pub(super) fn oldest(&self, eligible: Eligible) -> Option<u64> {
        self.bins().oldest_bin(eligible).oldest().map(|(dropped_at, _)| dropped_at)
    }

    /// Frees the least recently used block, and gives its size. After an error the block is still
    /// cached, as if it had been dropped `now`.
    pub(super) fn free_oldest(&self, eligible: Eligible, now: u64) -> Result<usize, Error> {
        let mut pending_frees = lock(&self.pending_frees);
        let mut bins = self.bins();
        let bin = bins.oldest_bin(eligible);
        let Some(mut oldest) = bin.oldest().and_then(|(_, class)| bin.take_oldest_of(class)) else {
            return Ok(0);
        };
        drop(bins);
        let size = oldest.block.size;
        if let Some(timeline) = &self.timeline {
            // An idle stream needs no mark, and its block can then be freed at once.
            if !matches!(self.backend().is_idle(&self.stream), Ok(true)) {
                oldest.marks.push(Mark::at_drop(&timeline.follower));
            }
            pending_frees.push_back(oldest);
            return Ok(size);
        }
        let outcome = self.free_in_order(oldest.block, &oldest.marks);
        match outcome {
            Ok(()) => _ = self.held.fetch_sub(size, Relaxed),
            Err(_) => self.bins().put(Cached { dropped_at: now, ..oldest }),
        }
        drop(pending_frees);
        outcome.map(|()| size)
    }

    /// Queues a free behind our stream's work and the marks, unless that stream is capturing.
    pub(super) fn free_in_order(&self, block: MemoryBlock, marks: &[Mark<B>]) -> Result<(), Error> {
        let stream = self.stream_from_here();
        if self.backend().capture(stream)?.is_some() {
            return Err(Error::Captured);
        }
        for mark in marks {
            mark.enqueue_wait(stream)?;
        }
        // SAFETY: the block is ours alone, and the stream is now behind all work that uses it.
        unsafe { self.backend().free_memory(block.address, block.size, stream) }
    }

    /// Frees the blocks in `pending_frees` whose marks have passed, oldest first, and gives when the
    /// first that is left was dropped. If another thread is freeing a block, this waits for that.
    pub(super) fn finish_frees(&self) -> Result<Option<u64>, Error> {
        // Marks are dropped after the lock, since one may be the last owner of its stream.
        let mut freed = Vec::new();
        let mut pending_frees = lock(&self.pending_frees);
        while let Some(Cached { block, dropped_at, marks }) = pending_frees.front() {
            if !have_finished(marks)? {
                return Ok(Some(*dropped_at));
            }
            // SAFETY: the block is ours alone, and all work that used it has finished.
            unsafe { self.backend().free_memory(block.address, block.size, &self.stream) }?;
            self.held.fetch_sub(block.size, Relaxed);
            freed.extend(pending_frees.pop_front());
        }
        Ok(None)
    }

    /// Whether it holds no block, and no other thread has one in hand.
    pub(super) fn is_empty(&self) -> bool {
        let pending_frees = lock(&self.pending_frees);
        pending_frees.is_empty() && self.bins().cached_bytes() == 0
    }
}
