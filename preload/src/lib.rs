//! Recycles the events and stream-ordered allocations of an unmodified CUDA program:
//!
//! ```sh
//! LD_PRELOAD=libgpu_event_pool_preload.so ./server
//! ```
//!
//! `docs/preload.md` is the manual. One idea keeps the library safe: the program only ever holds the
//! driver's own events and allocations. So a call that we do not see still works, and whenever we are
//! unsure of an object we can forget it and leave it to the driver.
//!
//! `routes` brings the program's calls to `exports`, which hands each to `events`, `memory` or
//! `context`. Our own calls go through `driver`, and never come back to us.

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod backend;
mod capture;
mod context;
mod driver;
mod events;
mod exports;
mod memory;
mod process;
mod report;
mod routes;
mod settings;
mod stream;

/// A map that every thread uses at each call. No driver call is made while it is locked.
type Table<K, V> = dashmap::DashMap<K, V, rustc_hash::FxBuildHasher>;

fn new_table<K: Eq + std::hash::Hash, V>() -> Table<K, V> {
    Table::with_hasher_and_shard_amount(rustc_hash::FxBuildHasher, 256)
}

/// A panic stops the library, so nothing relies on what it left half done.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
