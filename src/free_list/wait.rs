//! Waiting in line for an item.
//!
//! A release knows nothing of waiters, so it costs the same with or without them. The first waiter
//! polls instead, as it must anyway for items that the device frees. Its failed search leaves every
//! magazine exposed, which sends all other acquires down the cold path. There they offer whatever
//! they find to the line before they keep anything.

use std::time::Duration;

use super::gather::Gather;
use super::line::{Place, Standing};
use super::search::Search;
use super::{FreeList, Lease, Source};
use crate::sync::{LOOK_AROUND_EVERY, Pace};

/// Their line can be far longer than that of turns.
const WAITERS_LOOK_LESS_OFTEN: u32 = 10;

impl<S: Source> FreeList<S> {
    pub(crate) fn waiting(&self) -> usize {
        self.waiters.len()
    }

    /// Gives `None` if no item came within `limit`.
    #[inline]
    pub(crate) fn acquire_timeout(&self, limit: Duration) -> Result<Option<Lease<S>>, S::Error> {
        if self.waiters.is_empty()
            && let Some(lease) = self.acquire_warm()
        {
            return Ok(Some(lease));
        }
        self.wait_in_line(limit)
    }

    #[cold]
    fn wait_in_line(&self, limit: Duration) -> Result<Option<Lease<S>>, S::Error> {
        self.source.check_process()?;
        while let Some(lease) = self.look()? {
            if let Some(lease) = self.waiters.offer(lease) {
                return Ok(Some(lease));
            }
        }
        let mut place = self.waiters.join();
        let (mut standing, mut pace) = (place.standing(), Pace::new());
        let mut has_slept = false;
        loop {
            if standing == Standing::First {
                self.source.release_held();
                if let Some(lease) = self.look_as_first(&mut place)? {
                    return Ok(Some(lease));
                }
            } else if standing == Standing::Behind && has_slept {
                self.offer_idle_items();
            }
            let left = limit.saturating_sub(pace.waited());
            if standing == Standing::Served || left.is_zero() {
                return Ok(place.leave());
            }
            standing = if standing == Standing::Behind {
                has_slept = true;
                let look_around = LOOK_AROUND_EVERY.map(|period| period * WAITERS_LOOK_LESS_OFTEN);
                let limits = look_around.into_iter().chain((limit < Duration::MAX).then_some(left));
                place.sleep_while(standing, limits.min())
            } else if let Some(nap) = pace.nap().filter(|nap| !nap.is_zero()) {
                place.sleep_while(standing, Some(nap.min(left)))
            } else {
                pace.pause();
                place.standing()
            };
        }
    }

    /// Serves the line from further back, in case the first is stuck in a driver or a destructor.
    fn offer_idle_items(&self) {
        // The line may empty while we hold an item, which then goes back.
        let mut gather = Gather::open(self);
        while gather.leases.is_empty()
            && let Some(lease) = self.take_cached().or_else(|| self.steal())
        {
            gather.leases.extend(self.waiters.offer(lease));
        }
    }

    /// Leaves the line unless it gives `Ok(None)`.
    fn look_as_first(&self, place: &mut Place<'_, Lease<S>>) -> Result<Option<Lease<S>>, S::Error> {
        // A gift may come while we search, and then one of the two items goes back.
        let mut gather = Gather::open(self);
        match self.look() {
            Ok(None) => Ok(None),
            Ok(Some(lease)) => {
                gather.leases.extend(place.leave());
                Ok(Some(lease))
            }
            Err(error) => place.leave().map(Some).ok_or(error),
        }
    }

    fn look(&self) -> Result<Option<Lease<S>>, S::Error> {
        match self.search() {
            Search::Found(lease) => Ok(Some(lease)),
            Search::Failed(error) => Err(error),
            Search::Exhausted => Ok(None),
            Search::Resizing | Search::Reclaiming => Ok(self.steal()),
        }
    }
}
