//! The table of magazines. Loom fails an access to a cell or magazine that was not published.

use super::magazine::Magazine;
use super::table::Table;
use crate::rig::{explore, race};

#[test]
fn two_threads_race_to_create_a_segment() {
    let indices = explore(4, || {
        let table = Table::new();
        // The next two indices share the second segment.
        table.add();
        let indices = race(|| table.add().magazine().index, || table.add().magazine().index);
        assert!(table.iter().map(|magazine| magazine.index).eq(0..3));
        indices
    });
    assert_eq!(indices, [(1, 2), (2, 1)]);
}

#[test]
fn a_reader_races_the_addition_of_a_magazine() {
    // Index 1 starts a segment. Index 2 does not, so only its cell can publish it.
    for index in [1, 2] {
        let lengths = explore(4, move || {
            let table = Table::new();
            (0..index).for_each(|_| drop(table.add()));
            race(|| table.add(), || table.get(index).map(Magazine::len)).1
        });
        assert_eq!(lengths, [None, Some(0)]);
    }
}
