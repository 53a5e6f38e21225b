//! The fence pair, in both of its shipped forms.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{AcqRel, SeqCst};

use loom::sync::atomic::{AtomicU32, fence};

use super::local::{MAX_THREADS, thread_index};

#[derive(Clone, Copy, Debug)]
pub(crate) enum FenceKind {
    /// Each side is a `SeqCst` fence.
    Portable,
    /// Of a light and a heavy fence, one happens before the other. Two light ones order nothing, so
    /// they cannot cover for a missing `Release` or `Acquire` as `SeqCst` fences do.
    Asymmetric,
}

/// One for each thread. A light fence passes through its own thread's, and a heavy one through all.
type Gates = Rc<[AtomicU32; MAX_THREADS]>;

// Loom runs all threads of a model on one real thread, so they share these.
std::thread_local! {
    static GATES: RefCell<Option<Gates>> = const { RefCell::new(None) };
    static WAS_USED: Cell<bool> = const { Cell::new(false) };
    static IS_FORBIDDEN: Cell<bool> = const { Cell::new(false) };
}

/// Call this at the start of each execution.
pub(crate) fn choose(kind: FenceKind) {
    IS_FORBIDDEN.set(false);
    GATES.set(match kind {
        FenceKind::Portable => None,
        FenceKind::Asymmetric => Some(Rc::new(std::array::from_fn(|_| AtomicU32::new(0)))),
    });
}

/// Refuses every later heavy fence, as a sandbox would. Portable fences cannot be refused.
pub(crate) fn forbid() {
    IS_FORBIDDEN.set(AsymmetricBarrier.is_asymmetric());
}

/// Whether a fence has run since the last call.
pub(crate) fn take_was_used() -> bool {
    WAS_USED.take()
}

#[derive(Clone, Copy)]
pub(crate) struct AsymmetricBarrier;

impl AsymmetricBarrier {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn is_asymmetric(self) -> bool {
        GATES.with_borrow(Option::is_some)
    }

    /// # Safety
    /// As for the shipped one. Here a breach fails the model.
    pub(crate) unsafe fn assume_asymmetric() -> Self {
        assert!(Self.is_asymmetric());
        Self
    }

    pub(crate) fn light(self) {
        let own = thread_index();
        pass(own..own + 1);
    }

    pub(crate) fn full(self) {
        // SeqCst, with every other full fence, and with a heavy one that is refused.
        fence(SeqCst);
    }

    pub(crate) fn heavy(self) -> bool {
        if self.is_forbidden() {
            self.full();
        } else {
            pass(0..MAX_THREADS);
        }
        !self.is_forbidden()
    }

    pub(crate) fn is_forbidden(self) -> bool {
        IS_FORBIDDEN.get()
    }
}

fn pass(threads: std::ops::Range<usize>) {
    WAS_USED.set(true);
    match GATES.with_borrow(Clone::clone) {
        // AcqRel, with every other pass through the same gate.
        Some(gates) => gates[threads].iter().for_each(|gate| _ = gate.fetch_add(1, AcqRel)),
        // SeqCst, with every other fence.
        None => fence(SeqCst),
    }
}
