//! One magazine. In each model, only the first thread acts as its keeper.

use std::ptr::NonNull;

use super::magazine::{Keeper, Theft, Token};
use crate::rig::{Data, explore, race, race_three};
use crate::sync::AsymmetricBarrier;

/// A magazine whose tokens are indices into `items`. Pushing or taking one writes to its item.
struct Ring {
    keeper: Keeper,
    items: [Data; 3],
}

impl Ring {
    fn new() -> Self {
        Self { keeper: Keeper::new(0), items: std::array::from_fn(|_| Data::new()) }
    }

    fn push(&self, index: usize) -> bool {
        self.items[index].increment();
        let token = NonNull::new(std::ptr::without_provenance_mut(index + 1)).unwrap();
        self.keeper.borrow().push(token)
    }

    fn claim(&self, token: Token) -> usize {
        let index = token.addr().get() - 1;
        self.items[index].increment();
        index
    }

    fn pop(&self) -> Option<usize> {
        self.keeper.borrow().pop(AsymmetricBarrier::new(), || true).map(|token| self.claim(token))
    }

    fn expose(&self) {
        if let Some(warning) = self.keeper.magazine().warn() {
            assert!(AsymmetricBarrier::new().heavy());
            self.keeper.magazine().expose(warning);
        }
    }

    fn steal(&self) -> Option<usize> {
        match self.keeper.magazine().steal() {
            Theft::Took(token) => Some(self.claim(token)),
            Theft::Empty(_) | Theft::Private => None,
        }
    }

    fn expose_and_steal(&self) -> Option<usize> {
        self.expose();
        self.steal()
    }

    /// Checks that what was taken and what is left make up the first `count` items, once each.
    fn assert_accounts_for(&self, taken: &[Option<usize>], count: usize) {
        let left = std::iter::from_fn(|| self.pop());
        let mut all: Vec<usize> = taken.iter().flatten().copied().chain(left).collect();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..count));
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_thief_learns_of_an_item_from_any_store_of_the_keeper() {
    let stolen = explore(3, || {
        let ring = Ring::new();
        let keeper = || {
            assert!(ring.push(0) && ring.push(1));
            ring.pop()
        };
        let (popped, stolen) = race(keeper, || ring.expose_and_steal());
        ring.assert_accounts_for(&[popped, stolen], 2);
        stolen
    });
    assert_eq!(stolen, [None, Some(0), Some(1)]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_thief_relies_on_the_fence_of_another() {
    let stolen = explore(3, || {
        let ring = Ring::new();
        assert!(ring.push(0));
        let (popped, (), stolen) = race_three(|| ring.pop(), || ring.expose(), || ring.steal());
        ring.assert_accounts_for(&[popped, stolen], 1);
        stolen
    });
    assert_eq!(stolen, [None, Some(0)]);
}

#[test]
fn a_thief_sees_the_pops_of_a_keeper_that_exposes_its_own_magazine() {
    let stolen = explore(3, || {
        let ring = Ring::new();
        assert!(ring.push(0) && ring.push(1));
        let keeper = || {
            let popped = ring.pop();
            ring.keeper.borrow().expose();
            popped
        };
        let (popped, [first, second]) = race(keeper, || [ring.steal(), ring.steal()]);
        ring.assert_accounts_for(&[popped, first, second], 2);
        first
    });
    assert_eq!(stolen, [None, Some(0)]);
}

#[test]
fn a_push_into_a_full_ring_races_the_theft_that_frees_its_cell() {
    let found_room = explore(4, || {
        let ring = Ring::new();
        assert!(ring.push(0) && ring.push(1));
        let (found_room, stolen) = race(|| ring.push(2), || ring.expose_and_steal());
        assert_eq!(stolen, Some(0));
        ring.assert_accounts_for(&[stolen], 2 + usize::from(found_room));
        found_room
    });
    assert_eq!(found_room, [false, true]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_stale_warning_does_not_expose_a_magazine_that_is_private_again() {
    explore(3, || {
        let ring = Ring::new();
        assert!(ring.push(0) && ring.push(1));
        let keeper = || {
            let (first, second) = (ring.pop(), ring.pop());
            assert!(ring.push(2));
            [first, second, ring.pop()]
        };
        let ([first, second, third], stolen) = race(keeper, || ring.expose_and_steal());
        ring.assert_accounts_for(&[first, second, third, stolen], 3);
    });
}
