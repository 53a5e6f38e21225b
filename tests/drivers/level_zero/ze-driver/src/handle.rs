//! Handles are numbers that are never reused, so a stale one is recognised and not dereferenced.

use std::fmt;

const SERIAL_BITS: u32 = 36;

/// The owning context's number above a serial number. Serial 0 is the context itself.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Handle(usize);

impl Handle {
    pub const NULL: Self = Self(0);
    pub const DRIVER: Self = Self(0x10);
    pub const DEVICE: Self = Self(0x20);

    pub fn of_context(index: usize) -> Self {
        Self((index + 1) << SERIAL_BITS)
    }

    pub fn context_index(self) -> Option<usize> {
        (self.0 >> SERIAL_BITS).checked_sub(1)
    }

    /// Steps by 16 so that handles look like the aligned pointers callers expect.
    pub fn successor(self) -> Self {
        Self(self.0 + 16)
    }

    pub fn non_null(self) -> Option<Self> {
        (self != Self::NULL).then_some(self)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}
