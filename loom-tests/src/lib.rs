//! Loom models of the shipped sources, which are compiled here against another `sync` module.

#![cfg(test)]
// The shipped files name Cargo features that this crate does not have.
#![allow(unexpected_cfgs)]

mod models;
mod rig;
mod sync;

/// Mounts shipped files. The models use only part of them.
macro_rules! shipped {
    ($($name:ident = $path:literal;)*) => {
        $(
            #[allow(dead_code, unused_imports)]
            #[path = $path]
            mod $name;
        )*
    };
}

shipped! {
    backend = "../../src/backend/mod.rs";
    completion = "../../src/completion/mod.rs";
    deferred = "../../src/deferred/mod.rs";
    error = "../../src/error.rs";
    free_list = "../../src/free_list/mod.rs";
    pool = "../../src/pool/mod.rs";
}

use backend::{Backend, StreamId};
use error::Error;
use pool::{EventPool, PooledEvent, Status};
