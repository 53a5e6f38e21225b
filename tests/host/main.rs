//! Tests that need the host back end's failure injection, call counts or faults.

mod call_counts;
mod callbacks;
mod cleanup;
mod disposal;
mod failures;
mod faults;
mod growth;
mod lab;
mod last_drop;
mod lazy;
mod memory;
mod messages;
mod model;
mod panics;
mod reactor;
mod recycler;
mod refusal;
mod shutdown;
mod sized;
mod stream_handles;
mod streams;
mod sweep;
mod timeline;
mod timer_slack;
mod tracked;
mod waiting_takes;
