//! Shuttle makes every access sequentially consistent, so the fences have nothing to do.

#[derive(Clone, Copy)]
pub(crate) struct AsymmetricBarrier;

impl AsymmetricBarrier {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn is_asymmetric(self) -> bool {
        true
    }

    /// # Safety
    /// Always safe here. It keeps the shipped signature.
    pub(crate) unsafe fn assume_asymmetric() -> Self {
        Self
    }

    pub(crate) fn light(self) {}

    pub(crate) fn full(self) {}

    pub(crate) fn heavy(self) -> bool {
        true
    }

    pub(crate) fn is_forbidden(self) -> bool {
        false
    }
}
