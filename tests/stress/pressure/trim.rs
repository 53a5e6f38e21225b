//! Other threads, while `trim` is inside the driver's destroy.

use crate::lab::*;
use crate::rivals::stick_in;

/// Runs `meanwhile` while a trim is stuck in its first destroy, and gives what the trim freed.
fn while_trim_is_stuck<R>(lab: &Lab, pool: &Pool, meanwhile: impl FnOnce() -> R) -> (usize, R) {
    let (trim, gate) = stick_in(lab, Step::DestroyEvent, Ok(()), pool, Pool::trim);
    let result = meanwhile();
    gate.open();
    (trim.join().unwrap().unwrap(), result)
}

#[test]
fn acquires_go_on_up_to_the_cap() {
    let lab = Lab::new();
    let pool = lab.full_pool(64);
    let (freed, _held) = while_trim_is_stuck(&lab, &pool, || {
        let held = pool.acquire_many(64).unwrap();
        assert_exhausted(pool.acquire());
        held
    });
    assert_eq!((freed, census(&pool), lab.ledger.events.get()), (64, [0, 64, 0, 0], 64));
}

/// What blocks the driver's destroy blocks its create too.
#[test]
fn blocks_that_await_their_turn_serve_acquires_with_no_create() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(4).prewarm(16).build().unwrap();
    lab.steps.fail_always(Step::CreateBlock);
    let (freed, _held) = while_trim_is_stuck(&lab, &pool, || pool.acquire_many(7).unwrap());
    assert_eq!((freed, census(&pool), pool.stats().blocks), (8, [1, 7, 0, 0], 2));
}

#[test]
fn another_trim_goes_on() {
    let lab = Lab::new();
    let pool = lab.builder().block_size(4).prewarm(16).build().unwrap();
    assert_eq!(while_trim_is_stuck(&lab, &pool, || pool.trim().unwrap()), (4, 12));
    assert_eq!(lab.ledger.events.get(), 0);
}
