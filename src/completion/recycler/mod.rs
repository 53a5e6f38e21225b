//! Values that are handed out again only after the device has finished with them.
//!
//! Both recyclers are one mechanism: values have sizes, and the sizes share a budget. A value that is
//! not on loan lies in a `shard`, idle or behind its fences. A take that its own shard cannot serve
//! joins the `line`, and the `store` grants it a value, a permit to make one, or an error.

mod line;
mod owner;
mod plain;
mod recycled;
mod shard;
mod sized;
mod store;
mod taking;

pub use owner::RecyclerStats;
pub use plain::Recycler;
pub use recycled::Recycled;
pub use sized::SizedRecycler;
