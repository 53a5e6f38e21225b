//! Things that wait for streams, and what happens when nobody is left to wait for them.
//!
//! - [`StreamQueues`] holds values at their [`StreamPosition`]s. Parked events, the reactor's
//!   fences and cleanups all wait in one.
//! - A [`Cleanup`] is a drop that needs the device to finish first. [`finish_or_defer`] runs it here
//!   or on the one cleanup thread, as the [`ThreadRole`] allows, and decides when to retry or leak.
//! - A [`Disposable`] is anything that the device has finished with, and that we drop for the user.
//! - A [`Keeper`] is a timeline that holds values, which [`collect_finished`] asks for.

mod cleanup;
mod cleanup_thread;
mod disposable;
mod keepers;
mod position;
mod service_thread;
mod stream_queues;
mod thread_role;
mod user_code;
mod weak_map;

pub(crate) use cleanup::Cleanup;
pub use cleanup_thread::wait_for_cleanup;
pub(crate) use cleanup_thread::{finish_or_defer, retry_cleanup_thread};
pub(crate) use disposable::{Disposable, is_disposing};
pub(crate) use keepers::{Keeper, add_keeper, collect_finished, is_anything_kept};
pub use position::StreamPosition;
pub(crate) use service_thread::ServiceThread;
pub(crate) use stream_queues::{Key, Polled, StreamQueues};
pub(crate) use thread_role::ThreadRole;
#[allow(unused_imports, reason = "only back ends with graphs install a guard")]
pub(crate) use user_code::CaptureGuard;
pub(crate) use user_code::{catch_panic, for_each_despite_panics, sparing_captures};
pub use weak_map::WeakMap;
