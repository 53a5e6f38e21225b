//! Device memory, recycled in stream order.
//!
//! Work on a stream runs in order, so a block that is dropped after one launch can serve the next
//! launch on that stream at once. Each stream therefore has a cache of its own, and a block always
//! goes back to the cache that it came from. Memory moves between streams only through the driver.
//!
//! | File | Job |
//! |---|---|
//! | `pool`, `allocator`, `allocation` | The public handles |
//! | `sizes`, `bins` | Which sizes exist, and one stream's blocks by size. Neither calls a driver |
//! | `cache` | One stream's hits, and its frees |
//! | `ledger` | All streams together: misses, the bounds, and whose blocks to free |
//! | `closing` | Frees that a drop cannot finish |
//! | `thread_exit` | Memory that outlives the thread of its per-thread stream |
//!
//! Two rules shape the rest. A drop in a driver's callback must not wait for the driver, so it takes
//! only the lock on its stream's bins, which nobody holds across a driver call. And CUDA can crash
//! if one thread uses a stream while another begins to capture it. So until memory is short, a thread
//! frees only on the streams where it was the last to allocate.

mod allocation;
mod allocator;
mod bins;
mod cache;
mod closing;
mod ledger;
mod pool;
mod sizes;
mod thread_exit;

pub use allocation::Allocation;
pub use allocator::Allocator;
pub use pool::{MemoryPool, MemoryPoolBuilder, MemoryStats};
