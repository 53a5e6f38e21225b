//! The pool and its handles. They know the `Backend` trait, and no driver.
//!
//! A `Slot` is one event and what is known about it. The free list hands slots out, `PoolShared`
//! makes and destroys them, and `Parking` keeps those that cannot be reset yet. `EventPool` and
//! `PooledEvent` are the handles to all that, and `OwnEvents` serves the crate itself.

mod builder;
mod event;
mod event_pool;
mod own_events;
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
pub use event_pool::{EventPool, Stats};
pub(crate) use own_events::OwnEvents;
pub(crate) use shared::{EventHolder, Holders};
pub use timer::Timer;
