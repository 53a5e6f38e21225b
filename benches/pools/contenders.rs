//! Our pool and its peers behind one trait. Peers pool a bare integer and use borrowed guards, which
//! is their fastest mode.

use std::sync::Mutex;

use crossbeam_queue::ArrayQueue;
use gpu_event_pool::{Backend, EventPool};
use lockfree_object_pool::LinearObjectPool;

/// More than any pattern holds at once.
pub const CAPACITY: usize = 16_384;

pub trait Contender: Sync {
    /// Takes an item, which goes back when the result is dropped.
    fn take(&self) -> impl Send;
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<B: Backend> Contender for EventPool<B> {
    #[inline]
    fn take(&self) -> impl Send {
        self.acquire().unwrap()
    }
}

impl Contender for Mutex<Vec<usize>> {
    #[inline]
    fn take(&self) -> impl Send {
        let item = self.lock().unwrap().pop().unwrap_or_default();
        OnDrop(move || self.lock().unwrap().push(item))
    }
}

impl Contender for ArrayQueue<usize> {
    #[inline]
    fn take(&self) -> impl Send {
        let item = self.pop().unwrap_or_default();
        OnDrop(move || _ = self.push(item))
    }
}

pub struct Zero;

impl opool::PoolAllocator<usize> for Zero {
    fn allocate(&self) -> usize {
        0
    }
}

impl Contender for opool::Pool<Zero, usize> {
    #[inline]
    fn take(&self) -> impl Send {
        self.get()
    }
}

impl Contender for LinearObjectPool<usize> {
    #[inline]
    fn take(&self) -> impl Send {
        self.pull()
    }
}

#[derive(Default)]
pub struct Slabbed(#[expect(dead_code)] usize);

impl sharded_slab::Clear for Slabbed {
    fn clear(&mut self) {}
}

impl Contender for sharded_slab::Pool<Slabbed> {
    #[inline]
    fn take(&self) -> impl Send {
        let key = self.create_with(|_| {}).unwrap();
        OnDrop(move || _ = self.clear(key))
    }
}

/// No pool at all.
#[cfg(feature = "cuda")]
impl Contender for std::sync::Arc<cudarc::driver::CudaContext> {
    fn take(&self) -> impl Send {
        self.new_event(None).unwrap()
    }
}
