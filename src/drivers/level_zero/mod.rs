//! The Level Zero back end. It loads the system's loader at run time.
//!
//! **It has not run on hardware.** It has run on Intel's own driver over a simulated GPU, and on a
//! strict test driver. `docs/level-zero.md` says what that shows, and lists the limits.
//!
//! ```no_run
//! use gpu_event_pool::{EventPool, level_zero::LevelZero};
//!
//! let gpu = LevelZero::new(0)?;
//! let stream = gpu.stream()?;
//! let pool = EventPool::new(gpu)?;
//! pool.record(&stream)?.synchronize()?;
//! # Ok::<(), gpu_event_pool::Error>(())
//! ```

mod abi;
mod acks;
mod append;
mod backend;
mod device;
mod discovery;
mod driver_event;
mod event;
mod gpu;
mod hang;
mod list;
mod list_keeper;
mod loader;
mod memory;
mod stream;

pub use append::Append;
pub use gpu::LevelZero;
pub use stream::LevelZeroStream;
