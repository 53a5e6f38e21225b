//! Numbered points on one stream, of which the newest known to be complete proves all before it.

use std::collections::VecDeque;

use crossbeam_utils::CachePadded;

use crate::backend::StreamInfo;
use crate::deferred::drop_without_waiting;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::Origin;
use crate::sync::lock;
use crate::sync::{Arc, AtomicU64, Mutex};
use crate::{Backend, Error, PooledEvent};

/// What a timeline shares with its marks. It holds no pool clone, so marks that have passed do not
/// keep the pool alive.
pub(crate) struct Track<B: Backend> {
    /// Every number up to this one is complete. On its own line, because all marks read it.
    passed: CachePadded<AtomicU64>,
    pub(super) backend: B,
    pub(super) stream: std::sync::Arc<B::Stream>,
    /// Never held across a driver call, so a stream that blocks its recorder blocks no query.
    points: Mutex<Points<B>>,
    pub(super) origin: Origin,
}

struct Points<B: Backend> {
    /// The last number given out. Numbers follow stream order, and start at 1.
    issued: u64,
    /// The events of the numbers above `passed`, in order. A number may have none.
    events: VecDeque<(u64, Point<B>)>,
    /// The timeline is gone, so only its own marks can still ask about an event.
    is_orphaned: bool,
}

struct Point<B: Backend> {
    /// Live marks with this number.
    marks: usize,
    // One of these is set. Most events are never asked about, so they are spared the allocation.
    owned: Option<PooledEvent<B>>,
    shared: Option<Arc<PooledEvent<B>>>,
}

impl<B: Backend> Point<B> {
    fn share(&mut self) -> Option<Arc<PooledEvent<B>>> {
        if let Some(event) = self.owned.take() {
            self.shared = Some(Arc::new(event));
        }
        self.shared.clone()
    }
}

impl<B: Backend> Track<B> {
    pub(super) fn new(backend: B, stream: std::sync::Arc<B::Stream>) -> Self {
        let points = Mutex::new(Points { issued: 0, events: VecDeque::new(), is_orphaned: false });
        Self {
            passed: CachePadded::new(AtomicU64::new(0)),
            backend,
            stream,
            points,
            origin: Origin::here(),
        }
    }

    #[inline]
    pub(crate) fn passed(&self) -> u64 {
        // Acquire, with `pass`: we see the finished work's writes as that thread did.
        self.passed.load(Acquire)
    }

    pub(super) fn issued(&self) -> u64 {
        lock(&self.points).issued
    }

    /// Numbers the stream's present end. Calls come in stream order. An event gets one mark.
    pub(super) fn issue(&self, event: Option<PooledEvent<B>>) -> u64 {
        let mut points = lock(&self.points);
        points.issued += 1;
        let number = points.issued;
        points.events.extend(
            event.map(|event| (number, Point { marks: 1, owned: Some(event), shared: None })),
        );
        number
    }

    /// Notes that a mark was cloned or dropped.
    pub(super) fn count_marks(&self, number: u64, change: isize) {
        if self.origin.is_inherited() {
            return;
        }
        let mut points = lock(&self.points);
        let Ok(index) = points.events.binary_search_by_key(&number, |(number, _)| *number) else {
            return;
        };
        let marks = &mut points.events[index].1.marks;
        *marks = marks.saturating_add_signed(change);
        if *marks == 0 && points.is_orphaned {
            let unused = points.events.remove(index);
            drop(points);
            drop(unused);
        }
    }

    /// Releases the events that no mark needs. A passed mark would otherwise keep them for good.
    pub(super) fn orphan(&self) {
        let mut points = lock(&self.points);
        points.is_orphaned = true;
        let (needed, unused) = points.events.drain(..).partition(|(_, point)| point.marks > 0);
        points.events = needed;
        drop(points);
        drop::<VecDeque<_>>(unused);
    }

    /// The first event at or after `number` that is not known to be complete.
    fn event(&self, number: u64) -> Option<(u64, Arc<PooledEvent<B>>)> {
        let events = &mut lock(&self.points).events;
        let (number, point) =
            events.get_mut(events.partition_point(|(other, _)| *other < number))?;
        Some((*number, point.share()?))
    }

    /// Notes that the stream has finished everything up to `number`, and releases those events.
    ///
    /// # Safety
    /// The back end has said so.
    pub(super) unsafe fn pass(&self, number: u64) {
        let mut points = lock(&self.points);
        // Release, with `passed`. The lock makes us the only writer.
        self.passed.store(number.max(self.passed.load(Relaxed)), Release);
        let count = points.events.partition_point(|(other, _)| *other <= number);
        let done: Vec<_> = points.events.drain(..count).collect();
        drop(points);
        for event in
            done.iter().filter_map(|(_, point)| point.owned.as_ref().or(point.shared.as_deref()))
        {
            // SAFETY: it was recorded on this stream, no later than `number`.
            unsafe { event.assume_complete() };
        }
        drop_without_waiting(done);
    }

    /// Finds out whether `number` has passed, by putting `question` to its event if need be.
    /// Without an event at or after it, the answer is no.
    pub(super) fn ask(
        &self,
        number: u64,
        question: impl FnOnce(&PooledEvent<B>) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let found = self.event(number);
        let answer = match &found {
            _ if self.passed() >= number => Ok(true),
            None => Ok(false),
            Some((number, event)) => question(event).inspect(|&is_complete| {
                if is_complete {
                    // SAFETY: the event of this number is complete.
                    unsafe { self.pass(*number) };
                }
            }),
        };
        drop_without_waiting(found);
        answer
    }

    pub(super) fn synchronize(&self, number: u64) -> Result<bool, Error> {
        self.ask(number, |event| event.synchronize().map(|()| true))
    }

    /// Refuses a call while our stream is capturing.
    pub(super) fn check_uncaptured(&self) -> Result<(), Error> {
        self.backend.capture(&self.stream)?.map_or(Ok(()), |_| Err(Error::Captured))
    }
}

/// Describes a stream that is about to be used outside any capture.
pub(super) fn uncaptured<B: Backend>(backend: &B, stream: &B::Stream) -> Result<StreamInfo, Error> {
    let info = backend.stream_info(stream)?;
    info.capture.map_or(Ok(info), |_| Err(Error::Captured))
}
