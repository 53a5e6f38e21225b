//! Waiting in line for an item.
//!
//! A release does not wake waiters, because checking for them would slow every release. The first
//! waiter polls instead, as it must anyway for items that the device frees.
//!
//! A thread that releases an item and acquires again at once could then keep that item for ever. But
//! the waiter's failed search leaves every magazine exposed, which sends all other acquires down the
//! cold path. There they give whatever they find to the line before they keep anything.

use std::time::Duration;

use super::gather::Gather;
use super::line::Standing;
use super::search::Search;
use super::{FreeList, Lease, Source};
use crate::sync::{LOOK_AROUND_EVERY, Pace};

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
        // Those who are already in line are served first.
        while let Some(lease) = self.look()? {
            if let Some(lease) = self.waiters.offer(lease) {
                return Ok(Some(lease));
            }
        }
        let mut place = self.waiters.join();
        let (mut standing, mut pace) = (place.standing(), Pace::new());
        while standing != Standing::Served {
            match self.serve_first(standing) {
                Ok(true) => standing = place.standing(),
                Ok(false) => {}
                Err(error) => return place.leave().map(Some).ok_or(error),
            }
            let left = limit.saturating_sub(pace.waited());
            if standing == Standing::Served || left.is_zero() {
                break;
            }
            standing = if standing == Standing::Behind {
                let time_out = (limit < Duration::MAX).then_some(left);
                place.sleep_while(standing, LOOK_AROUND_EVERY.into_iter().chain(time_out).min())
            } else if let Some(nap) = pace.nap().filter(|nap| !nap.is_zero()) {
                place.sleep_while(standing, Some(nap.min(left)))
            } else {
                pace.pause();
                place.standing()
            };
        }
        Ok(place.leave())
    }

    /// Looks once for an item for the first in line, who may be the caller. Gives whether it found one.
    ///
    /// Those further back look too, in case the first is stuck in a driver or a destructor. They take
    /// only an idle item, so that they cannot get stuck in the same way.
    fn serve_first(&self, standing: Standing) -> Result<bool, S::Error> {
        let is_first = standing == Standing::First;
        if is_first {
            self.source.release_held();
        }
        // Another thread may serve the whole line while we search, and our item then goes back.
        let mut gather = Gather::open(self);
        let found = if is_first { self.look()? } else { self.take_idle() };
        let Some(lease) = found else { return Ok(false) };
        gather.leases.extend(self.waiters.offer(lease));
        Ok(true)
    }

    /// One search. It does not wait for a thread that is resizing or reclaiming, since the caller
    /// has a limit to keep.
    fn look(&self) -> Result<Option<Lease<S>>, S::Error> {
        match self.search() {
            Search::Found(lease) => Ok(Some(lease)),
            Search::Failed(error) => Err(error),
            Search::Exhausted => Ok(None),
            Search::Resizing | Search::Reclaiming => Ok(self.steal()),
        }
    }
}
