//! Values that are handed out again only after the device has finished with them.
//!
//! Both recyclers are one mechanism: values have sizes, and the sizes share a budget. A value that is
//! not on loan lies in the shard of the thread that last took it, either idle or behind its fences.
//!
//! # One take, from start to end
//!
//! A thread first looks in its own shard, unless somebody is already waiting. In a steady loop it finds
//! the value that it used some launches ago, whose mark has passed, and it is done: it has taken one
//! uncontended lock and called no driver. Failing that, it asks the shard's oldest fences.
//!
//! If none has finished, it joins the line of takers, and from here on it no longer helps itself.
//! Whichever thread holds the line's lock serves the line from the front, and leaves each taker a
//! grant. That is a value from any shard if there is one. Otherwise, if the budget has room or idle
//! values of other sizes can make some, it is a permit to run the factory. Otherwise, if a fence is
//! failing, it is that error. Serving on behalf of others is what keeps the order fair: a task that its
//! executor has yet to run still gets its value, and holds up nobody behind it.
//!
//! A taker with no grant has to wait, and fences do not say when they finish, so somebody must poll.
//! The first in line does, and the rest sleep. If the first is a task, its reactor polls in its place.
//! A loan that ends meanwhile serves the line too, and tells the first to look again.
//!
//! The taker picks up its grant with the lock, and acts on it without. So the factory, like every
//! destructor, runs with no lock held, and while it does, values that come free still go to the takers
//! behind. A take that is cancelled hands back whatever it had been granted.

mod held;
mod lender;
mod plain;
mod recycled;
mod shard;
mod sized;
mod store;
mod takers;
mod taking;

pub use lender::RecyclerStats;
pub use plain::Recycler;
pub use recycled::Recycled;
pub use sized::SizedRecycler;
