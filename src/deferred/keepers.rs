//! Whoever is about to wait or refuse first collects what has finished.
//!
//! Say that a recycler's only value is given to `keep_until_done`, and a take then waits for it. The
//! timeline would drop the value at its next call, but that call may be the one that follows the
//! take. The recycler cannot tell where its loan went, since a loan can be moved into anything. So
//! every timeline in the process is listed here, and a take that has to wait asks them all.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::disposable::Disposable;
use super::user_code::catch_panic;
use super::weak_map::WeakMap;
use crate::sync::PerProcess;

/// A dropped value may hand another to a timeline. One collection follows this many such links.
const LONGEST_CHAIN: usize = 16;

static KEEPERS: PerProcess<WeakMap<dyn Keeper>> = PerProcess::new();

/// A timeline, as those who are waiting for one of its values see it.
pub(crate) trait Keeper: Send + Sync {
    /// Names the queue that holds its values, unless that is empty. Timelines on one stream share one.
    fn queue(&self) -> Option<usize>;

    /// Polls without waiting, and takes out the values whose work has finished. It adds to
    /// `behind_capture` as `collect_finished` describes.
    fn take_finished(&self, wanted: TypeId, behind_capture: &mut usize) -> Vec<Box<dyn Send>>;
}

pub(crate) fn add_keeper(keeper: Arc<dyn Keeper>) {
    KEEPERS.get().add(keeper);
}

pub(crate) fn is_anything_kept() -> bool {
    KEEPERS.get().snapshot().iter().filter_map(Weak::upgrade).any(|it| it.queue().is_some())
}

/// Drops the finished values of every timeline in the process. Hold no lock when you call it.
///
/// Values of the type `wanted` are dropped at once, even during a capture, so that must be one of the
/// crate's own handles. Any other destructor might free memory on its stream, and is run with more care.
///
/// Gives how many values this thread has left with a stream that is now capturing, and that cannot come
/// back before the capture ends. That may be up to this very thread, so it must not wait for them.
pub(crate) fn collect_finished(wanted: TypeId) -> usize {
    let mut behind_capture = 0;
    for _ in 0..LONGEST_CHAIN {
        behind_capture = 0;
        let (mut visited, mut has_dropped) = (BTreeSet::new(), false);
        for keeper in KEEPERS.get().snapshot() {
            // A timeline's drop waits for us to let go, so we do that before any destructor runs.
            let visit = || {
                let keeper = keeper.upgrade()?;
                visited
                    .insert(keeper.queue()?)
                    .then(|| keeper.take_finished(wanted, &mut behind_capture))
            };
            // The timeline is somebody else's, so a panic there is none of our caller's business.
            for value in catch_panic(visit).flatten().unwrap_or_default() {
                has_dropped = true;
                catch_panic(|| Disposable::new(value).dispose_here());
            }
        }
        if !has_dropped {
            break;
        }
    }
    behind_capture
}
