//! Things that wait for streams, and what happens when nobody is left to wait for them.
//!
//! - [`StreamQueues`] holds values at their [`StreamPosition`]s. Parked events, kept values, recycled
//!   values, the reactor's fences and cleanup jobs all wait in one.
//! - A [`Cleanup`] is a drop that needs the device to finish first. [`finish_or_defer`] runs it here
//!   or on the one cleanup thread, as the [`ThreadRole`] allows, and decides when to retry or leak.

mod cleanup;
mod cleanup_thread;
mod position;
mod service_thread;
mod slow_drop;
mod stream_queues;
mod thread_role;
mod user_code;

pub(crate) use cleanup::Cleanup;
pub use cleanup_thread::wait_for_cleanup;
pub(crate) use cleanup_thread::{defer_drop, finish_or_defer};
pub use position::StreamPosition;
pub(crate) use service_thread::ServiceThread;
pub(crate) use slow_drop::{SlowToDrop, drop_or_defer};
pub(crate) use stream_queues::{Key, Progress, StreamQueues};
pub(crate) use thread_role::{ThreadRole, drop_without_waiting};
#[allow(unused_imports, reason = "only back ends with graphs install a guard")]
pub(crate) use user_code::CaptureGuard;
pub(crate) use user_code::{catch_panic, for_each_despite_panics, sparing_captures};
