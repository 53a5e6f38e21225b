//! The streams that use a block, and the waits that keep them out of each other's way.
//!
//! As with a `Tracked` value, a use is noted before its work is queued, and gets its number when the
//! block next moves on. Two things go further here. Views let several streams work on parts of a block
//! at once, so a use has a range. And some uses cannot be seen when they happen: a launch on a stream
//! that `used_on` named, or a graph's replay. Those never end, so each wait takes a new number.

use std::sync::Arc;

use super::access::{Access, Accesses};
use super::relay::{self, Moment, Runner};
use crate::backend::{Backend, StreamId};
use crate::completion::{Follower, Mark, Marks, Use};
use crate::deferred::ThreadRole;
use crate::error::Error;
use crate::pool::EventPool;
use crate::sync::thread_index;

/// The stream that is about to be given work.
pub(crate) struct Target<'a, B: Backend> {
    pub(crate) stream: &'a B::Stream,
    pub(crate) id: StreamId,
    pub(crate) capture: Option<u64>,
    /// Our hold on it, without which its use cannot be noted.
    pub(crate) follower: Option<&'a Arc<Follower<B>>>,
    /// For a per-thread stream, whose `follower` is its stand-in's: its thread, and its own follower.
    pub(crate) per_thread: Option<(usize, &'a Arc<Follower<B>>)>,
}

impl<'a, B: Backend> Target<'a, B> {
    #[inline]
    pub(crate) fn new(
        stream: &'a B::Stream,
        id: StreamId,
        capture: Option<u64>,
        follower: Option<&'a Arc<Follower<B>>>,
    ) -> Self {
        Self { stream, id, capture, follower, per_thread: None }
    }
}

fn runner<B: Backend>(id: StreamId, follower: &Follower<B>) -> Runner {
    (id, follower.progress().position(0).stream)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// One or more calls that we saw.
    Seen,
    /// Whatever the user launches on a stream that they have named.
    Named,
    /// Work in a capture.
    Captured,
    /// A graph's replays. They run on the stream that began its capture, which may be any that was in it.
    Replayed,
}

/// What is known of a use that we have seen.
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "only some back ends have typed slices")]
pub(crate) enum Seen {
    /// It has been through `order`.
    Ordered,
    /// The same, for a copy that is queued before this thread orders any other stream after it.
    OrderedCopy,
    /// It may run at the same time as earlier uses.
    Unordered,
}

struct Entry<B: Backend> {
    at: Use<B>,
    stream: StreamId,
    per_thread: Option<(usize, Arc<Follower<B>>)>,
    accesses: Accesses,
    kind: Kind,
    /// The capture that it was last noted in. A named stream keeps its first.
    capture: Option<u64>,
    /// It is a read that comes after every write that we have seen.
    follows_writes: bool,
    /// If it is one copy, which was queued before its thread did anything else: when that was.
    queued: Option<Moment>,
}

impl<B: Backend> Entry<B> {
    fn is_queued_before(&self, next: &Access) -> bool {
        self.kind == Kind::Seen
            && (self.accesses.are_queued_before(next) || self.at.number.is_some())
    }

    /// A stand-in orders every thread's stream, so a per-thread stream's own thread does without it.
    fn follower(&self) -> &Arc<Follower<B>> {
        match &self.per_thread {
            Some((thread, own)) if *thread == thread_index() && ThreadRole::may_record() => own,
            _ => &self.at.follower,
        }
    }

    /// A mark that covers it. The number is kept only if no more of the use can be to come.
    fn mark(&mut self, next: &Access) -> Result<Mark<B>, Error> {
        if let Some(number) = self.at.number {
            return Ok(Mark::at(&self.at.follower, number));
        }
        let mark = Mark::at(self.follower(), self.follower().issue()?);
        if mark.follower.info.is_per_thread {
            // No other thread could record it later.
            mark.follower.cover(mark.number)?;
        }
        if self.is_queued_before(next) {
            self.at.number = Some(mark.number);
            if self.per_thread.is_some() {
                self.at.follower = Arc::clone(&mark.follower);
            }
        }
        Ok(mark)
    }

    fn mark_at_drop(&mut self) -> Mark<B> {
        let is_direct = self.at.number.is_some() || self.follower().info.is_per_thread;
        let direct = is_direct.then(|| self.mark(&Access::ANY).ok()).flatten();
        direct.unwrap_or_else(|| Mark::for_block(&self.at.follower))
    }

