//! What parking and teardown need to know of a pool.

use super::slot::Slot;
use crate::free_list::Source;
use crate::{Backend, Error};

/// A free list's source whose items are events. `PoolShared` is the only one.
pub(super) trait EventSource: Source<Item = Slot<Self::Backend>, Error = Error> {
    type Backend: Backend;

    fn backend(&self) -> &Self::Backend;
}
