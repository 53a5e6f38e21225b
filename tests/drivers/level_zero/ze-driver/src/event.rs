//! Events of both kinds, and what the host and the lists may do to them.

use std::sync::{Arc, OnceLock};

use crate::abi::{INVALID_SYNCHRONIZATION_OBJECT, NOT_READY, OBJECT_IN_USE, TickSpan};
use crate::context::State;
use crate::error::{Error, Outcome, require};
use crate::handle::Handle;
use crate::pool::Traits;

/// One appended signal of a counter-based event, filled in when it runs.
type Completion = Arc<OnceLock<TickSpan>>;

pub struct Event {
    pool: Handle,
    index: u32,
    traits: Traits,
    progress: Progress,
    unrun_signals: usize,
    unpassed_waits: usize,
}

enum Progress {
    Ordinary { signalled: bool, span: TickSpan },
    CounterBased { latest: Completion },
}

/// What a signal or a wait refers to. A counter-based event's meaning is fixed when this is made.
pub struct Reference {
    pub event: Handle,
    completion: Option<Completion>,
}

impl Event {
    fn reference(&self, event: Handle) -> Reference {
        let completion = match &self.progress {
            Progress::Ordinary { .. } => None,
            Progress::CounterBased { latest } => Some(latest.clone()),
        };
        Reference { event, completion }
    }

    fn span_if_complete(&self) -> Option<TickSpan> {
        match &self.progress {
            Progress::Ordinary { signalled, span } => signalled.then_some(*span),
            Progress::CounterBased { latest } => latest.get().copied(),
        }
    }

    pub fn is_complete(&self, reference: &Reference) -> bool {
        match &reference.completion {
            Some(completion) => completion.get().is_some(),
            None => self.span_if_complete().is_some(),
        }
    }

    pub fn check_usable_on_list(&self, handle: Handle, in_order: bool) -> Outcome {
        require!(
            in_order || !self.traits.counter_based,
            INVALID_SYNCHRONIZATION_OBJECT,
            "counter-based event {handle:?} needs an in-order list"
        );
        require!(
            self.traits.suits_immediate_lists,
            INVALID_SYNCHRONIZATION_OBJECT,
            "the pool of counter-based event {handle:?} is not for immediate lists"
        );
        Ok(())
    }

    /// The specification allows a second signal, but a pool that sends one has skipped a reset.
    pub fn check_ready_for_signal(&self, handle: Handle) -> Outcome {
        if let Progress::Ordinary { signalled, .. } = self.progress {
            require!(
                !signalled && self.unrun_signals == 0,
                INVALID_SYNCHRONIZATION_OBJECT,
                "event {handle:?} is already signalled or has a signal pending"
            );
        }
        Ok(())
    }

    fn check_host_visible(&self, handle: Handle) -> Outcome {
        require!(
            self.traits.host_visible,
            INVALID_SYNCHRONIZATION_OBJECT,
            "the pool of event {handle:?} is not host-visible"
        );
        Ok(())
    }

    fn check_unreferenced(&self, handle: Handle) -> Outcome {
        let (signals, waits) = (self.unrun_signals, self.unpassed_waits);
        require!(
            signals + waits == 0,
            OBJECT_IN_USE,
            "event {handle:?} has {signals} unrun signals and {waits} unpassed waits"
        );
        Ok(())
    }

    fn set_from_host(&mut self, handle: Handle, value: bool) -> Outcome {
        let Progress::Ordinary { signalled, .. } = &mut self.progress else {
            let message = format!("the host may not change counter-based event {handle:?}");
            return Err(Error::Breach(INVALID_SYNCHRONIZATION_OBJECT, message));
        };
        *signalled = value;
        Ok(())
    }

    pub fn begin_wait(&mut self, handle: Handle) -> Reference {
        self.unpassed_waits += 1;
        self.reference(handle)
    }

    pub fn pass_wait(&mut self) {
        self.unpassed_waits -= 1;
    }

    pub fn begin_signal(&mut self, handle: Handle) -> Reference {
        self.unrun_signals += 1;
        if let Progress::CounterBased { latest } = &mut self.progress {
            *latest = Completion::default();
        }
        self.reference(handle)
    }

    pub fn run_signal(&mut self, reference: &Reference, span: TickSpan) {
        self.unrun_signals -= 1;
        match &reference.completion {
            Some(completion) => _ = completion.set(span),
            None => self.progress = Progress::Ordinary { signalled: true, span },
        }
    }
}

impl State {
    pub fn create_event(&mut self, pool_handle: Handle, index: u32) -> Outcome<Handle> {
        self.check_not_lost()?;
        let pool = self.pools.get(pool_handle)?;
        pool.take_index(index)?;
        let span = TickSpan::default();
        let event = Event {
            pool: pool_handle,
            index,
            traits: pool.traits,
            progress: if pool.traits.counter_based {
                Progress::CounterBased { latest: Arc::new(span.into()) }
            } else {
                Progress::Ordinary { signalled: false, span }
            },
            unrun_signals: 0,
            unpassed_waits: 0,
        };
        let handle = self.new_handle();
        self.events.insert(handle, event);
        Ok(handle)
    }

    pub fn destroy_event(&mut self, handle: Handle) -> Outcome {
        // Counter-based events too: only those made without a pool may be destroyed in flight.
        if !self.lost {
            self.events.get(handle)?.check_unreferenced(handle)?;
        }
        let event = self.events.remove(handle)?;
        self.pools.get(event.pool)?.free_index(event.index);
        Ok(())
    }

    pub fn reset_event(&mut self, handle: Handle) -> Outcome {
        let event = self.working_event(handle)?;
        // An early reset takes effect, as on hardware, and so hangs a list that has yet to wait.
        event.set_from_host(handle, false)?;
        event.check_unreferenced(handle)
    }

    pub fn signal_from_host(&mut self, handle: Handle) -> Outcome {
        let event = self.working_event(handle)?;
        event.check_host_visible(handle)?;
        event.check_ready_for_signal(handle)?;
        event.set_from_host(handle, true)
    }

    pub fn reference_from_host(&mut self, handle: Handle) -> Outcome<Reference> {
        let event = self.working_event(handle)?;
        event.check_host_visible(handle)?;
        Ok(event.reference(handle))
    }

    pub fn timestamps(&mut self, handle: Handle) -> Outcome<TickSpan> {
        let event = self.working_event(handle)?;
        event.check_host_visible(handle)?;
        require!(
            event.traits.timed,
            INVALID_SYNCHRONIZATION_OBJECT,
            "the pool of event {handle:?} keeps no timestamps"
        );
        event.span_if_complete().ok_or(Error::Status(NOT_READY))
    }

    /// Looks at the handle first, so that a lost device does not hide a use after destroy.
    fn working_event(&mut self, handle: Handle) -> Outcome<&mut Event> {
        let not_lost = self.check_not_lost();
        let event = self.events.get(handle)?;
        not_lost.map(|()| event)
    }
}