    fn has_passed(&self) -> bool {
        self.at.number.is_some_and(|number| self.at.follower.progress().passed() >= number)
    }

    fn order_before(
        &mut self,
        then: &Target<'_, B>,
        access: &Access,
        events: &EventPool<B>,
    ) -> Result<(), Error> {
        if self.stream == then.id || self.has_passed() {
            return Ok(());
        }
        if then.capture.is_some() {
            return self.order_before_capture(then, access, events);
        }
        let next = then.follower.map(|follower| runner(then.id, follower));
        if self.queued.zip(next).is_some_and(|(queued, next)| queued.is_relayed(self.stream, next))
        {
            return Ok(());
        }
        let (is_of_now, first) = (self.at.number.is_none(), runner(self.stream, &self.at.follower));
        let follower = self.follower();
        if is_of_now && access.is_write && !follower.backend().is_capturing(follower.stream())? {
            // The write is about to take its place, so nobody will want this event again.
            events.order(follower.stream(), then.stream)?;
        } else {
            self.mark(access)?.enqueue_wait(then.stream)?;
        }
        if let Some(next) = next.filter(|_| is_of_now) {
            relay::note_wait(first, next);
        }
        Ok(())
    }

    #[cold]
    fn order_before_capture(
        &mut self,
        then: &Target<'_, B>,
        access: &Access,
        events: &EventPool<B>,
    ) -> Result<(), Error> {
        let has_event =
            self.at.number.is_some_and(|it| self.at.follower.progress().covered() >= it);
        if !has_event && self.follower().capture()? == then.capture {
            return events.order(self.follower().stream(), then.stream);
        }
        // A graph cannot wait for work outside it, so the host does.
        self.mark(access)?.synchronize()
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
            // A `Captured` entry orders only work in the same capture. Its `Replayed` twin orders all other work.
            Kind::Captured if it.capture != then.capture => false,
            Kind::Replayed if it.capture == then.capture => false,
            _ => it.accesses.all.conflicts_with(access),
        };
        self.0.iter_mut().filter(is_needed).try_for_each(|it| it.order_before(then, access, events))
    }

    /// Notes a stream on which the user may queue any use at any time.
    pub(crate) fn name(&mut self, on: &Target<'_, B>) {
        self.add(on, &Access::ANY, Kind::Named, (false, None));
    }

    /// Notes a use that is about to be queued, if we hold its stream.
    pub(crate) fn note(&mut self, on: &Target<'_, B>, access: &Access, seen: Seen) {
        if on.capture.is_some() {
            return self.note_captured(on, access);
        }
        let is_ordered = seen != Seen::Unordered && on.follower.is_some();
        if access.is_write {
            self.0.retain(|it| {
                !(is_ordered && it.kind == Kind::Seen && access.covers(&it.accesses.all))
            });
            self.0.iter_mut().for_each(|it| it.follows_writes = false);
        }
        let mut writes =
            self.0.iter().filter(|it| it.kind == Kind::Seen && it.accesses.all.is_write);
        let is_before = |it: &Entry<B>| {
            it.is_queued_before(access) && (it.stream == on.id || it.accesses.all.overlaps(access))
        };
        let follows_writes = is_ordered && !access.is_write && writes.all(is_before);
        let queued = (seen == Seen::OrderedCopy).then(Moment::now).flatten();
        self.add(on, access, Kind::Seen, (follows_writes, queued));
    }

    #[cold]
    fn note_captured(&mut self, on: &Target<'_, B>, access: &Access) {
        let is_like = |it: &Entry<B>| {
            (it.kind, it.capture, it.accesses.all.is_write)
                == (Kind::Captured, on.capture, access.is_write)
        };
        let has_replays = self
            .0
            .iter()
            .any(|it| is_like(it) && !it.accesses.is_mixed && it.accesses.all.covers(access));
        self.add(on, access, Kind::Captured, (false, None));
        if has_replays {
            return;
        }
        self.add(on, access, Kind::Replayed, (false, None));
        for other in
            Follower::<B>::all_in_capture(on.capture).iter().filter(|it| it.info.id != on.id)
        {
            let on = Target::new(&**other.stream(), other.info.id, on.capture, Some(other));
            self.add(&on, access, Kind::Replayed, (false, None));
        }
    }

    /// The graphs have gone, and so their replays have finished.
    pub(super) fn forget_replays(&mut self) {
        self.0.retain(|it| !matches!(it.kind, Kind::Captured | Kind::Replayed));
    }

    fn add(
        &mut self,
        on: &Target<'_, B>,
        access: &Access,
        kind: Kind,
        (follows_writes, queued): (bool, Option<Moment>),
    ) {
        let Some(follower) = on.follower else { return };
        // Each live timeline has its own entry, because another handle to the stream may go first.
        let is_same = |it: &&mut Entry<B>| {
            let is_replaceable = || it.per_thread.is_some() || it.at.follower.has_lost_timeline();
            (it.stream, it.kind, it.accesses.all.is_write) == (on.id, kind, access.is_write)
                && (Arc::ptr_eq(&it.at.follower, follower) || is_replaceable())
        };
        if let Some(entry) = self.0.iter_mut().find(is_same) {
            entry.accesses.add(access);
            entry.follows_writes |= follows_writes;
            (entry.at.number, entry.queued) = (None, None);
            if kind != Kind::Named {
                entry.capture = on.capture;
            }
            if !Arc::ptr_eq(&entry.at.follower, follower) {
                entry.at = Use::on(follower);
            }
            return;
        }
        if self.0.len() == self.0.capacity() && !self.0.is_empty() && ThreadRole::may_record() {
            self.0.retain(|it| !it.at.is_over_for_good());
            // Room for as many again keeps the pruning linear overall.
            self.0.reserve(self.0.len());
        }
        self.0.push(Entry {
            at: Use::on(follower),
            stream: on.id,
            per_thread: on.per_thread.map(|(thread, own)| (thread, Arc::clone(own))),
            accesses: Accesses::new(access),
            kind,
            capture: on.capture,
            follows_writes,
            queued,
        });
    }

    /// Marks for the uses that conflict with `access`, and with `with_reads` for every read of it too.
    pub(crate) fn marks(&mut self, access: &Access, with_reads: bool) -> Result<Marks<B>, Error> {
        let is_wanted = |it: &&mut Entry<B>| {
            let is_in_the_way = it.accesses.all.conflicts_with(access)
                || (with_reads && it.accesses.all.overlaps(access));
            is_in_the_way && it.kind != Kind::Captured && !it.has_passed()
        };
        self.0.iter_mut().filter(is_wanted).map(|it| it.mark(access)).collect()
    }

    /// The streams that the user has named.
    pub(crate) fn named(&self) -> impl Iterator<Item = (StreamId, &Arc<Follower<B>>)> {
        self.0.iter().filter(|it| it.kind == Kind::Named).map(|it| (it.stream, &it.at.follower))
    }

    /// Whether every graph that uses the block is known to be replayed on that stream.
    pub(crate) fn is_replayed_only_on(&self, stream: StreamId) -> bool {
        let mut replays = self.0.iter().filter(|it| it.kind == Kind::Replayed).peekable();
        replays.peek().is_some() && replays.all(|it| it.stream == stream)
    }

    /// Makes `then` wait for the other streams of its own capture, whose uses it then covers.
    pub(super) fn join(&mut self, then: &Target<'_, B>, events: &EventPool<B>) {
        self.0.retain(|it| {
            let is_captured = || matches!(it.follower().capture(), Ok(it) if it == then.capture);
            let join = || events.order(it.follower().stream(), then.stream).is_ok();
            !(it.stream == then.id || it.kind == Kind::Replayed || (is_captured() && join()))
        });
    }

    /// What a dropped block must wait for, besides `own`. A graph holds the blocks that it uses, so
    /// captured work needs no mark, unless the block is a capture's own and could be reused there.
    pub(super) fn marks_at_drop(
        &mut self,
        own: Option<StreamId>,
        is_captures_own: bool,
    ) -> Marks<B> {
        let are_writes_covered = self.0.iter().any(|it| it.follows_writes);
        let is_covered = |it: &Entry<B>| match it.kind {
            Kind::Seen => it.has_passed() || (it.accesses.all.is_write && are_writes_covered),
            Kind::Named => {
                let is_still_captured =
                    || matches!(it.follower().capture(), Ok(now) if now == it.capture);
                !is_captures_own && it.capture.is_some() && is_still_captured()
            }
            Kind::Captured => !is_captures_own,
            Kind::Replayed => true,
        };
        let uncovered = self.0.iter_mut().filter(|it| Some(it.stream) != own && !is_covered(it));
        uncovered.map(Entry::mark_at_drop).collect()
    }
}
