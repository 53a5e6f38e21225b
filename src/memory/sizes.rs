//! Sizes of block: four to each doubling, so rounding up wastes less than a fifth of a block.

use crate::backend::MEMORY_ALIGNMENT;

pub(super) const CLASSES_PER_DOUBLING: usize = 4;

/// The smallest block that holds `bytes`, if it is small enough for Rust to address.
#[inline]
pub(super) fn smallest_block(bytes: usize) -> Option<usize> {
    let size = bytes.max(1).checked_next_multiple_of(MEMORY_ALIGNMENT)?;
    (size <= isize::MAX.unsigned_abs()).then_some(size)
}

/// The distance from a block's size class to the next.
#[inline]
fn step(size: usize) -> usize {
    ((1 << size.ilog2()) / CLASSES_PER_DOUBLING).max(MEMORY_ALIGNMENT)
}

/// The first size of a class that is no smaller than this block.
pub(super) fn round_up(size: usize) -> usize {
    size.next_multiple_of(step(size))
}

/// The last class whose size is no larger than this block.
#[inline]
pub(super) fn class_of(size: usize) -> usize {
    let shift = step(size).ilog2();
    (shift - MEMORY_ALIGNMENT.ilog2()) as usize * CLASSES_PER_DOUBLING + (size >> shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_consecutive_and_waste_little() {
        let mut size = MEMORY_ALIGNMENT;
        while let Some(just_above) = smallest_block(size + 1) {
            let next = round_up(just_above);
            assert_eq!(class_of(next), class_of(size) + 1);
            assert_eq!(class_of(next - MEMORY_ALIGNMENT), class_of(size));
            assert!(next - just_above < next / 5);
            size = next;
        }
        assert_eq!(size, 1 << (usize::BITS - 1));
    }
}
