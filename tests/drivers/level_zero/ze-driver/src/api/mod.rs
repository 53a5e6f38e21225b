//! The C entry points.
//!
//! Every `unsafe` function here has one contract: each pointer is null, or is valid for the use
//! that `ze_api.h` gives it for the length of the call. Handles may hold any value.

pub mod context;
pub mod controls;
pub mod discovery;
pub mod event;
pub mod list;
pub mod memory;
mod pointers;
pub mod tables;
