//! Things that wait for streams.

mod position;
mod stream_queues;
mod thread_role;

pub use position::StreamPosition;
pub(crate) use stream_queues::{Key, StreamQueues};
pub(crate) use thread_role::*;
