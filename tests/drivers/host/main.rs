//! Tests that need the host back end's failure injection, call counts or faults.

mod best_fit;
mod call_counts;
mod callbacks;
mod cleanup;
mod disposal;
mod failures;
mod faults;
mod graphs;
mod growth;
mod last_drop;
mod lazy;
mod memory;
mod memory_in_graphs;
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
#[path = "../../support/mod.rs"]
mod support;
mod sweep;
mod timeline;
mod timer_slack;
mod tracked;
mod waiting_takes;

use support::lab;
