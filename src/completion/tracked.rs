//! A value that orders the streams which use it.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use smallvec::SmallVec;

use super::timeline::{Follower, KeptValue, Timeline};
use crate::backend::Backend;
use crate::deferred::{Disposable, ThreadRole};
use crate::error::Error;
use crate::sync::{Mutex, lock};

/// A value, such as a device buffer, that makes each stream wait for the uses it conflicts with.
///
/// Ask for the value with [`read`](Self::read) or [`write`](Self::write) in the launch that uses it,
/// naming that launch's timeline, and keep that timeline until the launch is queued. An event is
/// recorded only when the value changes stream. It covers all that the old stream holds by then, so
/// the new one may wait for more than it needs, unless you call [`record`](Self::record).
///
/// Dropping it never waits. Its streams keep the value, as with [`Timeline::keep_until_done`], until
/// a later call on them finds every use finished. If a timeline is gone, the cleanup thread stands in
/// for it, unless its Level Zero handles were lent with no owner: the drop must then wait. A host that
/// runs ahead of the device therefore holds many dropped values, which
/// [`stream_ordered`](Self::stream_ordered) avoids.
///
/// A waiting take makes no such call, so a `Tracked<Recycled<T>>` never comes back to it. Use a
/// `Recycler<Tracked<T>>`.
///
/// A graph's replays cannot be tracked, so a capturing stream gives [`Error::Captured`].
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use gpu_event_pool::{EventPool, Tracked, host::Host};
///
/// let host = Host::new();
/// let pool = EventPool::new(host.clone())?;
/// let (compute, copy) = (pool.timeline(host.stream()?)?, pool.timeline(host.stream()?)?);
///
/// // The Arc stands for the raw pointer through which a GPU would reach a buffer.
/// let mut x = Tracked::new(Arc::new(Mutex::new(0)), &compute);
/// let output = Arc::clone(x.write(&compute)?);
/// compute.stream().launch(move || *output.lock().unwrap() = 7)?;
/// let input = Arc::clone(x.read(&copy)?); // `copy` waits for that write
/// copy.stream().launch(move || assert_eq!(*input.lock().unwrap(), 7))?;
/// assert_eq!(*x.host()?.lock().unwrap(), 7); // the host waits for both
/// # Ok::<(), gpu_event_pool::Error>(())
/// ```
pub struct Tracked<T: Send + 'static, B: Backend> {
    /// Taken only by `drop`.
    value: ManuallyDrop<T>,
    uses: Mutex<Uses<B>>,
    /// The stream that orders the value's own drop, if any does.
    frees_on: Option<Arc<Follower<B>>>,
}

/// One stream's use of a value.
#[derive(Clone)]
struct Use<B: Backend> {
    follower: Arc<Follower<B>>,
    /// Covers the use. Until it is issued, the launch may not be queued yet.
    number: Option<u64>,
}

impl<B: Backend> Use<B> {
    fn on(follower: &Arc<Follower<B>>) -> Self {
        Self { follower: Arc::clone(follower), number: None }
    }

    /// The number that covers it. The caller knows that the launch is queued.
    fn end(&mut self) -> Result<u64, Error> {
        if let Some(number) = self.number {
            return Ok(number);
        }
        self.follower.check_usable()?;
        self.follower.progress.poll_backlog()?;
        Ok(*self.number.insert(self.follower.progress.issue()))
    }

    /// Makes later work on `then` wait for it.
    fn order_before(&mut self, then: &Follower<B>) -> Result<(), Error> {
        if self.follower.shares_stream(then) {
            return Ok(());
        }
        let number = self.end()?;
        self.follower.enqueue_wait(number, then.stream())
    }
}

/// The streams that may still be using a value.
struct Uses<B: Backend> {
    /// `None` if the host was the last to write.
    write: Option<Use<B>>,
    /// The reads since, each of which is ordered after the write. Every live timeline has its own
    /// entry, because another handle to the same stream may be forgotten first.
    reads: SmallVec<[Use<B>; 2]>,
}

impl<B: Backend> Uses<B> {
    fn after(write: Option<Use<B>>) -> Self {
        Self { write, reads: SmallVec::new() }
    }

    /// The uses that cover all the others.
    fn latest(&mut self) -> &mut [Use<B>] {
        if self.reads.is_empty() { self.write.as_mut_slice() } else { &mut self.reads }
    }

