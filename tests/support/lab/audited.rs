//! A back end that wraps the host's, follows either reuse rule, and notes each breach of that rule.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpu_event_pool::backend::{BlockSpec, ReuseRule, StreamInfo, WaitSpec};
use gpu_event_pool::host::{Host, HostStream};
use gpu_event_pool::{Backend, Error};

use super::ledger::{Count, Ledger, Uses};
use super::{Lab, Step, Steps};

type HostEvent = <Host as Backend>::Event;
type Ticket = <Host as Backend>::Ticket;

/// What `raw` points to: memory that only the event's owner may use, freed with the event.
#[derive(Default)]
pub struct Scratch {
    pub is_owned: AtomicBool,
    pub leases: AtomicU64,
    /// A copy of `leases` that only the pool's own ordering carries to the next owner.
    pub plain_leases: UnsafeCell<u64>,
}

// SAFETY: the cell can only be reached through a raw pointer, whose user argues for exclusion.
unsafe impl Sync for Scratch {}

pub struct AuditedEvent {
    /// Under `Immediate`, each record replaces it, so earlier waits keep the old meaning.
    inner: Mutex<Arc<HostEvent>>,
    spec: BlockSpec,
    needs_reset: AtomicBool,
    uses: Uses,
    events_in_block: Arc<Count>,
    scratch: Arc<Scratch>,
}

impl AuditedEvent {
    fn inner(&self) -> Arc<HostEvent> {
        Arc::clone(&self.inner.lock().unwrap())
    }
}

#[derive(Clone)]
pub struct Audited {
    host: Host,
    rule: ReuseRule,
    steps: Arc<Steps>,
    ledger: Arc<Ledger>,
}

impl Audited {
    pub(super) fn new(lab: &Lab) -> Self {
        let (steps, ledger) = (Arc::clone(&lab.steps), Arc::clone(&lab.ledger));
        Self { host: lab.host.clone(), rule: lab.rule, steps, ledger }
    }

    fn resets(&self) -> bool {
        self.rule == ReuseRule::ExplicitReset
    }

    fn host_event(&self, spec: &BlockSpec) -> Result<Arc<HostEvent>, Error> {
        // SAFETY: the host's blocks are `()`, so this is the first event of a block of its own.
        unsafe { self.host.create_event(&mut (), spec, 0) }.map(Arc::new)
    }
}

// SAFETY: every answer is the host's, and hooks run before anything is queued. Under `Immediate` a
// host event is recorded once and never reset or destroyed; the streams that use it keep it alive.
unsafe impl Backend for Audited {
    type Stream = HostStream;
    type Block = Arc<Count>;
    type Event = AuditedEvent;
    type Ticket = Ticket;
    type Raw = *const Scratch;

    fn reuse_rule(&self) -> ReuseRule {
        self.rule
    }

    fn shares_context(&self, other: &Self) -> bool {
        self.host.shares_context(&other.host)
    }

    fn is_fault(&self, error: &Error) -> bool {
        self.host.is_fault(error)
    }

    fn raw(&self, event: &AuditedEvent) -> *const Scratch {
        Arc::as_ptr(&event.scratch)
    }

    fn stream_info(&self, stream: &HostStream) -> Result<StreamInfo, Error> {
        self.steps.enter(Step::StreamInfo)?;
        let mut info = self.host.stream_info(stream)?;
        let is_capturing = self.steps.is_capturing.load(Relaxed);
        info.capture = is_capturing.then(|| self.steps.captures.get() as u64);
        Ok(info)
    }

    fn keep_in_capture(&self, _: &HostStream, value: Box<dyn Send>) -> Result<(), Error> {
        self.ledger.forbid(!self.steps.is_capturing.load(Relaxed), "no graph could keep a value");
        self.steps.graph.lock().unwrap().push(value);
        Ok(())
    }

