//! What happens when work is about to use part of a slice.
//!
//! There are three ways to learn of such work, because of how cudarc calls us. `read` and `write` are
//! given a timeline. A copy or a library call lends us its stream, and we look for a timeline or an
//! allocator that holds it. A plain launch argument is not told its stream at all, so that is taken to
//! be the allocator's or one that `used_on` has named.

use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaStream, DriverError, LaunchArgs, SyncOnDrop};
use smallvec::SmallVec;

use super::super::backend::CudaBackend;
use super::super::context::Context;
use super::super::owned::{Cuda, handle_of};
use super::other_contexts;
use crate::backend::{Backend, StreamId};
use crate::completion::{AllOf, Follower, Mark, Timeline};
use crate::deferred::{Disposable, ThreadRole};
use crate::error::Error;
use crate::memory::{Access, Allocation, Kind, Target};
use crate::sync::lock;

/// A slice's memory, as its views share it.
pub(super) struct Memory {
    /// Taken only by `drop`.
    allocation: ManuallyDrop<Allocation<Cuda>>,
    pub(super) is_ordered_by_caller: bool,
    /// The other contexts that have copied from it since it was last written.
    readers: Mutex<Vec<Context>>,
    /// Spares a write that lock. Relaxed, since a write's borrow comes after those of the reads.
    has_readers: AtomicBool,
}

/// Some bytes of a slice, borrowed for a read or a write.
pub(super) struct Part<'a> {
    memory: &'a Memory,
    access: Access,
}

impl Memory {
    /// For pinned memory, which no work uses yet.
    #[inline]
    pub(super) fn unused(allocation: Allocation<Cuda>) -> Self {
        Self {
            allocation: ManuallyDrop::new(allocation),
            is_ordered_by_caller: false,
            readers: Mutex::default(),
            has_readers: AtomicBool::new(false),
        }
    }

    /// For device memory, whose last owner may still be at work on the allocator's stream.
    #[inline]
    pub(super) fn on_device(allocation: Allocation<Cuda>, bytes: usize) -> Self {
        let memory = Self::unused(allocation);
        let on = memory.own_target(memory.allocation.capture());
        let access = Access { range: 0..bytes, is_write: true };
        memory.allocation.users().uses.note(memory.own_follower(), &on, &access, kind_for(&on));
        memory
    }

    #[inline]
    pub(super) fn allocation(&self) -> &Allocation<Cuda> {
        &self.allocation
    }

    #[inline]
    pub(super) fn part(&self, range: Range<usize>, is_write: bool) -> Part<'_> {
        Part { memory: self, access: Access { range, is_write } }
    }

    #[inline]
    pub(super) fn stream(&self) -> &Arc<CudaStream> {
        self.allocation.allocator().stream()
    }

    #[inline]
    fn backend(&self) -> &Cuda {
        self.allocation.allocator().events().backend()
    }

    #[inline]
    fn own_follower(&self) -> &Arc<Follower<Cuda>> {
        self.allocation.allocator().own_stream().for_any_thread()
    }

    #[inline]
    fn own_target(&self, capture: Option<u64>) -> Target<'_, Cuda> {
        Target { stream: self.stream(), id: self.allocation.allocator().own_stream().id(), capture }
    }

    /// The user is about to have the bare address, and may then use it on our stream at any time.
    pub(super) fn expose(&self) {
        let on = self.own_target(None);
        self.allocation.users().uses.note(self.own_follower(), &on, &Access::ANY, Kind::Named);
        // That may not be this thread's capture, so no graph is told.
        let outcome = self.part(Access::ANY.range, true).before_unseen_launch(|_| false);
        report(self.stream(), outcome);
    }

    /// Has our own stream take over the reads that other contexts have made.
    #[cold]
    fn follow_other_contexts(&self) -> Result<(), Error> {
        let own = self.allocation.allocator().own_stream();
        let may_queue = ThreadRole::may_record() && own.is_reachable();
        let is_free = may_queue && !self.backend().is_capturing(self.stream())?;
        for context in lock(&self.readers).iter() {
            other_contexts::wait_for(context, is_free.then(|| Cuda::core_stream(self.stream())))?;
        }
        let read = Access { is_write: false, ..Access::ANY };
        let (on, mut users) = (self.own_target(None), self.allocation.users());
        if is_free {
            users.uses.order(&on, &read, true, self.allocation.allocator().events())?;
            users.uses.note(self.own_follower(), &on, &read, Kind::Seen);
        }
        Ok(())
    }
}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        if *self.has_readers.get_mut() {
            if ThreadRole::current() >= ThreadRole::NoTeardown {
                // SAFETY: the field is not used again.
                let mut later = Self::unused(unsafe { ManuallyDrop::take(&mut self.allocation) });
                (later.readers, later.has_readers) = (mem::take(&mut self.readers), true.into());
                return drop(Disposable::new(later));
            }
            if self.follow_other_contexts().is_err() {
                // The copy may still be reading, so the block is leaked.
                return;
            }
        }
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.allocation) }
    }
}

