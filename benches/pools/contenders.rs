//! Our pool and its peers behind one trait. Peers pool a bare integer and use borrowed guards, which
//! is their fastest mode.

use std::cell::RefCell;
use std::sync::Mutex;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use gpu_event_pool::{Backend, EventPool};
use lockfree_object_pool::LinearObjectPool;
use thread_local::ThreadLocal;

/// More than any pattern holds at once.
pub const CAPACITY: usize = 16_384;

pub trait Contender: Sync {
    /// Takes an item, which goes back when the result is dropped.
    fn take(&self) -> impl Send;
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline]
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

/// The floor: a stack for each thread, and nothing else. Items that change threads never come back.
pub struct BareStack;

impl Contender for BareStack {
    #[inline]
    fn take(&self) -> impl Send {
        thread_local!(static STACK: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
        let item = STACK.with_borrow_mut(Vec::pop).unwrap_or_default();
        OnDrop(move || STACK.with_borrow_mut(|stack| stack.push(item)))
    }
}

/// A stack for each thread on the `thread_local` crate. Batches overflow to a shared list, so that
/// items which change threads come back.
#[derive(Default)]
pub struct ThreadLocalPool {
    stacks: ThreadLocal<CachePadded<RefCell<Vec<usize>>>>,
    batches: Mutex<Vec<Vec<usize>>>,
}

impl ThreadLocalPool {
    const BATCH: usize = 64;

    #[cold]
    fn refill(&self, stack: &mut Vec<usize>) -> usize {
        let batch = self.batches.lock().unwrap().pop();
        stack.extend(batch.unwrap_or_default());
        stack.pop().unwrap_or_default()
    }

    #[cold]
    fn overflow(&self, stack: &mut Vec<usize>) {
        let batch = stack.split_off(Self::BATCH);
        self.batches.lock().unwrap().push(batch);
    }
}

impl Contender for ThreadLocalPool {
    #[inline]
    fn take(&self) -> impl Send {
        let mut stack = self.stacks.get_or_default().borrow_mut();
        let item = stack.pop().unwrap_or_else(|| self.refill(&mut stack));
        OnDrop(move || {
            let mut stack = self.stacks.get_or_default().borrow_mut();
            stack.push(item);
            if stack.len() == 2 * Self::BATCH {
                self.overflow(&mut stack);
            }
        })
    }
}

/// No pool at all, where there is no GPU.
pub struct Heap;

impl Contender for Heap {
    fn take(&self) -> impl Send {
        Box::new(0usize)
    }
}

/// No pool at all.
#[cfg(feature = "cuda")]
impl Contender for std::sync::Arc<cudarc::driver::CudaContext> {
    fn take(&self) -> impl Send {
        self.new_event(None).unwrap()
    }
}
