//! Finished events that have left a track and are not yet back in the pool.

use smallvec::SmallVec;

/// Each release has a ticket, so that a caller can wait for the present ones and no later one.
#[derive(Default)]
pub(super) struct Releases {
    newest: u64,
    /// In rising order.
    under_way: SmallVec<[u64; 2]>,
}

impl Releases {
    pub(super) fn begin(&mut self) -> u64 {
        self.newest += 1;
        self.under_way.push(self.newest);
        self.newest
    }

    pub(super) fn end(&mut self, ticket: u64) {
        self.under_way.retain(|other| *other != ticket);
    }

    pub(super) fn newest(&self) -> u64 {
        self.newest
    }

    pub(super) fn have_ended_up_to(&self, ticket: u64) -> bool {
        self.under_way.first().is_none_or(|&oldest| oldest > ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_earlier_releases_are_waited_for_in_whatever_order_they_end() {
        let mut releases = Releases::default();
        assert!(releases.have_ended_up_to(releases.newest()));
        let (first, second) = (releases.begin(), releases.begin());
        let awaited = releases.newest();
        let later = releases.begin();
        releases.end(second);
        assert!(!releases.have_ended_up_to(awaited));
        releases.end(first);
        assert!(releases.have_ended_up_to(awaited) && !releases.have_ended_up_to(later));
    }
}
