//! What the models are built from.

mod buffer;
mod chance;
mod device;
mod explore;
mod heap;
mod threads;

pub(crate) use buffer::{Buffer, bytes_alive};
pub(crate) use chance::{below, dawdle, one_in, one_of};
pub(crate) use device::{Device, Work};
pub(crate) use explore::{explore, reached};
pub(crate) use shuttle::future::block_on;
pub(crate) use threads::{Latch, in_threads, poll_once, race, spin_until};
