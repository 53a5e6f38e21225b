//! Pooled memory as typed slices that cudarc accepts, and that order their own uses.
//!
//! `part` has all that they do. `device` and `pinned` only give it cudarc's shapes, and `views` is the
//! arithmetic that both kinds share.

mod device;
mod other_contexts;
mod part;
mod pinned;
mod views;

pub use device::{PooledSlice, PooledView, PooledViewMut};
pub use pinned::{PinnedSlice, PinnedView, PinnedViewMut};
