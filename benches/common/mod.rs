//! What the benchmarks share: choosing sections, timing threads, and printing figures.

// Each benchmark uses its own part.
#![allow(dead_code, unused_imports)]

mod figures;
#[cfg(feature = "cuda")]
#[path = "../../tests/support/gpu.rs"]
pub mod gpu;
mod rounds;
mod sections;
mod threads;

pub use figures::{nanoseconds, publish, publish_median, quantile};
pub use rounds::{Rounds, Variant, paired, time_each};
pub use sections::{budget, run_sections};
pub use threads::{cores, on_threads};
