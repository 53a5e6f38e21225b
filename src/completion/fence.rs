use std::sync::Arc;

use super::Mark;
use crate::deferred::StreamPosition;
use crate::{Backend, Error, PooledEvent};

/// Work that a [`Reactor`](crate::Reactor) or a [`Recycler`](crate::Recycler) can wait for: a
/// [`PooledEvent`], a [`Mark`], or an `Arc` of a fence. It is sealed.
pub trait Fence: Sealed + Send + Sync + 'static {
    /// Whether the work has finished. It does not wait.
    fn is_complete(&self) -> Result<bool, Error>;

    /// Waits until the work has finished.
    fn synchronize(&self) -> Result<(), Error>;
}

/// Other crates cannot make one, so they cannot call `Sealed`'s method through a `Fence` bound.
pub struct Private;

pub trait Sealed {
    /// Where the fence stands, if it completes in stream order.
    fn position(&self, _: Private) -> Option<StreamPosition>;
}

impl<B: Backend> Fence for PooledEvent<B> {
    fn is_complete(&self) -> Result<bool, Error> {
        self.is_complete()
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.synchronize()
    }
}

impl<B: Backend> Sealed for PooledEvent<B> {
    fn position(&self, _: Private) -> Option<StreamPosition> {
        self.ordered_position()
    }
}

impl<B: Backend> Fence for Mark<B> {
    fn is_complete(&self) -> Result<bool, Error> {
        self.is_complete()
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.synchronize()
    }
}

impl<B: Backend> Sealed for Mark<B> {
    fn position(&self, _: Private) -> Option<StreamPosition> {
        Some(self.position)
    }
}

impl<F: Fence + ?Sized> Fence for Arc<F> {
    fn is_complete(&self) -> Result<bool, Error> {
        F::is_complete(self)
    }

    fn synchronize(&self) -> Result<(), Error> {
        F::synchronize(self)
    }
}

impl<F: Fence + ?Sized> Sealed for Arc<F> {
    fn position(&self, private: Private) -> Option<StreamPosition> {
        F::position(self, private)
    }
}
