//! A strict Level Zero driver for tests: one GPU whose immediate command lists run on host threads.
//!
//! `api` holds the C entry points and every use of a caller's pointer. The modules beside it model
//! the device in safe code. `README.md` lists the rules that are enforced.

mod abi;
mod api;
mod calls;
mod clock;
mod context;
mod error;
mod event;
mod handle;
mod list;
mod pool;
mod worker;

#[cfg(test)]
mod tests;
