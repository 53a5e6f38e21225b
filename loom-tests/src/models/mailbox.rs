//! The reactor's sleep and wake handshake. Loom reports a lost wake-up as a deadlock.

#[path = "../../../src/completion/reactor/mailbox.rs"]
mod shipped;

use std::time::Duration;

use shipped::Mailbox;

use crate::rig::{explore, race, race_three};

/// The reactor's loop, until `count` messages have come.
fn receive(mailbox: &Mailbox<u8>, count: usize) -> Vec<u8> {
    let mut messages = Vec::new();
    while messages.len() < count {
        mailbox.sleep(None);
        messages.extend(mailbox.take());
    }
    messages
}

#[test]
fn a_send_races_the_receiver_falling_asleep() {
    let received = explore(5, || {
        let mailbox = Mailbox::new();
        race(|| receive(&mailbox, 1), || mailbox.send(1)).0
    });
    assert_eq!(received, [[1]]);
}

#[test]
fn a_second_send_races_the_take_of_the_first() {
    let received = explore(4, || {
        let mailbox = Mailbox::new();
        race(|| receive(&mailbox, 2), || [1, 2].map(|message| mailbox.send(message))).0
    });
    assert_eq!(received, [[1, 2]]);
}

#[test]
fn two_senders_race_to_wake_the_receiver() {
    let received = explore(3, || {
        let mailbox = Mailbox::new();
        race_three(|| receive(&mailbox, 2), || mailbox.send(1), || mailbox.send(2)).0
    });
    assert_eq!(received, [[1, 2], [2, 1]]);
}

#[test]
fn a_send_races_a_nap_that_times_out() {
    let received = explore(5, || {
        let mailbox = Mailbox::new();
        let nap_then_sleep = || {
            mailbox.sleep(Some(Duration::ZERO));
            let early: Vec<u8> = mailbox.take().collect();
            if early.is_empty() { receive(&mailbox, 1) } else { early }
        };
        race(nap_then_sleep, || mailbox.send(1)).0
    });
    assert_eq!(received, [[1]]);
}
