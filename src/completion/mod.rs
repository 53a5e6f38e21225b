//! Learning that work has finished, without asking about every event.

mod fence;
mod future;
mod held;
mod mailbox;
mod mark;
mod reactor;
mod recycler;
mod timeline;
mod track;

pub use fence::Fence;
pub use future::Completion;
pub use mark::Mark;
pub use reactor::Reactor;
pub use recycler::{Recycled, Recycler};
pub use timeline::Timeline;
