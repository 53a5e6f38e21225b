//! Tests that need a whole process: its allocator, its exit, or a fork.

mod allocator;
mod device_memory;
mod exit;
#[cfg(unix)]
mod fork;
#[path = "../host/lab/mod.rs"]
mod lab;
mod memory;
#[cfg(target_os = "linux")]
mod no_threads;
#[path = "../pressure/rivals.rs"]
mod rivals;
#[cfg(target_os = "linux")]
mod sandbox;
