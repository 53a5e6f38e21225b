//! An error's message names the real cause.

use gpu_event_pool::{FnFence, Reactor, Recycler};

use crate::lab::*;

#[test]
fn each_kind_of_exhaustion_says_what_is_short() {
    let lab = Lab::new();
    let pool = lab.full_pool(4);
    let message = |count| pool.acquire_many(count).unwrap_err().to_string();
    assert!(message(5).starts_with("a batch of 5 is more than all 4 events of the pool;"));
    let _one = pool.acquire().unwrap();
    assert!(message(4).starts_with("fewer than 4 of the pool's 4 events are free;"));
    let _rest = pool.acquire_many(3).unwrap();
    assert!(message(1).starts_with("all 4 events are in use;"));
}

#[test]
fn a_closures_panic_is_not_blamed_on_the_back_end() {
    let (reactor, recycler) = (Reactor::new().unwrap(), Recycler::new(1, || Ok(())));
    let fence = || FnFence::new(|| panic_quietly());
    assert_driver_error(block_on(reactor.wait(fence())), "CLOSURE_PANICKED");
    recycler.take().unwrap().release_after(fence());
    assert_driver_error(recycler.take(), "CLOSURE_PANICKED");
    assert_driver_error(block_on(recycler.take_async(&reactor)), "CLOSURE_PANICKED");
}
