//! Shuttle models of the shipped sources, which are compiled here against another `sync` module.

#![cfg(test)]
// The shipped files name Cargo features that this crate does not have.
#![allow(unexpected_cfgs)]

mod models;
mod rig;
mod sync;

#[allow(dead_code, unused_imports, reason = "the models use only part of the crate")]
#[allow(clippy::large_enum_variant, reason = "shuttle's locks are large")]
#[path = "../../src"]
mod shipped {
    pub(crate) mod backend;
    pub(crate) mod completion;
    pub(crate) mod deferred;
    pub(crate) mod error;
    pub(crate) mod free_list;
    pub(crate) mod memory;
    pub(crate) mod pool;
}

use backend::{Backend, StreamId};
use error::Error;
use pool::{EventPool, PooledEvent};
use shipped::{backend, completion, deferred, error, free_list, memory, pool};
