//! The pool and its handles. They know the `Backend` trait, and no driver.
//!
//! A `Slot` is one event and what is known about it. The free list hands slots out, `PoolShared`
//! makes and destroys them, and `Parking` keeps those that cannot be reset yet. `EventPool` and
//! `PooledEvent` are the handles to all that.

mod builder;
mod event;
mod event_pool;
mod holders;
mod parking;
mod record;
#[allow(dead_code, reason = "only back ends with graphs use it")]
mod replay;
mod shared;
mod slot;
mod teardown;
mod timer;

pub use builder::Builder;
pub use event::{PooledEvent, Status};
pub(crate) use event_pool::WeakPool;
pub use event_pool::{EventPool, Stats};
pub use holders::Holders;
pub(crate) use holders::{EventHolder, HolderKey};
pub use timer::Timer;
