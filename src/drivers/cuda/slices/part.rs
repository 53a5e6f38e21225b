//! What happens when work is about to use part of a slice.
//!
//! There are three ways to learn of such work, because of how cudarc calls us. `read` and `write` are
//! given a timeline. A copy or a library call lends us its stream, and we look for a timeline or an
//! allocator that holds it. A plain launch argument is not told its stream at all, so that is taken to
//! be the allocator's or one that `used_on` has named.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaStream, DriverError, LaunchArgs, SyncOnDrop};
use smallvec::SmallVec;

use super::super::backend::CudaBackend;
use super::super::owned::{Cuda, handle_of};
use super::other_contexts::Readers;
use crate::backend::{Backend, StreamId};
use crate::completion::{AllOf, Follower, Mark, Marks, Timeline};
use crate::deferred::{Disposable, ThreadRole};
use crate::error::Error;
use crate::memory::{Access, Allocation, Seen, Target};

/// A slice's memory, as its views share it.
pub(super) struct Memory {
    /// Taken only by `drop`.
    allocation: ManuallyDrop<Allocation<Cuda>>,
    pub(super) is_ordered_by_caller: bool,
    pub(super) readers: Readers,
    /// The host has had it as a plain slice, which a copy may have been given unseen. Our best guess is
    /// then the allocator's stream, so the drop waits for that too. Relaxed, as only the drop reads it.
    was_lent: AtomicBool,
}

/// Some bytes of a slice, borrowed for a read or a write.
pub(super) struct Part<'a> {
    memory: &'a Memory,
    access: Access,
}

/// Who is about to queue work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    /// It may hold the address for a while before it queues the work.
    Seen,
    /// cudarc's copy of a pinned slice, which is queued at once.
    PinnedCopy,
    /// The user orders it among the other work on the streams that they have named.
    Unseen,
}

impl Memory {
    /// For pinned memory, which no work uses yet.
    #[inline]
    pub(super) fn unused(allocation: Allocation<Cuda>) -> Self {
        Self {
            allocation: ManuallyDrop::new(allocation),
            is_ordered_by_caller: false,
            readers: Readers::default(),
            was_lent: AtomicBool::new(false),
        }
    }

    /// For device memory, whose last owner may still be at work on the allocator's stream.
    #[inline]
    pub(super) fn on_device(allocation: Allocation<Cuda>, bytes: usize) -> Self {
        let memory = Self::unused(allocation);
        let on = memory.own_target(memory.allocation.capture());
        let access = Access { range: 0..bytes, is_write: true };
        memory.allocation.users().uses.note(&on, &access, Seen::Ordered);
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
    fn own_target(&self, capture: Option<u64>) -> Target<'_, Cuda> {
        self.allocation.allocator().own_stream().target(capture)
    }

    /// The user is about to have the bare address, and may then use it on our stream at any time.
    pub(super) fn expose(&self) {
        let on = self.own_target(None);
        self.allocation.users().uses.name(&on);
        // That may not be this thread's capture, so no graph is told.
        let outcome = self.part(Access::ANY.range, true).before_unseen_launch(|_| false);
        report(self.stream(), outcome);
    }
}

/// A dropped slice that other contexts may still be copying. Its own drop waits for those.
struct BeingCopied(Allocation<Cuda>, Readers);

impl BeingCopied {
    #[cold]
    fn let_go(self) {
        if self.0.allocator().own_stream().is_inherited() {
            mem::forget(self);
        } else if ThreadRole::current() != ThreadRole::Caller {
            // This thread must not wait, so the cleanup thread does.
            ThreadRole::NoTeardown.run(|| drop(Disposable::new(self)));
        }
    }
}

impl Drop for BeingCopied {
    fn drop(&mut self) {
        if self.1.wait(&Access::ANY).is_err() {
            self.0.leak();
        }
    }
}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let allocation = unsafe { ManuallyDrop::take(&mut self.allocation) };
        if self.readers.is_any() {
            return BeingCopied(allocation, mem::take(&mut self.readers)).let_go();
        }
        let own = allocation.allocator().own_stream();
        if *self.was_lent.get_mut() && !own.is_inherited() {
            allocation.users().uses.name(&own.target(None));
        }
    }
}

