//! One stream's handle on a memory pool, and what a pool's handles share.

use std::fmt;
use std::sync::{Arc, Weak};

use super::arena::Arena;
use super::errand::Purpose;
use super::own_stream::OwnStream;
use super::returns::GraphArena;
use super::store::Store;
use super::thread_exit;
use crate::backend::{Backend, MemoryKind, StreamId};
use crate::deferred::{Disposable, WeakMap};
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Mutex, lock};

/// Allocates memory for the work of one stream. From
/// [`MemoryPool::allocator`](crate::MemoryPool::allocator).
///
/// All of a pool's allocators for one stream share an arena. It is freed, and the stream let go, when
/// the last of them and the last of their allocations have been dropped. So keep one for as long as
/// you use the stream.
#[derive(Clone)]
pub struct Allocator<B: Backend> {
    pub(super) open: Arc<OpenArena<B>>,
}

/// An arena as its allocators and allocations share it. The drop closes it.
pub(super) struct OpenArena<B: Backend> {
    pub(super) arena: Arc<Arena<B>>,
    pub(super) own: Arc<OwnStream<B>>,
    /// The arena of the stream's latest capture.
    captured: Mutex<Weak<Arena<B>>>,
    pub(super) pool: Arc<OpenPool<B>>,
    /// A handle that no mark shares, which shows that the stream may still be given work.
    stream: Disposable<Arc<B::Stream>>,
}

/// A pool as its handles and allocators share it. The drop closes all that is left.
pub(super) struct OpenPool<B: Backend> {
    pub(super) device: Arc<Store<B>>,
    pub(super) pinned: Arc<Store<B>>,
    pub(super) pinned_arena: Arc<Arena<B>>,
    by_stream: WeakMap<OpenArena<B>>,
    most_cached: u64,
    pub(super) events: Disposable<EventPool<B>>,
}

impl<B: Backend> OpenPool<B> {
    pub(super) fn new(
        events: EventPool<B>,
        [budget, pinned_budget, most_cached]: [u64; 3],
    ) -> Self {
        let backend = events.backend();
        let pinned = Arc::new(Store::new(backend, MemoryKind::Pinned, pinned_budget, u64::MAX));
        Self {
            device: Arc::new(Store::new(backend, MemoryKind::Device, budget, most_cached)),
            pinned_arena: pinned.add_arena(None, None, u64::MAX),
            pinned,
            by_stream: WeakMap::default(),
            most_cached,
            events: Disposable::handle(events),
        }
    }

    /// The stream's allocator, which is new unless the stream still has one.
    pub(super) fn open(self: &Arc<Self>, stream: Arc<B::Stream>) -> Result<Allocator<B>, Error> {
        self.device.origin.check("memory pool")?;
        let own = Arc::new(OwnStream::new(&self.events, &stream)?);
        let backend = self.events.backend();
        let is_lent = backend.borrows_context() || backend.borrows_stream(&stream);
        let hold = if is_lent { Disposable::handle } else { Disposable::new };
        let open = self.by_stream.get_or_add((own.id().bits(), 0), || {
            Arc::new(OpenArena {
                arena: self.device.add_arena(Some(Arc::clone(&own)), None, self.most_cached),
                own: Arc::clone(&own),
                captured: Mutex::new(Weak::new()),
                pool: Arc::clone(self),
                stream: hold(Arc::clone(&stream)),
            })
        });
        if Arc::ptr_eq(&open.own, &own) && own.is_per_thread() {
            thread_exit::wait_for(&own);
        }
        Ok(Allocator { open })
    }
}

impl<B: Backend> OpenArena<B> {
    /// The arena for that capture of our stream, which its graph holds.
    #[cold]
    pub(super) fn arena_for(&self, capture: u64) -> Result<Arc<Arena<B>>, Error> {
        let latest = lock(&self.captured).upgrade();
        if let Some(arena) = latest.filter(|it| it.capture == Some(capture) && it.state().is_graphs)
        {
            return Ok(arena);
        }
        let store = &self.pool.device;
        // `keep_in_capture` leaks its argument if it fails. So give it an empty place, and fill that afterwards.
        let place = Arc::new(Mutex::new(None));
        store.backend.keep_in_capture(&self.stream, Box::new(Arc::clone(&place)))?;
        let hold = GraphArena::new(store, Arc::clone(&self.own), capture);
        let arena = Arc::clone(&hold.arena);
        *lock(&place) = Some(hold);
        *lock(&self.captured) = Arc::downgrade(&arena);
        Ok(arena)
    }
}

impl<B: Backend> Allocator<B> {
    /// The stream that this allocates for.
    #[inline]
    pub fn stream(&self) -> &Arc<B::Stream> {
        &self.open.stream
    }

    /// Like [`MemoryPool::trim`](crate::MemoryPool::trim), for this stream's device memory alone. It
    /// may record on the stream, so it leaves no idle page behind.
    pub fn trim(&self) -> usize {
        let OpenArena { arena, pool, .. } = &*self.open;
        if pool.device.origin.is_inherited() {
            return 0;
        }
        arena.settle();
        pool.device.trim(std::slice::from_ref(arena)) as usize
    }

    /// The same pool's allocator for that stream, if it has one.
    #[allow(dead_code, reason = "only some back ends have typed slices")]
    pub(crate) fn sibling(&self, stream: StreamId) -> Option<Self> {
        let open = self.open.pool.by_stream.with_first_name(stream.bits()).first()?.upgrade()?;
        Some(Self { open })
    }

    #[inline]
    pub(crate) fn events(&self) -> &EventPool<B> {
        &self.open.pool.events
    }

    #[inline]
    pub(crate) fn own_stream(&self) -> &OwnStream<B> {
        &self.open.own
    }
}

impl<B: Backend> Drop for OpenArena<B> {
    fn drop(&mut self) {
        let Self { arena, own, pool, .. } = &*self;
        if pool.device.origin.is_inherited() {
            return std::mem::forget((Arc::clone(arena), Arc::clone(pool)));
        }
        arena.settle();
        own.follower.lose_allocator();
        pool.device.close(arena);
        // Pinned blocks may be waiting for the stream, and would keep it until the next one is dropped.
        if !pool.pinned_arena.state().pending.waiting().is_empty() {
            // Only an errand can record on a per-thread stream's stand-in, if we could not.
            let needs_record = own.is_per_thread() && own.owes_record.load(Relaxed);
            let purpose = if needs_record { Purpose::FinishDrop } else { Purpose::Poll };
            pool.pinned.start_errand(&pool.pinned_arena, purpose);
        }
    }
}

impl<B: Backend> Drop for OpenPool<B> {
    fn drop(&mut self) {
        for store in [&self.device, &self.pinned] {
            if store.origin.is_inherited() {
                // The parent's threads may have held any lock, and its pages are not ours to free.
                std::mem::forget(Arc::clone(store));
            } else {
                store.arenas().iter().for_each(|arena| store.close(arena));
            }
        }
    }
}

impl<B: Backend> fmt::Debug for Allocator<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Allocator"))
            .field("stream", &self.open.own.id())
            .finish_non_exhaustive()
    }
}
