//! Acquiring one item or a batch, from the warm path down to refusal.
//!
//! Threads normally search side by side. When they get in each other's way, by reclaiming at once
//! or by holding parts of batches, they take turns instead, so that each gets an answer soon.
//!
//! # One refusal, from start to end
//!
//! A thread finds its own magazines empty, and the shelves too. It reclaims no parked item, and the
//! list is at its cap, so it cannot grow. It then tries to steal from every magazine, twice over: one
//! look cannot show that all are empty, because an item can move behind it. If nothing moved, there was
//! an instant with no idle item in any magazine.
//!
//! An idle item may still be hidden in another thread's hands, as part of a batch that will itself be
//! refused and put back. So the thread checks that no batch was being gathered during its search. If
//! one was, it searches again, and after 200 µs of that it joins a line. Newcomers leave the list alone
//! while anybody is in that line, so whoever is first soon gets a clean answer.
//!
//! Last, it asks the source whether any leased items are no longer needed, and searches once more.
//! Only then does it refuse.

use super::active;
use super::gather::{Gather, Leases};
use super::line::Standing;
use super::magazine::Token;
use super::search::Search;
use super::{FreeList, Lease, Source};
use crate::sync::{LOOK_AROUND_EVERY, MAGAZINE_CAPACITY, Pace};

enum Outcome<S: Source> {
    Served(Leases<S>),
    Exhausted,
    Failed(S::Error),
}

impl<S: Source> FreeList<S> {
    /// All but the commonest case is out of line, which keeps callers small enough to be inlined.
    #[inline(always)]
    pub(crate) fn acquire(&self) -> Result<Lease<S>, S::Error> {
        match active::pop_from_recent(self.depot.shelves_address()) {
            // SAFETY: the token was taken out of this list, with its reference.
            Some(token) => Ok(unsafe { Lease::from_token(token) }),
            None => self.acquire_after_switch(),
        }
    }

    /// Serves a thread that uses several lists in turn.
    #[inline(never)]
    fn acquire_after_switch(&self) -> Result<Lease<S>, S::Error> {
        match self.acquire_warm() {
            Some(lease) => Ok(lease),
            None => self.acquire_cold(),
        }
    }

    #[inline(always)]
    pub(super) fn acquire_warm(&self) -> Option<Lease<S>> {
        let token = active::switch_and_pop(self.depot.shelves_address(), self.depot.id.index())?;
        // SAFETY: the token was taken out of this list, with its reference.
        Some(unsafe { Lease::from_token(token) })
    }

    #[cold]
    #[inline(never)]
    fn acquire_cold(&self) -> Result<Lease<S>, S::Error> {
        match self.take_cached().and_then(|lease| self.waiters.try_offer(lease)) {
            Some(lease) => Ok(lease),
            None => self.take_or_refuse(1).map(|mut leases| leases.swap_remove(0)),
        }
    }

    /// Takes both items or neither.
    #[inline]
    pub(crate) fn acquire_pair(&self) -> Result<[Lease<S>; 2], S::Error> {
        let mut tokens = [Token::dangling(); 2];
        if self.pop_at_once(&mut tokens) {
            // SAFETY: the tokens were taken out of this list, with their references.
            return Ok(tokens.map(|token| unsafe { Lease::from_token(token) }));
        }
        self.take_or_refuse(2).map(|mut leases| [leases.swap_remove(0), leases.swap_remove(0)])
    }

    /// Takes `count` items or none.
    pub(crate) fn acquire_many(&self, count: usize) -> Result<Vec<Lease<S>>, S::Error> {
        if count > self.max_items {
            return Err(self.source.exhausted(count));
        }
        if count <= MAGAZINE_CAPACITY {
            let mut tokens = vec![Token::dangling(); count];
            if count == 0 || self.pop_at_once(&mut tokens) {
                // SAFETY: the tokens were taken out of this list, with their references.
                return Ok(tokens.into_iter().map(|it| unsafe { Lease::from_token(it) }).collect());
            }
        }
        self.take_or_refuse(count).map(Leases::into_vec)
    }

