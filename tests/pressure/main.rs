//! The pool at its cap, with parked events and with hundreds of threads.
//!
//! These assert counts and orders. `benches/scale.rs` has the times.

mod batches;
mod crowds;
mod holders;
#[path = "../host/lab/mod.rs"]
mod lab;
mod parked;
mod rivals;
mod stuck_holders;
mod trim;
mod waiting;
