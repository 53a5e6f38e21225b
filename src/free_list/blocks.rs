//! The blocks of one list, which own its items.

use std::ptr::NonNull;

use super::magazine::Token;
use super::{Node, Source};

pub(super) struct Block<S: Source> {
    /// A leaked box. Leases point into it.
    pub(super) nodes: NonNull<[Node<S>]>,
    pub(super) handle: S::Block,
}

impl<S: Source> Block<S> {
    pub(super) fn tokens(&self) -> Vec<Token> {
        // SAFETY: each offset is within `nodes`.
        let token = |offset| unsafe { self.nodes.cast::<Node<S>>().add(offset) }.cast();
        (0..self.nodes.len()).map(token).collect()
    }

    /// # Safety
    /// Nothing will touch this block's nodes again.
    pub(super) unsafe fn destroy(self, source: &S) -> Result<(), S::Error> {
        // SAFETY: this is the box that was leaked for the block, and it is unused.
        let nodes = unsafe { Box::from_raw(self.nodes.as_ptr()) };
        source.destroy(self.handle, nodes.into_iter().map(|node| node.item).collect())
    }
}

pub(super) struct Blocks<S: Source> {
    /// Nodes name their block by index, so a trimmed block leaves a gap.
    slots: Vec<Option<Block<S>>>,
    gaps: Vec<usize>,
    /// Blocks that a trim has taken out of use, and has yet to destroy. Growth takes these first.
    pub(super) condemned: Vec<Block<S>>,
}

impl<S: Source> Blocks<S> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), gaps: Vec::new(), condemned: Vec::new() }
    }

    /// Puts a block into use, and tells its nodes its index.
    ///
    /// # Safety
    /// Nobody else is using its nodes.
    pub(super) unsafe fn insert(&mut self, mut block: Block<S>) -> &Block<S> {
        let index = self.gaps.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        debug_assert!(self.slots[index].is_none(), "a gap holds no block");
        // SAFETY: the caller's promise.
        unsafe { block.nodes.as_mut() }.iter_mut().for_each(|node| node.block = index);
        self.slots[index].insert(block)
    }

    /// Takes the block with that index out of use, if there is one.
    pub(super) fn condemn(&mut self, index: usize) {
        if let Some(block) = self.slots[index].take() {
            self.gaps.push(index);
            self.condemned.push(block);
        }
    }

    /// The number of items at each index.
    pub(super) fn sizes(&self) -> Vec<usize> {
        self.slots.iter().map(|slot| slot.as_ref().map_or(0, |block| block.nodes.len())).collect()
    }

    pub(super) fn in_use(&mut self) -> impl Iterator<Item = &mut Block<S>> {
        self.slots.iter_mut().flatten()
    }

    pub(super) fn into_all(self) -> impl Iterator<Item = Block<S>> {
        self.slots.into_iter().flatten().chain(self.condemned)
    }
}
