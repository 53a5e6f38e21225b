//! A value that orders the streams which use it.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::{Arc, PoisonError};

use super::timeline::{Follower, KeptValue, Timeline};
use super::uses::Uses;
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
    /// The stream that the value was made on, where its destructor may free memory.
    home: Arc<Follower<B>>,
    is_stream_ordered: bool,
}

impl<T: Send + 'static, B: Backend> Tracked<T, B> {
    /// Tracks `value`, as if it had last been written on the stream of `timeline`.
    pub fn new(value: T, timeline: &Timeline<B>) -> Self {
        let (home, value) = (Arc::clone(&timeline.follower), ManuallyDrop::new(value));
        let uses = Mutex::new(Uses::written_on(&home));
        let tracked = Self { value, uses, home, is_stream_ordered: false };
        timeline.follower.catch_up();
        tracked
    }

    /// Like [`new`](Self::new), for a value whose own drop is ordered on the stream of `timeline`: an
    /// [`Allocation`](crate::Allocation) for that stream, or a `CudaSlice` that it allocated on a
    /// device with memory pools.
    ///
    /// Dropping the `Tracked` makes that stream wait for the other users, and drops the value at
    /// once, so its memory can serve the very next allocation. Where no wait can be queued, as in a
    /// callback or a capture, the value is kept as usual.
    pub fn stream_ordered(value: T, timeline: &Timeline<B>) -> Self {
        let mut tracked = Self::new(value, timeline);
        tracked.is_stream_ordered = true;
        tracked
    }

    /// Lends the value to work that is about to be queued on `timeline` and only reads it. That work
    /// runs after earlier writes. Readers on other streams are not waited for, except that the
    /// writer's own stream is waited for as far as it had got at the first read from elsewhere.
    ///
    /// # Errors
    /// [`Error::Captured`] if either stream is capturing, and
    /// [`Error::Driver`] if the streams cannot be ordered. The call may be made again.
    pub fn read(&self, timeline: &Timeline<B>) -> Result<&T, Error> {
        timeline.follower.check_usable()?;
        let left = lock(&self.uses).read(&timeline.follower)?;
        left.free_values();
        timeline.follower.catch_up();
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
        timeline.follower.check_usable()?;
        self.uses_mut().write(&timeline.follower)?.free_values();
        timeline.follower.catch_up();
        Ok(&mut self.value)
    }

    /// Records an event after each use so far. Later users, and the drop, then wait for those uses
    /// and for no later work. Call it after the launch, when the stream will be given other work
    /// before the value moves on, as in double buffering.
    ///
    /// # Errors
    /// [`Error::Captured`] if one of its streams is capturing, and
    /// [`Error::Driver`] if a record fails. Later users may then wait for more, but never for less.
    pub fn record(&mut self) -> Result<(), Error> {
        self.uses_mut().record()
    }

    /// Waits until every use has finished, and lends the value to the host.
    ///
    /// # Errors
    /// [`Error::Captured`] if one of its streams is capturing, and [`Error::Driver`] after a fault.
    pub fn host(&mut self) -> Result<&mut T, Error> {
        self.uses_mut().wait()?;
        Ok(&mut self.value)
    }

    fn uses_mut(&mut self) -> &mut Uses<B> {
        self.uses.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send + 'static, B: Backend> Drop for Tracked<T, B> {
    fn drop(&mut self) {
        let (home, uses) =
            (&self.home, self.uses.get_mut().unwrap_or_else(PoisonError::into_inner));
        let is_ordered = self.is_stream_ordered
            && ThreadRole::may_record()
            && home.check_usable().is_ok()
            && uses.write(home).map(|left| left.free_values()).is_ok();
        // SAFETY: the field is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        if is_ordered {
            return drop(Disposable::new(value));
        }
        let value = KeptValue::holding::<T>(value);
        match uses.latest() {
            [] => home.drop_outside_capture(value),
            [only] if only.follower.shares_stream(home) => {
                only.follower.drop_after(only.number, value);
            }
            uses => {
                for (each, share) in uses.iter().zip(home.share(value, uses.len())) {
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
