//! The choice between growing and stealing, when a thread has run dry but others have idle items.
//!
//! Growing is what makes threads independent: once each has its own items, all take the warm path.
//! But every cache can sit on two magazines, so growth alone would make hundreds of items for each
//! thread. The list therefore grows only up to an allowance, and steals beyond it.
//!
//! Every number here is a hint. A wrong one costs a theft or a block, never correctness.

use super::depot::Depot;
use super::magazine::Token;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicUsize, GROWTH_ALLOWANCE};

/// Counting idle items reads every magazine. Above this many, a count before each theft would cost
/// more than the block that it saves.
const MAGAZINES_WORTH_COUNTING: u32 = 256;

pub(super) struct Thrift {
    /// The most items that a count has found in use, since the last trim.
    peak: AtomicUsize,
    /// Thefts made because the list was over its allowance.
    forced_thefts: AtomicUsize,
    /// How many more times a list that is allowed to grow may steal instead. Each new item adds one.
    credit: AtomicUsize,
}

impl Thrift {
    pub(super) fn new() -> Self {
        let [peak, forced_thefts, credit] = [0; 3].map(AtomicUsize::new);
        Self { peak, forced_thefts, credit }
    }

    pub(super) fn note_growth(&self, items: usize) {
        self.credit.fetch_add(items, Relaxed);
    }

    pub(super) fn note_trim(&self, items_left: usize) {
        self.credit.fetch_min(items_left, Relaxed);
        self.peak.store(0, Relaxed);
    }

    /// Gives `None` if the list should try to grow.
    pub(super) fn steal_instead_of_growing(
        &self,
        depot: &Depot,
        max_items: usize,
    ) -> Option<Token> {
        let total = depot.total.load(Relaxed);
        if total == max_items {
            return None;
        }
        if self.is_over_allowance(depot, total) {
            let token = depot.steal();
            if token.is_none() {
                self.peak.fetch_max(total, Relaxed);
            }
            return token;
        }
        // Say one thread's cache holds all of a prewarmed list. The others should steal their share
        // rather than call the driver. But if one thread only acquires and another only releases,
        // that would go on for ever, so it is rationed. When the credit is spent the list grows,
        // until it has enough items for whole magazines to travel between the two.
        let is_worthwhile = self.credit.load(Relaxed) > 0
            && depot.magazines() <= MAGAZINES_WORTH_COUNTING
            && depot.idle() * 2 > total;
        if !is_worthwhile {
            return None;
        }
        self.credit.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(1)).ok()?;
        depot.steal()
    }

    fn is_over_allowance(&self, depot: &Depot, total: usize) -> bool {
        let exceeds = || total > GROWTH_ALLOWANCE * (self.peak.load(Relaxed) + depot.residents());
        if !exceeds() {
            return false;
        }
        // The peak may be out of date, but counting reads every magazine. With n magazines we
        // count once in n thefts, so that the average theft costs the same however many there are.
        let thefts = self.forced_thefts.fetch_add(1, Relaxed);
        if thefts.is_multiple_of(depot.magazines().max(1) as usize) {
            // A count misses an item that moves to a magazine which it has already read. That would
            // inflate the peak, so we take the larger of two counts.
            let idle = depot.idle().max(depot.idle());
            self.peak.fetch_max(total.saturating_sub(idle), Relaxed);
        }
        exceeds()
    }
}
