//! The streams that use a block, and the waits that keep them out of each other's way.
//!
//! As with a `Tracked` value, a use is noted before its work is queued, and gets its number when the
//! block next moves on. Two things go further here. Views let several streams work on parts of a block
//! at once, so a use has a range. And some uses cannot be seen when they happen: a launch on a stream
//! that `used_on` named, or a graph's replay. Those never end, so each wait takes a new number.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Backend, StreamId};
use crate::completion::{Follower, Mark, Marks, Use};
use crate::error::Error;
use crate::pool::EventPool;

/// The part of a block that some work touches, and how. The caller has borrowed that part to match.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) range: Range<usize>,
    pub(crate) is_write: bool,
}

impl Access {
    pub(crate) const ANY: Self = Self { range: 0..usize::MAX, is_write: true };

    fn overlaps(&self, other: &Self) -> bool {
        self.range.start < other.range.end && other.range.start < self.range.end
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_write || other.is_write) && self.overlaps(other)
    }

    /// Whether our borrow shows that all of an earlier use has been queued.
    fn outranks(&self, earlier: &Self) -> bool {
        let covers = self.range.start <= earlier.range.start && earlier.range.end <= self.range.end;
        covers && (self.is_write || earlier.is_write)
    }
}

/// The stream that is about to be given work.
pub(crate) struct Target<'a, B: Backend> {
    pub(crate) stream: &'a B::Stream,
    pub(crate) id: StreamId,
    pub(crate) capture: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// One or more calls that we saw.
    Seen,
    /// Whatever the user launches on a stream that they have named.
    Named,
    /// The replays of a graph.
    Replayed,
}

struct Entry<B: Backend> {
    at: Use<B>,
    /// A per-thread stream's follower is its stand-in's, so the stream is named here.
    stream: StreamId,
    access: Access,
    kind: Kind,
    /// The capture that it was first noted in.
    capture: Option<u64>,
    /// It is a read that comes after every write that we have seen.
    follows_writes: bool,
}

impl<B: Backend> Entry<B> {
    /// A mark that covers it. The number is kept only if no more of the use can be to come.
    fn mark(&mut self, next: &Access) -> Result<Mark<B>, Error> {
        let number = if self.kind == Kind::Seen && next.outranks(&self.access) {
            self.at.end()?
        } else {
            self.at.number.map_or_else(|| self.at.follower.issue(), Ok)?
        };
        Ok(Mark::at(&self.at.follower, number))
    }

    fn has_passed(&self) -> bool {
        self.at.number.is_some_and(|number| self.at.follower.progress().passed() >= number)
    }

    fn order_before(
        &mut self,
        (then, access): (&Target<'_, B>, &Access),
        events: &EventPool<B>,
    ) -> Result<(), Error> {
        match then.capture {
            _ if self.stream == then.id || self.has_passed() => Ok(()),
            None => self.mark(access)?.enqueue_wait(then.stream),
            Some(_) if self.at.follower.capture()? == then.capture => {
                events.order(self.at.follower.stream(), then.stream)
            }
            // A graph cannot wait for work outside it, so the host does.
            Some(_) => self.mark(access)?.synchronize(),
        }
    }
}

/// One entry for each stream and kind of use, whose range grows to span all such uses.
pub(crate) struct Uses<B: Backend>(Vec<Entry<B>>);

#[allow(dead_code, reason = "only some back ends have typed slices")]
impl<B: Backend> Uses<B> {
    pub(super) const fn none() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes later work on `then` wait for the uses that conflict with it. The user orders launches
    /// on named streams among themselves, so `is_named` leaves those out.
    pub(crate) fn order(
        &mut self,
        then: &Target<'_, B>,
        access: &Access,
        is_named: bool,
        events: &EventPool<B>,
    ) -> Result<(), Error> {
        let follows_writes =
            !access.is_write && self.0.iter().any(|it| it.follows_writes && it.stream == then.id);
        let is_needed = |it: &&mut Entry<B>| match it.kind {
            Kind::Seen if follows_writes => false,
            Kind::Named if is_named => false,
            _ => it.access.conflicts_with(access),
        };
        self.0
            .iter_mut()
            .filter(is_needed)
            .try_for_each(|it| it.order_before((then, access), events))
    }

