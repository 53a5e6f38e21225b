//! The acquire path, from the thread's own magazine down to refusal.

use super::active;
use super::cache::Cache;
use super::magazine::Token;
use super::resize::Growth;
use super::{FreeList, Lease, Reclaim, Source};
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, Pace};

/// Counting idle items reads every magazine. Above this many, that would make growth quadratic,
/// and what threads keep to themselves is a small share of the list anyway.
const MAGAZINES_WORTH_COUNTING: u32 = 256;

impl<S: Source> FreeList<S> {
    #[inline(always)]
    pub(crate) fn acquire(&self) -> Result<Lease<S>, S::Error> {
        let shelves = Arc::as_ptr(&self.depot.shelves);
        let token = match active::pop_private(shelves, || self.depot.id.index()) {
            Some(token) => token,
            None => self.find()?,
        };
        // SAFETY: the token was taken out of this list, with its reference.
        Ok(unsafe { Lease::from_token(token) })
    }

    #[cold]
    #[inline(never)]
    fn find(&self) -> Result<Token, S::Error> {
        let depot = &self.depot;
        let mut pace = Pace::new();
        loop {
            // SAFETY: `&self` outlives the call.
            if let Some(token) = unsafe { Cache::with(depot.into(), |cache| cache.pop(depot)) } {
                return Ok(token);
            }
            let reclaimed = self.source.reclaimed();
            let growth = match S::reclaim(self) {
                Reclaim::Released => continue,
                Reclaim::Busy => Growth::Busy,
                Reclaim::Nothing => match self.steal_instead_of_growing() {
                    Some(token) => return Ok(token),
                    None => self.grow(),
                },
            };
            match growth {
                Growth::Grew(token) => return Ok(token),
                Growth::Failed(error) => return depot.steal().ok_or(error),
                Growth::AtCap(epoch) => match depot.steal() {
                    Some(token) => return Ok(token),
                    None if self.still_at_cap(epoch) && self.none_became_ready(reclaimed) => {
                        return Err(self.source.exhausted());
                    }
                    None => {}
                },
                // The other thread is usually about to finish. If it is stuck, idle items must
                // still be served, so this polls rather than queue on its lock.
                Growth::Busy => {
                    if let Some(token) = pace.nap().and_then(|_| depot.steal()) {
                        return Ok(token);
                    }
                    pace.pause();
                }
            }
        }
    }

    /// Whether the items that were set aside when `steal` failed are all still unready.
    fn none_became_ready(&self, reclaimed: usize) -> bool {
        matches!(S::reclaim(self), Reclaim::Nothing) && self.source.reclaimed() == reclaimed
    }

    /// Spreads a mostly idle list over its threads, so that prewarming spares them all the driver.
    /// The credit, one theft for each item made, lets a steady one-way flow grow until whole
    /// magazines carry it.
    fn steal_instead_of_growing(&self) -> Option<Token> {
        let worthwhile = self.theft_credit.load(Relaxed) > 0
            && self.depot.magazines() <= MAGAZINES_WORTH_COUNTING
            && self.idle() * 2 > self.total();
        if !worthwhile {
            return None;
        }
        self.theft_credit.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(1)).ok()?;
        self.depot.steal()
    }
}
