//! The sizes that all arenas of one store go by.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::fit::{Span, UNIT};

/// A stream's drops share an event until this many bytes of idle pages lack one.
pub(super) const FEW_PAGES: u64 = 8 << 20;
/// A plain allocation is freed only whole, so a request leaves a hole alone if it is this much larger.
const WIDEST_SPLIT: u64 = 8;

pub(super) struct Rules {
    /// The unit in which memory moves between arenas and the driver. It is a power of two.
    pub(super) page: u64,
    pub(super) budget: u64,
    pub(super) is_mapped: bool,
    /// Relaxed, since a stale value only moves a record.
    few_pages: AtomicU64,
}

impl Rules {
    pub(super) fn new(usual_page: u64, is_mapped: bool, budget: u64, most_cached: u64) -> Self {
        // A small limit gets small pages, or a few streams' unused ends would fill it.
        let page = 1 << usual_page.min(budget / 256).min(most_cached / 4).max(UNIT).ilog2();
        Self { page, budget, is_mapped, few_pages: AtomicU64::new(0) }
    }

    /// How many bytes of a stream's idle pages may lack an event.
    #[inline]
    pub(super) fn few_pages(&self) -> u64 {
        self.few_pages.load(Relaxed)
    }

    /// Such pages may pass the budget, so all arenas together get only a small share of it.
    pub(super) fn share_among(&self, arenas: usize) {
        self.few_pages.store(FEW_PAGES.min(self.budget / 64 / arenas.max(1) as u64), Relaxed);
    }

    /// Whether a request should split that hole while there are other ways to serve it.
    #[inline]
    pub(super) fn suits(&self, hole: Span, size: u64) -> bool {
        self.is_mapped || hole.len() / WIDEST_SPLIT <= size.max(self.page)
    }

    #[inline]
    pub(super) fn is_small(&self, size: u64) -> bool {
        size <= self.page / 2
    }
}
