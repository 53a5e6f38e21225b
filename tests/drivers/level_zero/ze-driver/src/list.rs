//! The host's side of an immediate command list.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar};
use std::thread::{self, JoinHandle};

use crate::abi::{
    GROUP_FLAG_COMPUTE, GROUP_FLAG_COPY, INVALID_ARGUMENT, INVALID_COMMAND_LIST_TYPE,
    INVALID_SYNCHRONIZATION_OBJECT, Kernel, OBJECT_IN_USE, OUT_OF_HOST_MEMORY, QUEUE_FLAG_IN_ORDER,
    QUEUE_MODE_SYNCHRONOUS, QueueDesc,
};
use crate::calls::Function;
use crate::context::{Context, Locked, State};
use crate::error::{Error, Outcome, require};
use crate::event::Reference;
use crate::handle::Handle;
use crate::worker;

/// Flags by ordinal. Group 0 cannot compute, which catches callers that assume it can.
pub const QUEUE_GROUPS: [u32; 2] = [GROUP_FLAG_COPY, GROUP_FLAG_COMPUTE | GROUP_FLAG_COPY];
pub const QUEUES_PER_GROUP: u32 = 1;

pub struct List {
    pub unstarted: VecDeque<Command>,
    pub finished: u64,
    /// Wakes this list's worker alone when it is idle.
    pub doorbell: Arc<Condvar>,
    appended: u64,
    is_appending: bool,
    in_order: bool,
    synchronous: bool,
    computes: bool,
    worker: JoinHandle<()>,
}

pub struct Command {
    pub waits: Vec<Reference>,
    pub kernel: Option<Kernel>,
    pub signal: Option<Reference>,
}

/// A command as the caller gave it, not yet checked.
#[derive(Default)]
pub struct Request<'a> {
    pub waits: &'a [Handle],
    pub kernel: Option<Kernel>,
    pub signal: Option<Handle>,
}

impl Context {
    pub fn create_list(&'static self, state: &mut State, desc: QueueDesc) -> Outcome<Handle> {
        let QueueDesc { ordinal, index, .. } = desc;
        require!(
            (ordinal as usize) < QUEUE_GROUPS.len() && index < QUEUES_PER_GROUP,
            INVALID_ARGUMENT,
            "there is no queue {index} in group {ordinal}"
        );
        state.check_not_lost()?;
        let handle = state.new_handle();
        let worker = thread::Builder::new()
            .name("ze-test-list".into())
            .spawn(move || _ = worker::run(self, handle))
            .map_err(|_| Error::Status(OUT_OF_HOST_MEMORY))?;
        let list = List {
            unstarted: VecDeque::new(),
            finished: 0,
            doorbell: Arc::default(),
            appended: 0,
            is_appending: false,
            in_order: desc.flags & QUEUE_FLAG_IN_ORDER != 0,
            synchronous: desc.mode == QUEUE_MODE_SYNCHRONOUS,
            computes: QUEUE_GROUPS[ordinal as usize] & GROUP_FLAG_COMPUTE != 0,
            worker,
        };
        state.lists.insert(handle, list);
        Ok(handle)
    }

    pub fn destroy_list(&self, mut state: Locked, handle: Handle) -> Outcome {
        let list = state.lists.get(handle)?;
        let unfinished = list.appended - list.finished;
        require!(
            unfinished == 0 || state.lost,
            OBJECT_IN_USE,
            "list {handle:?} has {unfinished} unfinished commands"
        );
        let list = state.lists.remove(handle)?;
        drop(state);
        list.doorbell.notify_one();
        // A lost list's worker may be inside a kernel that the test never lets return.
        if unfinished == 0 {
            list.worker.join().unwrap();
        }
        Ok(())
    }

    pub fn synchronize_list(&self, mut state: Locked, handle: Handle, timeout_ns: u64) -> Outcome {
        let appended = state.lists.get(handle)?.appended;
        self.wait_until(
            state,
            timeout_ns,
            |state| Ok(state.lists.get(handle)?.finished >= appended),
        )
    }

    pub fn append(
        &'static self,
        state: Locked,
        function: Function,
        handle: Handle,
        request: Request<'_>,
    ) -> Outcome {
        let mut state = self.exclude_racers(state, function, |state| {
            Ok(&mut state.lists.get(handle)?.is_appending)
        })?;
        state.check_request(handle, &request)?;
        let command = state.take_references(&request)?;
        let list = state.lists.get(handle)?;
        list.unstarted.push_back(command);
        list.appended += 1;
        list.doorbell.notify_one();
        if list.synchronous {
            return self.synchronize_list(state, handle, u64::MAX);
        }
        Ok(())
    }
}

impl State {
    /// Checks everything before anything changes, so that a refused append has no effect.
    fn check_request(&mut self, handle: Handle, request: &Request<'_>) -> Outcome {
        let list = self.lists.get(handle)?;
        require!(
            list.computes || request.kernel.is_none(),
            INVALID_COMMAND_LIST_TYPE,
            "list {handle:?} is in a copy-only group"
        );
        let in_order = list.in_order;
        for &event in request.waits.iter().chain(&request.signal) {
            require!(
                self.owns(event),
                INVALID_SYNCHRONIZATION_OBJECT,
                "event {event:?} is not in the context of list {handle:?}"
            );
            self.events.get(event)?.check_usable_on_list(event, in_order)?;
        }
        self.check_not_lost()?;
        match request.signal {
            Some(event) => self.events.get(event)?.check_ready_for_signal(event),
            None => Ok(()),
        }
    }

    fn take_references(&mut self, request: &Request<'_>) -> Outcome<Command> {
        // Waits first: a command may wait on the old meaning of the event that it signals.
        let mut waits = Vec::new();
        for &event in request.waits {
            waits.push(self.events.get(event)?.begin_wait(event));
        }
        let signal = match request.signal {
            Some(event) => Some(self.events.get(event)?.begin_signal(event)),
            None => None,
        };
        Ok(Command { waits, kernel: request.kernel, signal })
    }
}
