//! A back end written from the public trait alone, to show that the trait is enough.
//!
//! Its events are reused at once, like CUDA's, so that rule is tested on machines with no GPU.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use gpu_event_pool::backend::{BlockSpec, StreamInfo};
use gpu_event_pool::{Backend, Error, StreamId};

use crate::support::deadline::eventually;
use crate::support::{Gate, Rig};

/// Set once, to the time at which a stream reached it.
type Signal = Arc<OnceLock<Instant>>;

#[derive(Clone, Default)]
pub struct Outside {
    /// Blocks, events and memory not yet destroyed. Its address names the context.
    live_objects: Arc<AtomicUsize>,
}

/// Each record swaps in a new signal, so earlier waits keep the old meaning.
pub struct Event(Box<Mutex<Signal>>);

impl Event {
    fn latest(&self) -> Signal {
        Arc::clone(&self.0.lock().unwrap())
    }
}

pub struct Queue {
    id: StreamId,
    context: Outside,
    jobs: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    unfinished: Arc<AtomicUsize>,
}

impl Queue {
    fn new(context: Outside) -> Arc<Self> {
        let (jobs, queued) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(move || queued.into_iter().for_each(|job| job()));
        Arc::new(Self { id: StreamId::unique(), context, jobs, unfinished: Arc::default() })
    }

    fn push(&self, job: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let unfinished = Arc::clone(&self.unfinished);
        unfinished.fetch_add(1, SeqCst);
        let counted = move || {
            job();
            unfinished.fetch_sub(1, SeqCst);
        };
        self.jobs.send(Box::new(counted)).map_err(|_| Error::driver("push", 1, "QUEUE_GONE"))
    }

    fn wait_for(&self, signal: Signal) -> Result<(), Error> {
        self.push(move || _ = signal.wait())
    }

    fn is_idle(&self) -> bool {
        self.unfinished.load(SeqCst) == 0
    }
}

// SAFETY: one thread runs each queue in order, and publishes through a `OnceLock` or an atomic. A
// failed push queues nothing. Jobs own their signals, so they never refer to an event.
unsafe impl Backend for Outside {
    type Stream = Queue;
    /// The number of events made from it.
    type Block = usize;
    type Event = Event;
    type Ticket = ();
    type Raw = usize;

    fn shares_context(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.live_objects, &other.live_objects)
    }

    fn raw(&self, event: &Event) -> usize {
        std::ptr::from_ref(&*event.0).addr()
    }

    fn stream_info(&self, queue: &Queue) -> Result<StreamInfo, Error> {
        let mut info = StreamInfo::new(queue.id);
        info.is_foreign = !self.shares_context(&queue.context);
        Ok(info)
    }

    fn is_idle(&self, queue: &Queue) -> Result<bool, Error> {
        Ok(queue.is_idle())
    }

    fn create_block(&self, _: &BlockSpec) -> Result<usize, Error> {
        self.live_objects.fetch_add(1, SeqCst);
        Ok(0)
    }

    unsafe fn create_event(
        &self,
        made: &mut usize,
        spec: &BlockSpec,
        index: usize,
    ) -> Result<Event, Error> {
        *made += 1;
        assert!(index < spec.len && *made <= spec.len, "the block is overfull");
        self.live_objects.fetch_add(1, SeqCst);
        Ok(Event(Box::default()))
    }

    unsafe fn destroy_event(&self, _: Event) -> Result<(), Error> {
        self.live_objects.fetch_sub(1, SeqCst);
        Ok(())
    }

    unsafe fn destroy_block(&self, _: usize) -> Result<(), Error> {
        self.live_objects.fetch_sub(1, SeqCst);
        Ok(())
    }

    unsafe fn record(&self, event: &Event, queue: &Queue) -> Result<(), Error> {
        let signal = Signal::default();
        *event.0.lock().unwrap() = Arc::clone(&signal);
        queue.push(move || _ = signal.set(Instant::now()))
    }

    unsafe fn enqueue_wait(&self, event: &Event, queue: &Queue) -> Result<(), Error> {
        queue.wait_for(event.latest())
    }

    unsafe fn query(&self, event: &Event) -> Result<bool, Error> {
        Ok(event.latest().get().is_some())
    }

    unsafe fn elapsed(&self, start: &Event, end: &Event) -> Result<Option<Duration>, Error> {
        let time = |event: &Event| *event.latest().get().expect("both events are complete");
        Ok(time(end).checked_duration_since(time(start)))
    }

    /// Nothing reads this memory, so it is only addresses. Frees are not ordered, as on Level Zero.
    unsafe fn allocate_memory(&self, bytes: usize, _: &Queue) -> Result<Option<u64>, Error> {
        static NEXT_ADDRESS: AtomicUsize = AtomicUsize::new(256);
        Ok((bytes <= 1 << 30).then(|| {
            self.live_objects.fetch_add(1, SeqCst);
            NEXT_ADDRESS.fetch_add(bytes, SeqCst) as u64
        }))
    }

    unsafe fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.allocate_memory(bytes, &Queue::new(self.clone())) }
    }

    unsafe fn free_pinned(&self, _: u64, _: usize) -> Result<(), Error> {
        self.live_objects.fetch_sub(1, SeqCst);
        Ok(())
    }

    unsafe fn free_memory(&self, _: u64, _: usize, _: &Queue) -> Result<(), Error> {
        self.live_objects.fetch_sub(1, SeqCst);
        Ok(())
    }
}

pub struct OutsideRig(Outside);

impl Rig for OutsideRig {
    type Backend = Outside;
    const WAITS_ACROSS_CONTEXTS: bool = true;

    fn new() -> Self {
        Self(Outside::default())
    }

    fn backend(&self) -> Outside {
        self.0.clone()
    }

    fn stream(&self) -> Arc<Queue> {
        Queue::new(self.backend())
    }

    fn foreign_stream(&self) -> Arc<Queue> {
        Queue::new(Outside::default())
    }

    fn shut(&self, queue: &Queue) -> Gate {
        let opened = Signal::default();
        queue.wait_for(Arc::clone(&opened)).unwrap();
        Gate::new(move || _ = opened.set(Instant::now()))
    }

    fn synchronize(&self, queue: &Queue) {
        eventually(|| queue.is_idle());
    }
}

impl Drop for OutsideRig {
    fn drop(&mut self) {
        if !thread::panicking() {
            eventually(|| self.0.live_objects.load(SeqCst) == 0);
        }
    }
}
