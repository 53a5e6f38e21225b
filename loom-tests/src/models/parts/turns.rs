//! One line. Its sleeps here have no limit, so a lost wake-up is a deadlock, which loom reports.

use super::line::{Line, Standing};
use crate::rig::{Data, explore, race, race_three};

fn wait_for_standing(place: &super::line::Place<'_, u8>) {
    while place.sleep_while(Standing::Behind, None) == Standing::Behind {}
}

#[test]
fn three_threads_each_get_a_turn_alone() {
    explore(2, || {
        let (line, data) = (Line::new(), Data::new());
        let take_turn = || {
            let place = line.join();
            wait_for_standing(&place);
            data.increment();
        };
        race_three(take_turn, take_turn, take_turn);
        assert!(line.is_empty() && data.read() == 3);
    });
}

#[test]
fn a_gift_goes_to_the_first_who_has_not_left() {
    let receivers = explore(3, || {
        let line = Line::new();
        let (mut first, mut second) = (line.join(), line.join());
        let leave_in_turn = || {
            let first = first.leave();
            wait_for_standing(&second);
            [first, second.leave()]
        };
        let ([first, second], kept) = race(leave_in_turn, || line.try_offer(7));
        assert_eq!([first, second, kept].iter().flatten().count(), 1);
        [first, second, kept].iter().position(Option::is_some)
    });
    assert_eq!(receivers, [Some(0), Some(1), Some(2)]);
}
