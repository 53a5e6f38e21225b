//! Recycles what an unmodified CUDA program makes and destroys in a loop:
//!
//! ```sh
//! LD_PRELOAD=libgpu_event_pool_preload.so ./server
//! ```
//!
//! `docs/preload.md` is the manual. Two rules shape the code.
//!
//! **We sit directly on the driver.** `attach` redirects the driver's own exports to `hooks` as it is
//! loaded, so every route and every other wrapper ends at us, and we can trust our books. A call that we
//! do not know makes us step aside before it runs.
//!
//! **We change only speed.** The program only ever holds the driver's own objects. Each kind of them has
//! a file: `events`, `streams`, `functions`, `memory::ordered` and `memory::plain`. There a call has two
//! ways, which `Tally::serve` chooses between. Ours answers from `Shelves`, and declines whenever the real
//! call might do more than hand an object over. The driver's is always right.
//!
//! Nothing here may wait for the loader's lock, since a plugin's constructor may hold it while it waits
//! for us. That rules out `dlopen` and `dlsym`, and also thread-locals with destructors, which is why the
//! only locks are the standard library's.

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod at_exit;
mod attach;
mod capture;
mod context;
mod driver;
mod events;
mod functions;
mod give_way;
mod hooks;
mod lifecycle;
mod map;
mod memory;
mod order;
mod process;
mod redirects;
mod report;
mod settings;
mod shelves;
mod streams;
mod table;
mod threads;
