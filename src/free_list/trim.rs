//! Destroying blocks: the idle ones on request, and all of them at the end.

use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::blocks::Blocks;
use super::magazine::Token;
use super::{FreeList, Node, Source};
use crate::sync::Ordering::Relaxed;
use crate::sync::lock;

impl<S: Source> FreeList<S> {
    /// Destroys the blocks whose items are all idle, and returns how many items that was.
    ///
    /// The driver can take long to destroy a block, and as long to create one. So this holds no lock
    /// meanwhile and takes one block at a time, which leaves the rest for an acquire to take back.
    pub(super) fn trim(&self) -> Result<usize, S::Error> {
        let condemned = self.condemn_idle_blocks();
        let (mut freed, mut outcome) = (0, Ok(()));
        for block in std::iter::from_fn(|| lock(&self.blocks).condemned.pop()).take(condemned) {
            freed += block.nodes.len();
            // SAFETY: no item of a condemned block is leased or in a magazine. A thief may have a
            // stale copy of a token, but its swap will fail, and it never dereferences one.
            outcome = outcome.and(unsafe { block.destroy(&self.source) });
        }
        lock(&self.blocks).condemned.shrink_to_fit();
        outcome.map(|()| freed)
    }

    /// Returns the number of condemned blocks, which includes any that another trim has left.
    fn condemn_idle_blocks(&self) -> usize {
        let mut resizing = self.resizing();
        let tokens = self.drain();
        // SAFETY: `drain` made these nodes ours.
        let node = |token: &Token| unsafe { token.cast::<Node<S>>().as_ref() };
        // For each block, count down to the number of its items that are not ours to destroy.
        let mut missing = resizing.blocks.sizes();
        let count = || {
            for node in tokens.iter().map(node).filter(|node| self.source.may_trim(&node.item)) {
                missing[node.block] -= 1;
            }
        };
        // If the source panics, the items go back rather than vanish with the list of tokens.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(count)) {
            // SAFETY: we hold these as leases, and our caller keeps the list alive.
            unsafe { resizing.shelve(tokens) };
            resume_unwind(panic);
        }
        let (doomed, kept): (Vec<Token>, Vec<Token>) =
            tokens.into_iter().partition(|token| missing[node(token).block] == 0);
        // SAFETY: as above.
        unsafe { resizing.shelve(kept) };
        self.ref_count.fetch_sub(doomed.len(), Relaxed);
        self.depot.total.fetch_sub(doomed.len(), Relaxed);
        self.thrift.note_trim(self.total());
        for index in (0..missing.len()).filter(|&index| missing[index] == 0) {
            resizing.blocks.condemn(index);
        }
        resizing.blocks.condemned.len()
    }

    /// Shows `visit` every item, apart from those that a trim has already found fit to destroy.
    ///
    /// # Safety
    /// No lease is left, and no `Detached` is in use.
    pub(crate) unsafe fn for_each(&self, mut visit: impl FnMut(&mut S::Item)) {
        for block in lock(&self.blocks).in_use() {
            // SAFETY: the caller's promise leaves us as the only user of the nodes.
            unsafe { block.nodes.as_mut() }.iter_mut().for_each(|node| visit(&mut node.item));
        }
    }

    /// Destroys every block and returns the first error. Having the box proves that no lease is left.
    pub(crate) fn destroy_all(self: Box<Self>) -> Result<(), S::Error> {
        // If the source panics, leak the rest rather than drop items that it has not destroyed.
        let list = ManuallyDrop::new(self);
        let blocks = mem::replace(&mut *lock(&list.blocks), Blocks::new());
        let mut blocks = ManuallyDrop::new(blocks.into_all());
        // SAFETY: no lease is left, and `detach` forbids touching a `Detached` from here on.
        let outcomes = blocks.by_ref().map(|block| unsafe { block.destroy(&list.source) });
        let outcome = outcomes.fold(Ok(()), Result::and);
        drop((ManuallyDrop::into_inner(blocks), ManuallyDrop::into_inner(list)));
        outcome
    }
}
