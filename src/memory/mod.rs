//! Device memory and pinned host memory, recycled in stream order.
//!
//! The policy:
//!
//! - Each stream has an arena. A request gets the smallest hole that fits, and a dropped block joins its
//!   neighbours. Blocks of up to half a page are kept apart, or one could pin down a large hole.
//! - Work on a stream runs in order, so a dropped block serves its own stream at once. If other streams
//!   used it too, it first waits for them. Once much is waiting, our stream waits for the oldest instead.
//! - An idle page may leave its arena once an event shows that the stream has passed its last drop. The
//!   drop that leaves more than a few pages without such an event records one. Nobody else may: CUDA
//!   can crash if one thread uses a stream while another begins to capture it.
//! - A miss takes finished idle pages from other arenas. All arenas share one address space, so that
//!   takes no driver call. If the pieces are too small it frees them, and maps new pages at its own top.
//! - With no room left, a miss collects the blocks that timelines keep, and waits for the events of
//!   idle pages. It refuses at once if that could not help. The few pages that have no event are then
//!   left out of the budget.
//! - A graph keeps what it uses. Each capture allocates from an arena of its own, which is held until
//!   the graph has gone. An older block that it uses comes back after both its handle and the graph.
//! - Pinned memory is one more arena. It has no stream, so a block waits for every stream that used it.
//! - Without virtual memory, the pages are parts of plain allocations, which are freed only whole.
//!
//! A drop may run in a driver's callback, so it never waits for a lock that a miss holds. Whatever it
//! cannot finish is an errand for the cleanup thread.
//!
//! | Files, each using only those below | Job |
//! |---|---|
//! | `pool`, `allocation`, `allocator` | The public handles |
//! | `returns`, `errand`, `shortage` | A drop, what it leaves for later, and a miss with no room |
//! | `store`, `source`, `addresses` | All arenas together, and their pages from the driver |
//! | `arena`, `state`, `pending` | One stream's blocks, and what they wait for |
//! | `thread_exit`, `own_stream`, `uses`, `relay` | The streams that use a block, and the waits between them |
//! | `access`, `rules`, `usage`, `fit` | Ranges, sizes, counts, and which addresses a request gets |

mod access;
mod addresses;
mod allocation;
mod allocator;
mod arena;
mod errand;
mod fit;
mod own_stream;
mod pending;
mod pool;
mod relay;
mod returns;
mod rules;
mod shortage;
mod source;
mod state;
mod store;
mod thread_exit;
mod usage;
mod uses;

pub use allocation::Allocation;
pub use allocator::Allocator;
pub use pool::{MemoryPool, MemoryPoolBuilder};
pub use usage::MemoryStats;
#[allow(unused_imports, reason = "only some back ends have typed slices")]
pub(crate) use {
    access::{Access, Accesses},
    uses::{Seen, Target},
};