    unsafe fn allocate_memory(
        &self,
        bytes: usize,
        stream: &HostStream,
    ) -> Result<Option<u64>, Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.host.allocate_memory(bytes, stream) }
    }

    unsafe fn free_memory(
        &self,
        address: u64,
        bytes: usize,
        stream: &HostStream,
    ) -> Result<(), Error> {
        // SAFETY: passed on from the caller.
        unsafe { self.host.free_memory(address, bytes, stream) }
    }

    fn is_idle(&self, stream: &HostStream) -> Result<bool, Error> {
        self.steps.enter(Step::IsIdle)?;
        self.host.is_idle(stream)
    }

    fn create_block(&self, _: &BlockSpec) -> Result<Arc<Count>, Error> {
        self.steps.enter(Step::CreateBlock)?;
        self.ledger.blocks.raise();
        Ok(Arc::default())
    }

    unsafe fn create_event(
        &self,
        block: &mut Arc<Count>,
        spec: &BlockSpec,
        index: usize,
    ) -> Result<AuditedEvent, Error> {
        self.steps.enter(Step::CreateEvent)?;
        self.ledger.forbid(index >= spec.len, "an index was out of range");
        let inner = Mutex::new(self.host_event(spec)?);
        self.ledger.events.raise();
        block.raise();
        let (needs_reset, uses, scratch) = Default::default();
        let events_in_block = Arc::clone(block);
        Ok(AuditedEvent { inner, spec: *spec, needs_reset, uses, events_in_block, scratch })
    }

    unsafe fn may_destroy(&self, _: &AuditedEvent) -> Result<bool, Error> {
        self.steps.enter(Step::MayDestroy).map(|()| true)
    }

    unsafe fn destroy_event(&self, event: AuditedEvent) -> Result<(), Error> {
        let is_in_flight = self.resets() && event.uses.are_pending();
        self.ledger.forbid(is_in_flight, "an event was destroyed in flight");
        self.ledger.forbid(event.scratch.is_owned.load(Relaxed), "a leased event was destroyed");
        event.events_in_block.lower();
        self.ledger.events.lower();
        self.steps.enter(Step::DestroyEvent)?;
        match Arc::into_inner(event.inner.into_inner().unwrap()) {
            // SAFETY: passed on from the caller.
            Some(inner) if self.resets() => unsafe { self.host.destroy_event(inner) },
            _ => Ok(()),
        }
    }

    unsafe fn destroy_block(&self, block: Arc<Count>) -> Result<(), Error> {
        self.ledger.forbid(block.get() > 0, "a block was destroyed before its events");
        self.ledger.blocks.lower();
        self.steps.enter(Step::DestroyBlock)
    }

    unsafe fn reset(&self, event: &AuditedEvent) -> Result<(), Error> {
        self.ledger.forbid(!self.resets(), "an event was reset under the immediate rule");
        self.ledger.forbid(event.uses.are_pending(), "an event was reset in flight");
        self.steps.enter(Step::Reset)?;
        // SAFETY: passed on from the caller.
        unsafe { self.host.reset(&event.inner()) }?;
        event.needs_reset.store(false, Relaxed);
        Ok(())
    }

    unsafe fn record(&self, event: &AuditedEvent, stream: &HostStream) -> Result<(), Error> {
        self.ledger.forbid(event.needs_reset.load(Relaxed), "an event was reused without a reset");
        self.steps.enter(Step::Record)?;
        if !self.resets() {
            *event.inner.lock().unwrap() = self.host_event(&event.spec)?;
        }
        // SAFETY: the host event is new, or the caller has reset it.
        event.uses.add(stream, || unsafe { self.host.record(&event.inner(), stream) })?;
        event.needs_reset.store(self.resets(), Relaxed);
        Ok(())
    }

    unsafe fn enqueue_wait(
        &self,
        event: &AuditedEvent,
        stream: &HostStream,
    ) -> Result<Ticket, Error> {
        self.steps.enter(Step::EnqueueWait)?;
        // SAFETY: passed on from the caller.
        event.uses.add(stream, || unsafe { self.host.enqueue_wait(&event.inner(), stream) })
    }

    unsafe fn has_passed(&self, ticket: &Ticket) -> Result<bool, Error> {
        self.steps.enter(Step::HasPassed)?;
        // SAFETY: passed on from the caller.
        unsafe { self.host.has_passed(ticket) }
    }

    unsafe fn query(&self, event: &AuditedEvent) -> Result<bool, Error> {
        self.steps.enter(Step::Query)?;
        // SAFETY: passed on from the caller.
        unsafe { self.host.query(&event.inner()) }
    }

    unsafe fn wait(&self, event: &AuditedEvent, spec: &WaitSpec) -> Result<bool, Error> {
        self.steps.enter(Step::Wait)?;
        // SAFETY: passed on from the caller.
        unsafe { self.host.wait(&event.inner(), spec) }
    }

    unsafe fn elapsed(
        &self,
        start: &AuditedEvent,
        end: &AuditedEvent,
    ) -> Result<Option<Duration>, Error> {
        self.steps.enter(Step::Elapsed)?;
        // SAFETY: passed on from the caller.
        unsafe { self.host.elapsed(&start.inner(), &end.inner()) }
    }
}
