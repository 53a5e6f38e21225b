//! An in-order queue and the thread that runs it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::event::{EventState, HostEvent};
use super::{Call, Host, fault};
use crate::deferred::{ServiceThread, ThreadRole, catch_panic};
use crate::sync::Origin;
use crate::sync::lock;
use crate::{Error, StreamId};

enum Operation {
    Work(Box<dyn FnOnce() + Send>),
    Signal(HostEvent),
    Wait(HostEvent),
}

#[derive(Default)]
struct Queue {
    operations: VecDeque<Operation>,
    submitted: u64,
    /// Operations run or skipped.
    finished: u64,
    faulted: bool,
    closed: bool,
    /// Spares a submission the system call while the worker is busy.
    worker_sleeps: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    wake_worker: Condvar,
}

/// A stream of a [`Host`], which runs its work in order on its own thread.
///
/// Dropping it does not wait: the thread finishes the queued work and then ends.
/// [`wait_for_cleanup`](crate::wait_for_cleanup) joins it.
pub struct HostStream {
    shared: Arc<Shared>,
    id: StreamId,
    host: Host,
    worker: ServiceThread,
    origin: Origin,
}

/// A position in a stream's queue.
#[allow(unnameable_types, reason = "opaque; generic code names it through `Backend`")]
pub struct HostTicket {
    shared: Arc<Shared>,
    position: u64,
}

impl HostTicket {
    pub(super) fn has_passed(&self) -> bool {
        lock(&self.shared.queue).finished >= self.position
    }
}

impl HostStream {
    pub(super) fn spawn(host: Host) -> Result<Self, Error> {
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        let worker =
            ServiceThread::spawn("gpu-event-host", ThreadRole::NoWaiting, move || theirs.run())?;
        Ok(Self { shared, id: StreamId::unique(), host, worker, origin: Origin::here() })
    }

    /// The id that events recorded on this stream report.
    pub fn id(&self) -> StreamId {
        self.id
    }

    /// Queues `work` and returns at once.
    ///
    /// If it panics, the stream has faulted: later work is dropped unrun, waits on later events give
    /// [`Error::Driver`], and streams that wait on those events fault too.
    ///
    /// # Errors
    /// [`Error::Unavailable`] in a forked child.
    pub fn launch(&self, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.submit(Operation::Work(Box::new(work))).map(drop)
    }

    /// Waits for the work queued so far.
    ///
    /// # Errors
    /// [`Error::Driver`] if the stream has faulted, and [`Error::Unsupported`] from its own work.
    pub fn synchronize(&self) -> Result<(), Error> {
        if self.worker.is_current() {
            return Err(Error::unsupported("a stream's work cannot wait for that same stream"));
        }
        let reached = HostEvent::new(false);
        self.signal(&reached)?;
        reached.sleep(None).is_complete(Call::Synchronize).map(drop)
    }

    pub(super) fn host(&self) -> &Host {
        &self.host
    }

    pub(super) fn is_idle(&self) -> Result<bool, Error> {
        let queue = self.queue()?;
        if queue.faulted { Err(fault(Call::Query)) } else { Ok(queue.finished == queue.submitted) }
    }

    pub(super) fn signal(&self, event: &HostEvent) -> Result<(), Error> {
        self.submit(Operation::Signal(event.share())).map(drop)
    }

    pub(super) fn wait_for(&self, event: &HostEvent) -> Result<HostTicket, Error> {
        let position = self.submit(Operation::Wait(event.share()))?;
        Ok(HostTicket { shared: Arc::clone(&self.shared), position })
    }

    fn queue(&self) -> Result<MutexGuard<'_, Queue>, Error> {
        self.origin.check("host stream").map(|()| lock(&self.shared.queue))
    }

    fn submit(&self, operation: Operation) -> Result<u64, Error> {
        let mut queue = self.queue()?;
        queue.operations.push_back(operation);
        queue.submitted += 1;
        let (position, wake) = (queue.submitted, std::mem::take(&mut queue.worker_sleeps));
        drop(queue);
        if wake {
            self.shared.wake_worker.notify_one();
        }
        Ok(position)
    }
}

impl Shared {
    fn run(&self) {
        let mut queue = lock(&self.queue);
        loop {
            let Some(operation) = queue.operations.pop_front() else {
                if queue.closed {
                    return;
                }
                queue.worker_sleeps = true;
                queue = self.wake_worker.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let skip = queue.faulted;
            queue = match operation {
                // Under the lock, so that whoever sees the signal also sees it counted as finished.
                Operation::Signal(event) => {
                    event.fire(skip);
                    queue
                }
                Operation::Wait(event) => self
                    .unlocked(queue, || skip || !matches!(event.sleep(None), EventState::Faulted)),
                Operation::Work(work) => self.unlocked(queue, || {
                    catch_panic(|| if skip { drop(work) } else { work() }).is_some()
                }),
            };
            queue.finished += 1;
        }
    }

    /// Runs `step` without the lock, and faults the stream if it gives `false`.
    fn unlocked(
        &self,
        queue: MutexGuard<'_, Queue>,
        step: impl FnOnce() -> bool,
    ) -> MutexGuard<'_, Queue> {
        drop(queue);
        let succeeded = step();
        let mut queue = lock(&self.queue);
        queue.faulted |= !succeeded;
        queue
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        if let Ok(mut queue) = self.queue() {
            queue.closed = true;
            self.shared.wake_worker.notify_one();
        }
    }
}

impl fmt::Debug for HostStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("HostStream").field("id", &self.id).finish_non_exhaustive()
    }
}