    /// Notes a use. One that we have seen has been through `order`.
    pub(crate) fn note(
        &mut self,
        follower: &Arc<Follower<B>>,
        on: &Target<'_, B>,
        access: &Access,
        kind: Kind,
    ) {
        let is_seen = |it: &Entry<B>| it.kind == Kind::Seen;
        if kind == Kind::Seen && access.is_write {
            self.0.retain(|it| !(is_seen(it) && access.outranks(&it.access)));
            self.0.iter_mut().for_each(|it| it.follows_writes = false);
        }
        let mut writes = self.0.iter().filter(|it| is_seen(it) && it.access.is_write);
        let follows_writes = (kind, access.is_write) == (Kind::Seen, false)
            && writes.all(|it| it.stream == on.id || it.access.overlaps(access));
        // Each live timeline has its own entry, because another handle to the stream may go first.
        let is_same = |it: &&mut Entry<B>| {
            (it.stream, it.kind, it.access.is_write) == (on.id, kind, access.is_write)
                && (Arc::ptr_eq(&it.at.follower, follower) || it.at.follower.has_lost_timeline())
        };
        if let Some(entry) = self.0.iter_mut().find(is_same) {
            let (old, new) = (&entry.access.range, &access.range);
            entry.access.range = old.start.min(new.start)..old.end.max(new.end);
            entry.follows_writes |= follows_writes;
            entry.at.number = None;
            if !Arc::ptr_eq(&entry.at.follower, follower) {
                entry.at = Use::on(follower);
            }
            return;
        }
        if self.0.len() == self.0.capacity() && !self.0.is_empty() {
            self.0.retain(|it| !it.at.is_over_for_good());
            // Room for as many again keeps the pruning linear overall.
            self.0.reserve(self.0.len());
        }
        let (at, access, capture) = (Use::on(follower), access.clone(), on.capture);
        self.0.push(Entry { at, stream: on.id, access, kind, capture, follows_writes });
    }

    /// Marks for the uses that conflict with `access`, or with `is_total` for all that it overlaps.
    pub(crate) fn marks(&mut self, access: &Access, is_total: bool) -> Result<Marks<B>, Error> {
        let is_wanted = |it: &&mut Entry<B>| {
            let is_in_the_way = it.access.conflicts_with(access);
            (is_in_the_way || (is_total && it.access.overlaps(access))) && !it.has_passed()
        };
        self.0.iter_mut().filter(is_wanted).map(|it| it.mark(access)).collect()
    }

    /// The streams that the user has named.
    pub(crate) fn named(&self) -> impl Iterator<Item = (StreamId, &Arc<Follower<B>>)> {
        self.0.iter().filter(|it| it.kind == Kind::Named).map(|it| (it.stream, &it.at.follower))
    }

    /// The streams whose captures have used the block.
    pub(crate) fn replayed_on(&self) -> impl Iterator<Item = StreamId> {
        self.0.iter().filter(|it| it.kind == Kind::Replayed).map(|it| it.stream)
    }

    /// Makes `then` wait for the other streams of its own capture, whose uses it then covers.
    pub(super) fn join(&mut self, then: &Target<'_, B>, events: &EventPool<B>) {
        self.0.retain(|it| {
            let is_captured = || matches!(it.at.follower.capture(), Ok(it) if it == then.capture);
            let join = || events.order(it.at.follower.stream(), then.stream).is_ok();
            !(it.stream == then.id || (is_captured() && join()))
        });
    }

    /// What a dropped block must wait for, besides `own`. With `is_in_graphs`, each graph that has
    /// used it holds it, so captured work needs no mark.
    pub(super) fn marks_at_drop(&self, own: Option<StreamId>, is_in_graphs: bool) -> Marks<B> {
        let are_writes_covered = self.0.iter().any(|it| it.follows_writes);
        let is_covered = |it: &Entry<B>| match it.kind {
            Kind::Seen => it.has_passed() || (it.access.is_write && are_writes_covered),
            Kind::Named => {
                let is_still_captured =
                    || matches!(it.at.follower.capture(), Ok(now) if now == it.capture);
                is_in_graphs && it.capture.is_some() && is_still_captured()
            }
            Kind::Replayed => is_in_graphs,
        };
        let mark = |Entry { at, .. }: &Entry<B>| {
            at.number.map_or_else(|| Mark::at_drop(&at.follower), |it| Mark::at(&at.follower, it))
        };
        self.0.iter().filter(|it| Some(it.stream) != own && !is_covered(it)).map(mark).collect()
    }
}
