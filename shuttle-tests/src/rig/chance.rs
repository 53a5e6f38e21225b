//! Choices that the schedule's seed decides.

use shuttle::rand::{Rng, thread_rng};

pub(crate) fn below(end: usize) -> usize {
    thread_rng().gen_range(0..end)
}

pub(crate) fn one_in(odds: usize) -> bool {
    below(odds) == 0
}

pub(crate) fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[below(choices.len())]
}

/// Often gives other threads the time to fall asleep, or to end.
pub(crate) fn dawdle() {
    (0..one_of(&[0, 0, 1, 2, 4, 12])).for_each(|_| crate::sync::clock::pause());
}