    /// Gives the reads that it forgets, to be dropped with no lock held.
    fn add_read(&mut self, follower: &Arc<Follower<B>>) -> Vec<Use<B>> {
        // A stream that gets a new timeline for each read may never be idle, but needs only one entry.
        let is_replaced = |it: &&mut Use<B>| {
            it.follower.shares_stream(follower) && it.follower.has_lost_timeline()
        };
        if let Some(older) = self.reads.iter_mut().find(is_replaced) {
            return vec![mem::replace(older, Use::on(follower))];
        }
        let is_full = self.reads.len() == self.reads.capacity() && self.reads.spilled();
        let forgotten = if is_full { self.forget_finished_streams() } else { Vec::new() };
        self.reads.push(Use::on(follower));
        forgotten
    }

    /// A value that is read on one short-lived stream after another would otherwise keep them all.
    /// We may ask about a stream only if every handle to it is ours, since anybody else might launch
    /// on it or begin a capture.
    fn forget_finished_streams(&mut self) -> Vec<Use<B>> {
        // A stream may have timelines in several pools, and each pool must be counted once.
        let (mut ours, stream) = (BTreeMap::new(), |read: &Use<B>| read.follower.info.id);
        let by_progress =
            self.reads.iter().map(|read| (Arc::as_ptr(&read.follower.progress), read));
        for read in BTreeMap::from_iter(by_progress).into_values() {
            *ours.entry(stream(read)).or_insert(0) += read.follower.leftover_handles();
        }
        let (forgotten, mut rest): (Vec<_>, Vec<_>) = self.reads.drain(..).partition(|read| {
            read.follower.has_lost_timeline()
                && Arc::strong_count(read.follower.stream()) <= ours[&stream(read)]
                && matches!(read.follower.is_idle(), Ok(true))
        });
        // Room for as many again keeps the pruning linear overall.
        rest.reserve(rest.len());
        self.reads = rest.into();
        forgotten
    }
}