impl Part<'_> {
    /// Orders work on `on` after the uses that it conflicts with, and notes it. Gives whether a graph
    /// that uses the slice may be replayed on some other stream.
    #[inline]
    fn enter(&self, on: &Target<'_, Cuda>, caller: Caller) -> Result<bool, Error> {
        let Self { memory, access } = self;
        let followed = self.wait_for_other_contexts();
        let (allocation, mut users) = (memory.allocation(), memory.allocation.users());
        let (is_named, is_in_graphs) =
            (caller == Caller::Unseen, allocation.is_in_graphs(&mut users));
        let ordered =
            users.uses.order(on, access, is_named, allocation.allocator().events()).and(followed);
        // A copy goes ahead whatever we answer, so it is noted even after an error.
        let seen = match caller {
            _ if ordered.is_err() => Seen::Unordered,
            Caller::PinnedCopy => Seen::OrderedCopy,
            Caller::Seen | Caller::Unseen => Seen::Ordered,
        };
        users.uses.note(on, access, seen);
        allocation.keep_for_graph(&mut users, on).and(ordered)?;
        Ok(is_in_graphs && !users.uses.is_replayed_only_on(on.id))
    }

    /// A write must not overtake a copy that another context is making.
    #[inline]
    fn wait_for_other_contexts(&self) -> Result<(), Error> {
        let Self { memory, access } = self;
        if !access.is_write || !memory.readers.is_any() {
            Ok(())
        } else if access.range == Access::ANY.range {
            // That is `expose`, which has only a shared borrow.
            memory.readers.wait(access)
        } else {
            memory.readers.wait_before_write(access)
        }
    }

    /// For `read` and `write`.
    #[inline]
    pub(super) fn before_launch_on(&self, timeline: &Timeline<Cuda>) -> Result<(), Error> {
        let follower = &timeline.follower;
        follower.origin().check("timeline")?;
        let (stream, id) = (&**timeline.stream(), follower.info.id);
        let capture = self.memory.backend().capture(stream)?;
        self.enter(&Target::new(stream, id, capture, Some(follower)), Caller::Seen)?;
        follower.catch_up();
        Ok(())
    }

    /// For a copy or a library call. The guard makes the host wait for work that we cannot follow.
    #[inline]
    pub(super) fn before_call_on<'s>(
        &self,
        stream: &'s CudaStream,
        caller: Caller,
    ) -> SyncOnDrop<'s> {
        let outcome = self.try_before_call_on(stream, caller);
        let must_wait = matches!(outcome, Ok(true));
        report(stream, outcome.map(drop));
        SyncOnDrop::Sync(must_wait.then_some(stream))
    }

    #[inline]
    fn try_before_call_on(&self, stream: &CudaStream, caller: Caller) -> Result<bool, Error> {
        let (memory, capture) = (self.memory, self.memory.backend().capture(stream)?);
        let (found, sibling);
        let is_own = **memory.stream() == *stream;
        if is_own && !self.access.is_write && caller != Caller::PinnedCopy {
            memory.readers.note_read(handle_of(stream.context()), &self.access);
        }
        let on = if is_own && memory.allocation.allocator().own_stream().is_reachable() {
            memory.own_target(capture)
        } else {
            let on = Target::new(stream, Cuda::core_stream(stream).id(), capture, None);
            if memory.is_ordered_by_caller {
                let mut users = memory.allocation.users();
                return memory.allocation.keep_for_graph(&mut users, &on).map(|()| false);
            }
            found = follower_of(memory.backend(), on.id);
            // A per-thread stream has no follower that any thread may find, but may have an allocator.
            sibling =
                found.is_none().then(|| memory.allocation.allocator().sibling(on.id)).flatten();
            // Copies may be the only calls that this stream gets.
            if capture.is_none() {
                found.iter().for_each(|it| it.record_if_left_behind());
                sibling.iter().for_each(|it| it.own_stream().catch_up());
            }
            let of_sibling = sibling.as_ref().map(|it| it.own_stream().target(capture));
            of_sibling.unwrap_or(Target { follower: found.as_ref(), ..on })
        };
        let caller = if memory.is_ordered_by_caller { Caller::Unseen } else { caller };
        // Once cudarc has our error, the guard does not wait. So a use that is not noted costs the block.
        let lose_track = |_: &Error| {
            if on.follower.is_none() {
                memory.allocation.leak();
            }
        };
        // A replay cannot be made to wait, so a graph's memory must be ready when the call returns.
        let could_race_with_replay = self.enter(&on, caller).inspect_err(lose_track)?;
        Ok(capture.is_none() && (on.follower.is_none() || could_race_with_replay))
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
        let others = others.map(|(id, it)| Target::new(&**it.stream(), *id, None, Some(it)));
        for on in own.is_reachable().then(|| own.target(None)).into_iter().chain(others) {
            let stream = on.stream;
            // A stream that gives an error here would refuse the launch too.
            let Ok(is_capturing) = memory.backend().is_capturing(stream) else { continue };
            if is_capturing && !is_launch_on(stream) {
                continue;
            }
            let capture = if is_capturing { memory.backend().capture(stream)? } else { None };
            let on = Target { capture, ..on };
            match capture {
                // Noting the launch on every stream would have them all wait for each other. So we only
                // order it, and each stream that it may be on counts as named from now on.
                None if !named.is_empty() => {
                    self.wait_for_other_contexts()?;
                    let uses = &mut memory.allocation.users().uses;
                    uses.name(&on);
                    uses.order(&on, access, true, memory.allocation.allocator().events())?;
                }
                _ => _ = self.enter(&on, Caller::Unseen)?,
            }
        }
        Ok(())
    }

    /// Waits until the host may make this access.
    #[inline]
    pub(super) fn before_host(&self) -> Result<(), Error> {
        self.memory.was_lent.store(true, Relaxed);
        let marks = self.marks(false)?;
        marks.iter().try_for_each(Mark::synchronize)
    }

    /// Stands for every use of these bytes so far.
    pub(super) fn fence(&self) -> Result<AllOf<Cuda>, Error> {
        if self.memory.readers.is_any() {
            self.memory.readers.wait(&self.access)?;
        }
        AllOf::record(self.marks(true)?)
    }

    #[inline]
    fn marks(&self, with_reads: bool) -> Result<Marks<Cuda>, Error> {
        let (allocation, mut users) = (self.memory.allocation(), self.memory.allocation.users());
        allocation.is_in_graphs(&mut users);
        users.uses.marks(&self.access, with_reads)
    }
}

/// Like `Follower::find`, which takes a lock that all threads share. A copy asks twice for one stream.
#[inline]
fn follower_of(backend: &Cuda, stream: StreamId) -> Option<Arc<Follower<Cuda>>> {
    thread_local!(static LAST: RefCell<Weak<Follower<Cuda>>> = const { RefCell::new(Weak::new()) });
    let last = LAST.try_with(|last| last.borrow().upgrade()).ok().flatten();
    last.filter(|it| it.serves(backend, stream)).or_else(|| {
        let found = Follower::find(backend, stream)?;
        let _ = LAST.try_with(|last| last.replace(Arc::downgrade(&found)));
        Some(found)
    })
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
