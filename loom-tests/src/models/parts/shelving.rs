//! One shelf.

use super::magazine::Keeper;
use super::shelf::Shelf;
use super::table::Table;
use crate::rig::{Data, explore, race};

/// A shelf whose keepers write to a magazine's `contents` on taking it and before putting it back.
struct Rack {
    table: Table,
    shelf: Shelf,
    contents: [Data; 3],
}

impl Rack {
    fn with(magazines: usize) -> Self {
        let contents = std::array::from_fn(|_| Data::new());
        let rack = Self { table: Table::new(), shelf: Shelf::new(), contents };
        (0..magazines).for_each(|_| rack.put(rack.table.add()));
        rack
    }

    fn put(&self, keeper: Keeper) {
        self.contents[keeper.magazine().index as usize].increment();
        // SAFETY: the rack has only one table.
        unsafe { self.shelf.put(keeper) };
    }

    fn take(&self) -> Option<Keeper> {
        let keeper = self.shelf.take(&self.table)?;
        self.contents[keeper.magazine().index as usize].increment();
        Some(keeper)
    }

    /// Checks that each magazine is either kept or shelved, once.
    fn assert_accounts_for(&self, kept: impl IntoIterator<Item = Option<Keeper>>) {
        let shelved = std::iter::from_fn(|| self.take()).take(self.contents.len() + 1);
        let mut all: Vec<u32> = kept
            .into_iter()
            .flatten()
            .chain(shelved)
            .map(|keeper| keeper.magazine().index)
            .collect();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..self.table.len()));
    }
}

#[test]
fn a_take_sleeps_while_the_same_index_returns_to_the_top() {
    explore(4, || {
        let rack = Rack::with(3);
        let reshuffle = || {
            let (top, second) = (rack.take(), rack.take());
            rack.put(top.unwrap());
            second
        };
        let (ours, theirs) = race(|| rack.take(), reshuffle);
        rack.assert_accounts_for([ours, theirs]);
    });
}

#[test]
fn two_threads_each_put_a_magazine_and_take_one() {
    explore(4, || {
        let rack = Rack::with(0);
        let trade = |magazine| {
            rack.put(magazine);
            Some(rack.take().expect("the shelf has had more puts than takes"))
        };
        let (first, second) = (rack.table.add(), rack.table.add());
        let (ours, theirs) = race(|| trade(first), || trade(second));
        rack.assert_accounts_for([ours, theirs]);
    });
}
