//! The bare free list, for models that need no events.

use std::time::Duration;

use super::probe::{Block, Held, Probe, Probed};
use crate::free_list::{FreeList, Lease, OpenList, Reclaim, Source, Thoroughness};

#[derive(Debug)]
pub(crate) struct Exhausted;

pub(crate) struct Items;

impl Source for Items {
    type Item = Probe;
    type Block = Block;
    type Error = Exhausted;

    fn create(&self, count: usize) -> Result<(Block, Vec<Probe>), Exhausted> {
        let block = Block::create();
        let items = (0..count).map(|index| block.create_item(index)).collect();
        Ok((block, items))
    }

    fn may_trim(&self, item: &Probe) -> bool {
        item.read();
        true
    }

    fn destroy(&self, block: Block, items: Vec<Probe>) -> Result<(), Exhausted> {
        items.into_iter().for_each(Probe::destroy);
        block.destroy();
        Ok(())
    }

    fn reclaim(_: &FreeList<Self>, _: Thoroughness) -> Reclaim<Self> {
        Reclaim::Nothing
    }

    fn exhausted(&self, _: usize) -> Exhausted {
        Exhausted
    }

    fn check_process(&self) -> Result<(), Exhausted> {
        Ok(())
    }

    fn tear_down(list: Box<FreeList<Self>>) {
        list.destroy_all().unwrap();
    }
}

impl Probed for Lease<Items> {
    fn probe(&self) -> &Probe {
        self
    }
}

pub(crate) struct List(OpenList<Items>);

/// A list with no items yet.
pub(crate) fn list(block_size: usize, max_items: usize) -> List {
    List(OpenList::new(Items, block_size, max_items))
}

impl List {
    /// Grows to the cap, leaving every item on the shelves.
    pub(crate) fn prewarmed(self) -> Self {
        self.0.prewarm(usize::MAX).unwrap();
        self
    }

    pub(crate) fn try_take(&self) -> Option<Held<Lease<Items>>> {
        self.0.acquire().ok().map(Held::new)
    }

    #[track_caller]
    pub(crate) fn take(&self) -> Held<Lease<Items>> {
        self.try_take().expect("exhausted although an item was to be had")
    }

    pub(crate) fn try_take_many(&self, count: usize) -> Option<Vec<Held<Lease<Items>>>> {
        Some(self.0.acquire_many(count).ok()?.into_iter().map(Held::new).collect())
    }

    pub(crate) fn take_within(&self, limit: Duration) -> Option<Held<Lease<Items>>> {
        self.0.acquire_timeout(limit).unwrap().map(Held::new)
    }

    /// Leases every item, and leaves this thread with exposed magazines.
    pub(crate) fn take_all(&self) -> Vec<Held<Lease<Items>>> {
        let until_refused = || std::iter::from_fn(|| self.try_take()).collect::<Vec<_>>();
        // A refusal exposes only the magazines that exist, and a release makes sure of one.
        drop(until_refused());
        until_refused()
    }

    pub(crate) fn trim(&self) -> usize {
        self.0.trim().unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_idle(&self, idle: usize) {
        assert_eq!(self.0.idle(), idle);
        assert_eq!(self.0.total(), super::items_alive());
    }
}
