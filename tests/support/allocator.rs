//! The system's allocator, with counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });

// SAFETY: it forwards to `System`, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        CALLS.set(CALLS.get() + 1);
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// For the whole process.
pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

/// How often this thread allocates or frees during `code`.
pub fn calls_in(code: impl FnOnce()) -> usize {
    let before = CALLS.get();
    code();
    CALLS.get() - before
}

#[test]
fn the_counts_see_an_allocation() {
    assert_eq!(calls_in(|| drop(std::hint::black_box(Box::new(0)))), 2);
    let large = std::hint::black_box(vec![0u8; 1 << 20]);
    assert!(live_bytes() >= large.len());
}
