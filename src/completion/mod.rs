//! Learning that work has finished, without asking about every event.

mod fence;
mod fn_fence;
mod reactor;
mod recycler;
mod timeline;
mod tracked;
mod uses;

pub use fence::Fence;
#[allow(unused_imports, reason = "only some back ends have fences of their own")]
pub(crate) use fence::{Private, Sealed};
pub use fn_fence::FnFence;
pub use reactor::{Completion, Reactor, ReactorBuilder, ReactorStats};
pub use recycler::{Recycled, Recycler, RecyclerStats, SizedRecycler};
#[allow(unused_imports, reason = "only some back ends have typed slices")]
pub(crate) use timeline::{AllOf, Follower, Marks};
pub use timeline::{Mark, Timeline};
pub use tracked::Tracked;
pub(crate) use uses::Use;
