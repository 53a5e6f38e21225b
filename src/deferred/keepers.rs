//! Whoever is about to wait or refuse first collects what has finished.
//!
//! Say that a recycler's only value is given to `keep_until_done`, and a take then waits for it. The
//! timeline would drop the value at its next call, but that call may be the one that follows the
//! take. The recycler cannot tell where its loan went, since a loan can be moved into anything. So
//! every timeline in the process is listed here, and a take that has to wait asks them all.

use std::any::TypeId;
use std::sync::Weak;

use super::disposable::Disposable;
use super::user_code::catch_panic;
use super::weak_map::WeakMap;
use crate::sync::PerProcess;

/// A dropped value may hand another to a timeline. One collection follows this many such links.
const LONGEST_CHAIN: usize = 16;

static EVERY_KEEPER: PerProcess<Keepers> = PerProcess::new();

/// A timeline, as those who are waiting for one of its values see it.
pub(crate) trait Keeper: Send + Sync {
    fn keeps_any(&self) -> bool;

    /// Polls without waiting, and takes out the values whose work has finished. Those of the type
    /// `wanted` that stay are added to `remaining`.
    fn take_finished(&self, wanted: TypeId, remaining: &mut Remaining) -> Vec<Box<dyn Send>>;
}

pub(crate) type Keepers = WeakMap<dyn Keeper>;

/// How many values of the wanted type are still kept after a collection.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remaining {
    /// These come back when work that is queued has finished.
    pub(crate) coming: usize,
    /// These have no event, and cannot get one until their stream's capture ends.
    pub(crate) behind_capture: usize,
}

pub(crate) fn every_keeper() -> &'static Keepers {
    EVERY_KEEPER.get()
}

/// Drops the finished values of every timeline in the process. Hold no lock when you call it.
///
/// Any destructor might free memory on its stream, so a stream that is capturing gives up only values
/// of the type `wanted`. That must be a handle of the crate's own, whose drop is safe there.
pub(crate) fn collect_finished(wanted: TypeId) -> Remaining {
    every_keeper().collect_finished(wanted)
}

impl Keepers {
    /// Like [`collect_finished`], for these timelines alone.
    pub(crate) fn collect_finished(&self, wanted: TypeId) -> Remaining {
        let mut remaining = Remaining::default();
        for _ in 0..LONGEST_CHAIN {
            remaining = Remaining::default();
            let mut has_dropped = false;
            for keeper in self.snapshot() {
                // A timeline's drop waits for us to let go, so we do that before any destructor runs.
                let visit = || Some(keeper.upgrade()?.take_finished(wanted, &mut remaining));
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
        remaining
    }

    pub(crate) fn keep_any(&self) -> bool {
        self.snapshot().iter().filter_map(Weak::upgrade).any(|keeper| keeper.keeps_any())
    }
}
