//! Values that are handed out again only after the device has finished with them.
//!
//! Both recyclers are one mechanism: values have sizes, and the sizes share a budget. One mutex
//! guards the `stock` of values and one line of takes that have to wait.
//!
//! That mutex guards bookkeeping and nothing else. A fence may be a user's closure, and a destructor or
//! the factory may call anything, this very recycler included. So we copy out the fences that are
//! worth asking, ask them unlocked, and come back with the answers. Whatever must be dropped or woken
//! is likewise set aside until the lock is free.
//!
//! # One take, from start to end
//!
//! A take looks for an idle value, and then at the stream to which this thread last released one. What
//! it finds is its own, unless somebody is waiting. In a steady loop the oldest mark there has passed, and
//! the take is done without a driver call. Failing that, it asks about that stream, and then the others.
//!
//! If none has finished, it joins the line, and from here on it no longer helps itself. Whichever
//! thread holds the mutex serves the line from the front, and leaves each taker a grant. That is a
//! value if there is one. Otherwise, if the budget has room or idle values of other sizes can make some,
//! it is a permit to run the factory. Otherwise, if a fence is failing, it is that error. Serving on
//! behalf of others is what keeps the order fair: a task that its executor has yet to run still gets
//! its value, and holds up nobody behind it. A take that is cancelled hands its grant back.
//!
//! Fences do not say when they finish, so somebody must poll. The first in line does, and the rest
//! sleep. If the first is a task, its reactor asks the events in its place. A reactor may neither
//! record nor drop a timeline's values, so when that is needed it wakes the task to do it.

mod held;
mod lender;
mod line;
mod plain;
mod recycled;
mod sized;
mod stock;
mod store;
mod waiting;

pub use plain::Recycler;
pub use recycled::Recycled;
pub use sized::SizedRecycler;
pub use stock::RecyclerStats;
