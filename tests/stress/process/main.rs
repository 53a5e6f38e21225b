//! Tests that need a whole process: its allocator, its exit, or a fork.

#[path = "../../support/allocator.rs"]
mod allocator;
mod device_memory;
mod exit;
#[cfg(unix)]
mod fork;
mod memory;
#[cfg(target_os = "linux")]
mod no_threads;
#[cfg(target_os = "linux")]
mod sandbox;
#[path = "../../support/mod.rs"]
mod support;

use support::{lab, rivals};
