//! Loom's atomics, made to fail a model unless every access happens before their drop.
//!
//! Every shared structure of the free list holds one, so this finds a use after free of any of them.

use std::ops::Deref;

use loom::sync::atomic;

use super::Ordering;
use super::readers::Readers;

/// Freed memory is unlikely to hold this by chance.
const ALIVE: u64 = 0xA11C_E5A1_1CE5_A11C;

macro_rules! checked_atomic {
    ($name:ident $(<$pointee:ident>)?, $value:ty) => {
        pub(crate) struct $name $(<$pointee>)? {
            atomic: atomic::$name $(<$pointee>)?,
            readers: Readers,
            canary: Canary,
        }

        impl $(<$pointee>)? $name $(<$pointee>)? {
            pub(crate) fn new(value: $value) -> Self {
                let atomic = atomic::$name::new(value);
                Self { atomic, readers: Readers::default(), canary: Canary::new() }
            }

            pub(crate) fn load(&self, ordering: Ordering) -> $value {
                self.canary.check();
                self.readers.load(|| self.atomic.load(ordering))
            }
        }

        /// The way to every other operation, all of which loom counts as writes.
        impl $(<$pointee>)? Deref for $name $(<$pointee>)? {
            type Target = atomic::$name $(<$pointee>)?;

            fn deref(&self) -> &Self::Target {
                self.canary.check();
                self.readers.before_write();
                &self.atomic
            }
        }
    };
}

/// Counts the drop as a plain write, which loom requires to be ordered with every other access.
macro_rules! drop_as_write {
    ($name:ident $(<$pointee:ident>)?) => {
        impl $(<$pointee>)? Drop for $name $(<$pointee>)? {
            fn drop(&mut self) {
                self.atomic.with_mut(|_| ());
            }
        }
    };
}

checked_atomic!(AtomicBool, bool);
checked_atomic!(AtomicU32, u32);
checked_atomic!(AtomicU64, u64);
checked_atomic!(AtomicUsize, usize);
checked_atomic!(AtomicPtr<T>, *mut T);

// Loom's `AtomicBool` has no `with_mut`, so it relies on its canary and its neighbours.
drop_as_write!(AtomicU32);
drop_as_write!(AtomicU64);
drop_as_write!(AtomicUsize);
drop_as_write!(AtomicPtr<T>);

/// Catches, as far as reading freed memory can, an access that is ordered after the drop.
struct Canary(u64);

impl Canary {
    fn new() -> Self {
        Self(ALIVE)
    }

    fn check(&self) {
        // SAFETY: a reference is valid for reads. Volatile keeps the compiler from assuming more.
        assert_eq!(unsafe { (&raw const self.0).read_volatile() }, ALIVE, "used after its drop");
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        // SAFETY: a reference is valid for writes. Volatile keeps this dead store.
        unsafe { (&raw mut self.0).write_volatile(0) };
    }
}
