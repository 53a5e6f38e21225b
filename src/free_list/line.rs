//! A first-come, first-served line of sleeping threads.
//!
//! The first in line does the work, and the rest sleep until it leaves. A thread outside the line
//! may also hand the first a gift, which takes it out of the line.

use std::collections::VecDeque;
use std::time::Duration;

use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, AtomicUsize, Condvar, Mutex, OFFER_TRIES, lock, sleep_on, try_lock};

struct Member<T> {
    /// Each has its own, so that a change wakes only those whom it concerns.
    wake: Condvar,
    /// Locked only under the line's lock.
    gift: Mutex<Option<T>>,
}

type Members<T> = VecDeque<Arc<Member<T>>>;

pub(super) struct Line<T> {
    members: Mutex<Members<T>>,
    /// The number of members, for reading without the lock. At worst, a stale value lets a thread
    /// go ahead of the line once.
    len: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Behind,
    First,
    Served,
}

impl<T> Line<T> {
    pub(super) fn new() -> Self {
        Self { members: Mutex::new(VecDeque::new()), len: AtomicUsize::new(0) }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(super) fn join(&self) -> Place<'_, T> {
        let member = Arc::new(Member { wake: Condvar::new(), gift: Mutex::new(None) });
        let mut members = lock(&self.members);
        members.push_back(Arc::clone(&member));
        self.len.store(members.len(), Relaxed);
        Place { line: self, member, has_left: false }
    }

    /// Gives `gift` to the first in line, or back to the caller if there is nobody.
    pub(super) fn offer(&self, gift: T) -> Option<T> {
        if self.is_empty() { Some(gift) } else { self.serve(&mut lock(&self.members), gift) }
    }

    /// Like `offer`, but it keeps the gift rather than wait for a thread that has the lock.
    pub(super) fn try_offer(&self, gift: T) -> Option<T> {
        if self.is_empty() {
            return Some(gift);
        }
        match (0..OFFER_TRIES).find_map(|_| try_lock(&self.members)) {
            Some(mut members) => self.serve(&mut members, gift),
            None => Some(gift),
        }
    }

    fn serve(&self, members: &mut Members<T>, gift: T) -> Option<T> {
        let Some(first) = members.front() else { return Some(gift) };
        let earlier = lock(&first.gift).replace(gift);
        debug_assert!(earlier.is_none(), "a served member has left the line");
        first.wake.notify_one();
        self.remove(members, 0);
        None
    }

    fn remove(&self, members: &mut Members<T>, index: usize) {
        members.remove(index);
        self.len.store(members.len(), Relaxed);
        if let Some(promoted) = members.front().filter(|_| index == 0) {
            promoted.wake.notify_one();
        }
    }
}

/// One thread's place in a line. Dropping it leaves the line, and drops any gift.
pub(super) struct Place<'a, T> {
    line: &'a Line<T>,
    member: Arc<Member<T>>,
    has_left: bool,
}

impl<T> Place<'_, T> {
    pub(super) fn standing(&self) -> Standing {
        self.standing_in(&lock(&self.line.members))
    }

    /// Sleeps for at most `limit` if the standing is still `known`, and gives the new one.
    pub(super) fn sleep_while(&self, known: Standing, limit: Option<Duration>) -> Standing {
        let members = lock(&self.line.members);
        match self.standing_in(&members) {
            standing if standing != known => standing,
            _ => self.standing_in(&sleep_on(&self.member.wake, members, limit)),
        }
    }

    /// Leaves the line, with the gift if one has come.
    pub(super) fn leave(&mut self) -> Option<T> {
        if std::mem::replace(&mut self.has_left, true) {
            return None;
        }
        let mut members = lock(&self.line.members);
        let gift = lock(&self.member.gift).take();
        if gift.is_none() {
            let index = members.iter().position(|member| Arc::ptr_eq(member, &self.member));
            self.line.remove(&mut members, index.expect("only a gift takes a member out"));
        }
        gift
    }

    fn standing_in(&self, members: &Members<T>) -> Standing {
        if members.front().is_some_and(|first| Arc::ptr_eq(first, &self.member)) {
            Standing::First
        } else if lock(&self.member.gift).is_some() {
            Standing::Served
        } else {
            Standing::Behind
        }
    }
}

impl<T> Drop for Place<'_, T> {
    fn drop(&mut self) {
        self.leave();
    }
}
