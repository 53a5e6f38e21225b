//! Tests that call the entry points directly, with no loader.

mod breaches;
mod controls;
mod counter_based;
mod discovery;
mod execution;
mod fixture;
