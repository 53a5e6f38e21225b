//! The pool and its handles. They know the `Backend` trait, and no driver.
//!
//! A `Slot` is one event and what is known about it. The free list hands slots out, `PoolShared`
//! makes and destroys them, and `Parking` keeps those that cannot be reset yet. `EventPool` and
//! `PooledEvent` are the handles to all that. `docs/free-list.md` defines the terms.

mod builder;
mod config;
mod event;
mod event_pool;
mod holders;
mod parking;
mod record;
#[allow(dead_code, reason = "only back ends with graphs use it")]
mod replay;
mod shared;
mod slot;
mod source;
mod stats;
mod teardown;
mod timer;

pub use builder::Builder;
pub use event::{PooledEvent, Status};
pub use event_pool::EventPool;
pub(crate) use event_pool::WeakPool;
pub(crate) use holders::Searches;
pub use holders::{EventHolder, Holders};
#[allow(unused_imports, reason = "only back ends with graphs use it")]
pub(crate) use shared::GraphLease;
pub use stats::Stats;
pub use timer::Timer;
