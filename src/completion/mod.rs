//! Learning that work has finished, without asking about every event.

mod fence;
mod reactor;
mod recycler;
mod timeline;

pub use fence::Fence;
pub use reactor::{Completion, Reactor};
pub use recycler::{Recycled, Recycler};
pub use timeline::{Mark, Timeline};