impl Part<'_> {
    /// Orders work on `on` after the uses that it conflicts with, and notes it if we can hold its stream.
    #[inline]
    fn enter(
        &self,
        on: &Target<'_, Cuda>,
        follower: Option<&Arc<Follower<Cuda>>>,
        is_named: bool,
    ) -> Result<(), Error> {
        let Self { memory, access } = self;
        let followed = self.follow_other_contexts();
        let (allocation, mut users) = (memory.allocation(), memory.allocation.users());
        let ordered = users.uses.order(on, access, is_named, allocation.allocator().events());
        // A copy goes ahead whatever we answer. After an error the host waits for it, unless it is captured.
        if let Some(follower) = follower.filter(|_| ordered.is_ok() || on.capture.is_some()) {
            users.uses.note(follower, on, access, kind_for(on));
        }
        allocation.keep_for_graph(&mut users, on, follower.is_some()).and(ordered).and(followed)
    }

    #[inline]
    fn follow_other_contexts(&self) -> Result<(), Error> {
        let Self { memory, access } = self;
        if access.is_write && memory.has_readers.load(Relaxed) {
            memory.follow_other_contexts()?;
            // A copy from another view may not be queued yet, so only a write of all ends the matter.
            if access.range == (0..memory.allocation.requested()) {
                lock(&memory.readers).clear();
                memory.has_readers.store(false, Relaxed);
            }
        }
        Ok(())
    }

    /// For `read` and `write`.
    #[inline]
    pub(super) fn before_launch_on(&self, timeline: &Timeline<Cuda>) -> Result<(), Error> {
        let follower = &timeline.follower;
        follower.origin().check("timeline")?;
        let (stream, id) = (&**timeline.stream(), follower.info.id);
        let on = Target { stream, id, capture: self.memory.backend().capture(stream)? };
        self.enter(&on, Some(follower), false)?;
        follower.catch_up();
        Ok(())
    }

    /// For a copy or a library call. The guard makes the host wait for work that we cannot follow.
    #[inline]
    pub(super) fn before_call_on<'s>(&self, stream: &'s CudaStream) -> SyncOnDrop<'s> {
        let outcome = self.try_before_call_on(stream);
        let must_wait = match outcome {
            Ok(must_wait) => must_wait,
            Err(_) => matches!(self.memory.backend().capture(stream), Ok(None)),
        };
        report(stream, outcome.map(drop));
        SyncOnDrop::Sync(must_wait.then_some(stream))
    }

    #[inline]
    fn try_before_call_on(&self, stream: &CudaStream) -> Result<bool, Error> {
        let (memory, backend) = (self.memory, self.memory.backend());
        let own = memory.allocation.allocator().own_stream();
        let is_own = **memory.stream() == *stream && own.is_reachable();
        let id = if is_own { own.id() } else { Cuda::core_stream(stream).id() };
        let on = Target { stream, id, capture: backend.capture(stream)? };
        if is_own && !self.access.is_write {
            self.note_other_context();
        }
        if memory.is_ordered_by_caller && !is_own {
            let mut users = memory.allocation.users();
            return memory.allocation.keep_for_graph(&mut users, &on, false).map(|()| false);
        }
        let found = if is_own { None } else { Follower::find(backend, id) };
        let follower = if is_own { Some(memory.own_follower()) } else { found.as_ref() };
        self.enter(&on, follower, memory.is_ordered_by_caller)?;
        // A replay cannot be made to wait, so a graph's memory must be ready when the call returns.
        let could_race_with_replay = || {
            let users = memory.allocation.users();
            users.has_met_graphs() && !users.uses.replayed_on().any(|stream| stream == id)
        };
        Ok(on.capture.is_none() && (follower.is_none() || could_race_with_replay()))
    }

    #[inline]
    fn note_other_context(&self) {
        let own = handle_of(self.memory.stream().context());
        if let Some(context) = other_contexts::current_other_than(own) {
            let mut readers = lock(&self.memory.readers);
            if !readers.contains(&context) {
                readers.push(context);
            }
            self.memory.has_readers.store(true, Relaxed);
        }
    }

    /// For a plain launch argument. The launch reports an error.
    #[inline]
    pub(super) fn before_plain_launch(&self, launch: &LaunchArgs<'_>) {
        report(self.memory.stream(), self.before_unseen_launch(|stream| is_for(launch, stream)));
    }

    /// Readies every stream that the launch may be on. Only a capture's own thread may add to it, so a
    /// capturing stream is left alone unless `is_launch_on` it.
    #[inline]
    fn before_unseen_launch(
        &self,
        is_launch_on: impl Fn(&CudaStream) -> bool,
    ) -> Result<(), Error> {
        let Self { memory, access } = self;
        let own = memory.allocation.allocator().own_stream();
        let hold = |(id, follower): (StreamId, &Arc<_>)| (id, Arc::clone(follower));
        let named: SmallVec<[_; 2]> = memory.allocation.users().uses.named().map(hold).collect();
        let others = named.iter().filter(|(id, _)| *id != own.id());
        let others = others.map(|(id, follower)| (*id, follower, &**follower.stream()));
        let ours =
            own.is_reachable().then(|| (own.id(), memory.own_follower(), &**memory.stream()));
        for (id, follower, stream) in ours.into_iter().chain(others) {
            // A stream that gives an error here would refuse the launch too.
            let Ok(is_capturing) = memory.backend().is_capturing(stream) else { continue };
            if is_capturing && !is_launch_on(stream) {
                continue;
            }
            let capture = if is_capturing { memory.backend().capture(stream)? } else { None };
            let on = Target { stream, id, capture };
            match capture {
                None if !named.is_empty() => {
                    self.follow_other_contexts()?;
                    let uses = &mut memory.allocation.users().uses;
                    uses.note(follower, &on, &Access::ANY, Kind::Named);
                    uses.order(&on, access, true, memory.allocation.allocator().events())?;
                }
                _ => self.enter(&on, Some(follower), true)?,
            }
        }
        Ok(())
    }

    /// Waits until the host may make this access.
    #[inline]
    pub(super) fn before_host(&self) -> Result<(), Error> {
        let marks = self.memory.allocation.users().uses.marks(&self.access, false)?;
        marks.iter().try_for_each(Mark::synchronize)
    }

    /// Stands for every use of these bytes so far.
    pub(super) fn fence(&self) -> Result<AllOf<Cuda>, Error> {
        if self.memory.has_readers.load(Relaxed) {
            self.memory.follow_other_contexts()?;
        }
        let marks = self.memory.allocation.users().uses.marks(&self.access, true)?;
        AllOf::record(marks)
    }
}

#[inline]
fn kind_for(on: &Target<'_, Cuda>) -> Kind {
    if on.capture.is_some() { Kind::Replayed } else { Kind::Seen }
}

/// Whether that is the launch's stream. cudarc shows it only in `Debug`, which is slow. So we ask only
/// when a stream is capturing, where a guess would either lose the graph's memory or crash the driver.
#[cold]
fn is_for(launch: &LaunchArgs<'_>, stream: &CudaStream) -> bool {
    format!("{launch:?}").contains(&format!("cu_stream: {:?},", stream.cu_stream()))
}

/// Has cudarc's next call give the error, as it does for its own failures in such places.
#[inline]
fn report(stream: &CudaStream, outcome: Result<(), Error>) {
    let code = match outcome {
        Ok(()) => return,
        Err(Error::Captured) => CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
        Err(_) => CUresult::CUDA_ERROR_UNKNOWN,
    };
    stream.context().record_err::<()>(Err(DriverError(code)));
}
