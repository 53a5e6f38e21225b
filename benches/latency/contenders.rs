//! Our pool and its rivals behind one trait. The rivals hold a bare integer behind a borrowed guard,
//! which is their fastest mode.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::{Arc, Mutex};

use crossbeam_queue::ArrayQueue;
use gpu_event_pool::host::{Host, HostStream};
use gpu_event_pool::{Backend, Error, EventPool};

pub trait Contender: Sync {
    /// Takes an item, which goes back when it is dropped. Gives `None` if all are in use.
    fn take(&self) -> Option<impl Send>;
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline]
    fn drop(&mut self) {
        self.0();
    }
}

impl<B: Backend> Contender for EventPool<B> {
    #[inline]
    fn take(&self) -> Option<impl Send> {
        match self.acquire() {
            Ok(event) => Some(event),
            Err(Error::Exhausted { .. }) => None,
            Err(error) => panic!("{error}"),
        }
    }
}

impl Contender for Mutex<Vec<usize>> {
    #[inline]
    fn take(&self) -> Option<impl Send> {
        let item = self.lock().unwrap().pop()?;
        Some(OnDrop(move || self.lock().unwrap().push(item)))
    }
}

impl Contender for ArrayQueue<usize> {
    #[inline]
    fn take(&self) -> Option<impl Send> {
        self.pop().map(|item| OnDrop(move || _ = self.push(item)))
    }
}

/// The floor: a stack for each thread, and nothing else. Items that change threads never come back.
pub struct BareStack;

impl Contender for BareStack {
    #[inline]
    fn take(&self) -> Option<impl Send> {
        thread_local!(static STACK: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
        let item = STACK.with_borrow_mut(Vec::pop).unwrap_or_default();
        Some(OnDrop(move || STACK.with_borrow_mut(|stack| stack.push(item))))
    }
}

/// No pool at all.
pub struct Fresh<'a, D>(pub &'a D);

impl<D: Driver> Contender for Fresh<'_, D> {
    fn take(&self) -> Option<impl Send> {
        Some(self.0.create_event())
    }
}

type Stream<D> = Arc<<<D as Driver>::Backend as Backend>::Stream>;

/// A device, and what a program with no pool would ask of it.
pub trait Driver: Sync {
    type Backend: Backend;
    const NAME: &str;

    fn backend(&self) -> Self::Backend;
    fn stream(&self) -> Stream<Self>;
    fn create_event(&self) -> impl Send;
    fn allocate_and_free(stream: &Stream<Self>, bytes: usize);
}

impl Driver for Host {
    type Backend = Self;
    const NAME: &str = "host";

    fn backend(&self) -> Self {
        self.clone()
    }

    fn stream(&self) -> Arc<HostStream> {
        Host::stream(self).unwrap()
    }

    fn create_event(&self) -> impl Send {
        Box::new(0usize)
    }

    fn allocate_and_free(_: &Arc<HostStream>, bytes: usize) {
        black_box(Vec::<u8>::with_capacity(bytes));
    }
}

#[cfg(feature = "cuda")]
impl Driver for Arc<cudarc::driver::CudaContext> {
    type Backend = gpu_event_pool::cuda::Cuda;
    const NAME: &str = "cuda";

    fn backend(&self) -> Self::Backend {
        Self::Backend::new(self.clone())
    }

    fn stream(&self) -> Stream<Self> {
        self.new_stream().unwrap()
    }

    fn create_event(&self) -> impl Send {
        self.new_event(None).unwrap()
    }

    fn allocate_and_free(stream: &Stream<Self>, bytes: usize) {
        // SAFETY: nothing reads the memory.
        black_box(unsafe { stream.alloc::<u8>(bytes) }.unwrap());
    }
}
