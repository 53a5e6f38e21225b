//! Small, reused numbers for live lists, so that a thread finds its cache by indexing.

use std::sync::{Mutex, MutexGuard, PoisonError};

struct Seats {
    issued: usize,
    vacant: Vec<usize>,
}

fn seats() -> MutexGuard<'static, Seats> {
    static SEATS: Mutex<Seats> = Mutex::new(Seats { issued: 0, vacant: Vec::new() });
    SEATS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// No two live seats have the same index.
pub(super) struct Seat(usize);

impl Seat {
    pub(super) fn take() -> Self {
        let mut seats = seats();
        Self(seats.vacant.pop().unwrap_or_else(|| {
            seats.issued += 1;
            seats.issued - 1
        }))
    }

    #[inline]
    pub(super) fn index(&self) -> usize {
        self.0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        seats().vacant.push(self.0);
    }
}