impl<T: Send + 'static, B: Backend> Tracked<T, B> {
    /// Tracks `value`, as if it had last been written on the stream of `timeline`.
    pub fn new(value: T, timeline: &Timeline<B>) -> Self {
        let uses = Mutex::new(Uses::after(Some(Use::on(&timeline.follower))));
        let tracked = Self { value: ManuallyDrop::new(value), uses, frees_on: None };
        timeline.follower.catch_up();
        tracked
    }

    /// Like [`new`](Self::new), for a value whose own drop is ordered on the stream of `timeline`: an
    /// [`Allocation`](crate::Allocation) for that stream, or a `CudaSlice` that it allocated on a
    /// device with memory pools.
    ///
    /// Dropping the `Tracked` makes that stream wait for the other users, and drops the value at
    /// once, so its memory can serve the very next allocation. Where no wait can be queued, as in a
    /// callback, in a capture or with the pool exhausted, the value is kept as usual.
    pub fn stream_ordered(value: T, timeline: &Timeline<B>) -> Self {
        let mut tracked = Self::new(value, timeline);
        tracked.frees_on = Some(Arc::clone(&timeline.follower));
        tracked
    }

    /// Lends the value to work that is about to be queued on `timeline` and only reads it. That work
    /// runs after earlier writes. Readers on other streams are not waited for, except that the
    /// writer's own stream is waited for as far as it had got at the first read from elsewhere.
    ///
    /// # Errors
    /// [`Error::Captured`] if either stream is capturing, and [`Error::Exhausted`] or
    /// [`Error::Driver`] if the streams cannot be ordered. The call may be made again.
    pub fn read(&self, timeline: &Timeline<B>) -> Result<&T, Error> {
        let follower = &timeline.follower;
        follower.check_usable()?;
        let mut uses = lock(&self.uses);
        if let Some(read) = uses.reads.iter_mut().find(|it| Arc::ptr_eq(&it.follower, follower)) {
            read.number = None;
            drop(uses);
        } else {
            uses.write.iter_mut().try_for_each(|write| write.order_before(follower))?;
            let writer = uses.write.as_ref().map(|write| Arc::clone(&write.follower));
            let _forgotten = uses.add_read(follower);
            drop(uses);
            writer.inspect(|writer| writer.free_values());
        }
        follower.catch_up();
        Ok(&self.value)
    }

    /// Lends the value to work that is about to be queued on `timeline` and may write it. That work
    /// runs after earlier writes and reads. Every earlier loan must have ended, so that its launch
    /// is already queued:
    ///
    /// ```compile_fail,E0502
    /// # use gpu_event_pool::{Timeline, Tracked, host::Host};
    /// # fn launch(_: &u8) {}
    /// # fn example(mut x: Tracked<u8, Host>, copy: &Timeline<Host>, compute: &Timeline<Host>) {
    /// let input = x.read(copy).unwrap();
    /// x.write(compute).unwrap();
    /// launch(input);
    /// # }
    /// ```
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write(&mut self, timeline: &Timeline<B>) -> Result<&mut T, Error> {
        self.order_write(&timeline.follower)?;
        timeline.follower.catch_up();
        Ok(&mut self.value)
    }

    fn order_write(&mut self, follower: &Arc<Follower<B>>) -> Result<(), Error> {
        follower.check_usable()?;
        let uses = self.uses_mut();
        match &mut uses.write {
            Some(write) if uses.reads.is_empty() && Arc::ptr_eq(&write.follower, follower) => {
                write.number = None;
            }
            _ => {
                uses.latest().iter_mut().try_for_each(|other| other.order_before(follower))?;
                let mut earlier = mem::replace(uses, Uses::after(Some(Use::on(follower))));
                earlier.latest().iter().for_each(|other| other.follower.free_values());
            }
        }
        Ok(())
    }

    /// Records an event after each use so far. Later users, and the drop, then wait for those uses
    /// and for no later work. Call it after the launch, when the stream will be given other work
    /// before the value moves on, as in double buffering.
    ///
    /// # Errors
    /// [`Error::Captured`] if one of its streams is capturing, and [`Error::Exhausted`] or
    /// [`Error::Driver`] if a record fails. Later users may then wait for more, but never for less.
    pub fn record(&mut self) -> Result<(), Error> {
        let Uses { write, reads } = self.uses_mut();
        for each in write.iter_mut().chain(reads) {
            let number = each.end()?;
            each.follower.cover(number)?;
            each.follower.free_values();
        }
        Ok(())
    }

    /// Waits until every use has finished, and lends the value to the host.
    ///
    /// # Errors
    /// [`Error::Captured`] if one of its streams is capturing, and [`Error::Driver`] after a fault.
    pub fn host(&mut self) -> Result<&mut T, Error> {
        let uses = self.uses_mut();
        for each in uses.latest() {
            each.follower.check_usable()?;
            let number = each.end()?;
            each.follower.wait(number, None, false)?;
            each.follower.free_values();
        }
        *uses = Uses::after(None);
        Ok(&mut self.value)
    }

    fn uses_mut(&mut self) -> &mut Uses<B> {
        self.uses.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl<T: Send + 'static, B: Backend> Drop for Tracked<T, B> {
    fn drop(&mut self) {
        let mut is_ordered = false;
        if let Some(follower) = self.frees_on.take() {
            is_ordered = ThreadRole::may_record() && self.order_write(&follower).is_ok();
            if !is_ordered {
                // That stream may be capturing, so the free must wait for it even if it has no use.
                let uses = self.uses_mut();
                let others =
                    uses.latest().iter().filter(|it| !it.follower.shares_stream(&follower));
                uses.reads = others.cloned().chain([Use::on(&follower)]).collect();
            }
        }
        // SAFETY: the field is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        match self.uses_mut().latest() {
            uses if is_ordered || uses.is_empty() => drop(Disposable::new(value)),
            [only] => only.follower.drop_after(only.number, ManuallyDrop::new(Box::new(value))),
            uses => {
                // The last stream to finish drops it. The mutex only makes it `Sync`, and all shares
                // are made first so that a panic leaks the value.
                let values = std::iter::repeat_n(Arc::new(Mutex::new(value)), uses.len());
                let shares: Vec<KeptValue> =
                    values.map(|it| ManuallyDrop::new(Box::new(it) as _)).collect();
                for (each, share) in uses.iter().zip(shares) {
                    each.follower.drop_after(each.number, share);
                }
            }
        }
    }
}

/// The value is not shown, because the device may be writing it.
impl<T: Send + 'static, B: Backend> fmt::Debug for Tracked<T, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tracked").finish_non_exhaustive()
    }
}
