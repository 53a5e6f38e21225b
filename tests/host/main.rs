//! Tests that need the host back end's failure injection, call counts or faults.

mod call_counts;
mod failures;
mod faults;
mod growth;
mod lab;
mod last_drop;
mod model;
mod panics;
mod reactor;
mod recycler;
mod refusal;
mod streams;
mod sweep;
mod timeline;