    /// The warm path of a batch. If it meets a thief it backs off, having hidden several items for a
    /// moment without counting as a gather. At the cap that could get the thief refused, so a list
    /// that cannot grow does without it.
    #[inline(always)]
    fn pop_at_once(&self, tokens: &mut [Token]) -> bool {
        self.total() < self.max_items
            && active::pop_private_many(self.depot.shelves_address(), self.depot.id.index(), tokens)
    }

    #[cold]
    fn take_or_refuse(&self, count: usize) -> Result<Leases<S>, S::Error> {
        let mut outcome = self.take(count);
        // We search again even if the source released nothing. Another thread may have asked just
        // before us, and the items that it set free are idle now.
        if matches!(outcome, Outcome::Exhausted) && self.source.release_held() {
            outcome = self.take(count);
        }
        match outcome {
            Outcome::Served(leases) => Ok(leases),
            Outcome::Exhausted => Err(self.source.exhausted(count)),
            Outcome::Failed(error) => Err(error),
        }
    }

    /// Searches at once if nobody is in line. Otherwise it may take only items that are idle.
    fn take(&self, count: usize) -> Outcome<S> {
        let out_of_turn = if self.turns.is_empty() {
            self.gather(count, false)
        } else if count == 1 || self.total() < self.max_items {
            self.gather_idle(count)
        } else {
            // At the cap, a stream of new batches would spoil every search of the first in line.
            None
        };
        out_of_turn.unwrap_or_else(|| self.take_in_turn(count))
    }

    fn take_in_turn(&self, count: usize) -> Outcome<S> {
        if let Err(error) = self.source.check_process() {
            return Outcome::Failed(error);
        }
        let place = self.turns.join();
        while place.sleep_while(Standing::Behind, LOOK_AROUND_EVERY) == Standing::Behind {
            if let Some(outcome) = self.gather_idle(count) {
                return outcome;
            }
        }
        self.gather(count, true).expect("a thread whose turn it is never gives way")
    }

    /// Searches until it has `count` items or is refused. `None` means that it gave way to others.
    fn gather(&self, count: usize, has_turn: bool) -> Option<Outcome<S>> {
        let mut gather = Gather::of(self, count);
        let mut pace = Pace::new();
        while gather.leases.len() < count {
            let snapshot = gather.snapshot();
            let lease = match self.search() {
                Search::Found(lease) => lease,
                Search::Failed(error) => return Some(Outcome::Failed(error)),
                Search::Exhausted if gather.is_alone_since(snapshot) => {
                    return Some(Outcome::Exhausted);
                }
                // Another gather may hold what we lack, and lack what we hold. If both waited, neither
                // would finish, so a batch puts its items back and joins the line.
                Search::Exhausted if !has_turn && count > 1 => return None,
                // Other threads have spoilt our searches for as long as it is worth spinning.
                Search::Exhausted | Search::Reclaiming if !has_turn && pace.nap().is_some() => {
                    return None;
                }
                // The other thread is usually about to finish. If it is stuck, idle items must
                // still be served, so this polls rather than queue on its lock.
                _ => match pace.nap().and_then(|_| self.steal()) {
                    Some(lease) => lease,
                    None => {
                        if let Err(error) = self.source.check_process() {
                            return Some(Outcome::Failed(error));
                        }
                        pace.pause();
                        continue;
                    }
                },
            };
            // A caller of `acquire_timeout` was here before us, so it gets the item if it waits.
            gather.leases.extend(self.waiters.try_offer(lease));
        }
        Some(Outcome::Served(gather.keep()))
    }

    /// Like `gather`, but it takes only items that are idle, and so needs no lock and no turn.
    fn gather_idle(&self, count: usize) -> Option<Outcome<S>> {
        if count > 1 && self.idle() < count {
            return None;
        }
        let mut gather = Gather::of(self, count);
        while gather.leases.len() < count {
            let lease = self.take_idle()?;
            gather.leases.extend(self.waiters.try_offer(lease));
        }
        Some(Outcome::Served(gather.keep()))
    }
}
