//! A value that orders the streams which use it.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use smallvec::SmallVec;

use super::timeline::{KeptValue, Mark, Timeline, TimelineShared};
use crate::backend::Backend;
use crate::deferred::{drop_or_defer, drop_without_waiting, sparing_captures};
use crate::error::Error;
use crate::sync::{Mutex, lock};

type Stream<B> = Arc<TimelineShared<B>>;

/// A value, such as a device buffer, that makes each stream wait for the uses it conflicts with.
///
/// Ask for the value with [`read`](Self::read) or [`write`](Self::write) in the launch that uses it,
/// naming that launch's timeline, and keep that timeline until the launch is queued. An event is
/// recorded only when the value changes stream. It covers all that the old stream holds by then, so
/// the new one may wait for more than it needs.
///
/// Dropping it never waits. Its timelines keep the value, as with [`Timeline::keep_until_done`],
/// until a later call on them finds every use finished. If a timeline is gone, the cleanup thread
/// stands in for it, unless its Level Zero handles were lent with no owner: the drop must then wait.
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
}

/// The streams that may still be using a value.
struct Uses<B: Backend> {
    /// `None` if the host was the last to write.
    writer: Option<Stream<B>>,
    /// Covers the write. The first reader on another stream makes it, and later ones share it.
    written: Option<Mark<B>>,
    /// The streams that have read since. Each is ordered after the write. Every live timeline has
    /// its own entry, because another on the same stream may be forgotten first.
    readers: SmallVec<[Stream<B>; 2]>,
}

impl<B: Backend> Uses<B> {
    fn written_on(writer: Option<Stream<B>>) -> Self {
        Self { writer, written: None, readers: SmallVec::new() }
    }

    /// Gives the readers that it forgets. A value that is read on one short-lived stream after another
    /// would otherwise keep them all.
    fn add_reader(&mut self, stream: &Stream<B>) -> Vec<Stream<B>> {
        // A stream that gets a new timeline for each read may never be idle, but needs only one entry.
        let is_replaced = |it: &&mut Stream<B>| it.shares_stream(stream) && it.is_gone();
        if let Some(older) = self.readers.iter_mut().find(is_replaced) {
            return vec![mem::replace(older, Arc::clone(stream))];
        }
        let mut forgotten = Vec::new();
        if self.readers.len() == self.readers.capacity() && self.readers.spilled() {
            let over = self.readers.iter().filter(|reader| reader.is_over());
            forgotten.extend(over.cloned());
            let mut next = forgotten.iter().peekable();
            self.readers.retain(|reader| next.next_if(|over| Arc::ptr_eq(over, reader)).is_none());
            // Room for as many again keeps the pruning linear overall.
            self.readers.reserve(self.readers.len());
        }
        self.readers.push(Arc::clone(stream));
        forgotten
    }

    /// The streams whose present work covers every use.
    fn latest(&self) -> &[Stream<B>] {
        if self.readers.is_empty() { self.writer.as_slice() } else { &self.readers }
    }
}

impl<T: Send + 'static, B: Backend> Tracked<T, B> {
    /// Tracks `value`, as if it had last been written on the stream of `timeline`.
    pub fn new(value: T, timeline: &Timeline<B>) -> Self {
        let uses = Uses::written_on(Some(Arc::clone(timeline.shared())));
        Self { value: ManuallyDrop::new(value), uses: Mutex::new(uses) }
    }

    /// Lends the value to work that is about to be queued on `timeline` and only reads it. That work
    /// runs after earlier writes. Readers on other streams are not waited for, except that the
    /// writer's own stream is waited for as far as it had got at the first read from elsewhere.
    ///
    /// # Errors
    /// [`Error::Captured`] if either stream is capturing, and [`Error::Exhausted`] or
    /// [`Error::Driver`] if the streams cannot be ordered. The call may be made again.
    pub fn read(&self, timeline: &Timeline<B>) -> Result<&T, Error> {
        let stream = timeline.shared();
        stream.check_usable()?;
        let mut uses = lock(&self.uses);
        if !uses.readers.iter().any(|reader| Arc::ptr_eq(reader, stream)) {
            let writer = uses.writer.clone().filter(|writer| !writer.shares_stream(stream));
            if let Some(writer) = &writer {
                let written = uses.written.take().map_or_else(|| writer.unrecorded_mark(), Ok)?;
                uses.written.insert(written).enqueue_wait(timeline.stream())?;
            }
            let forgotten = uses.add_reader(stream);
            drop(uses);
            drop_without_waiting(forgotten);
            writer.inspect(|writer| writer.free_values());
        }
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
        let stream = timeline.shared();
        stream.check_usable()?;
        let uses = self.uses_mut();
        if matches!(uses, Uses { writer: Some(writer), written: None, .. } if Arc::ptr_eq(writer, stream))
            && uses.readers.is_empty()
        {
            return Ok(&mut self.value);
        }
        for other in uses.latest().iter().filter(|other| !other.shares_stream(stream)) {
            other.unrecorded_mark()?.enqueue_wait(timeline.stream())?;
            other.free_values();
        }
        drop_without_waiting(mem::replace(uses, Uses::written_on(Some(Arc::clone(stream)))));
        Ok(&mut self.value)
    }

    /// Waits until every use has finished, and lends the value to the host.
    ///
    /// # Errors
    /// [`Error::Captured`] if one of its streams is capturing, and [`Error::Driver`] after a fault.
    pub fn host(&mut self) -> Result<&mut T, Error> {
        let uses = self.uses_mut();
        for stream in uses.latest() {
            stream.check_usable()?;
            stream.unrecorded_mark()?.synchronize()?;
            stream.free_values();
        }
        *uses = Uses::written_on(None);
        Ok(&mut self.value)
    }

    fn uses_mut(&mut self) -> &mut Uses<B> {
        self.uses.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl<T: Send + 'static, B: Backend> Drop for Tracked<T, B> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        match self.uses_mut().latest() {
            [] => sparing_captures(|| drop_or_defer(value)),
            [stream] => stream.drop_when_done(ManuallyDrop::new(Box::new(value))),
            streams => {
                // The last stream to finish drops it. The mutex only makes it `Sync`, and all shares
                // are made first so that a panic leaks the value.
                let values = std::iter::repeat_n(Arc::new(Mutex::new(value)), streams.len());
                let shares: Vec<KeptValue> =
                    values.map(|it| ManuallyDrop::new(Box::new(it) as _)).collect();
                streams.iter().zip(shares).for_each(|(stream, share)| stream.drop_when_done(share));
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
