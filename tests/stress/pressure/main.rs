//! The pool at its cap, with parked events and with hundreds of threads.
//!
//! These assert counts and orders. The benchmarks have the times.

mod batches;
mod crowds;
mod holders;
mod parked;
mod stuck_holders;
#[path = "../../support/mod.rs"]
mod support;
mod trim;
mod waiting;

use support::{lab, rivals};
