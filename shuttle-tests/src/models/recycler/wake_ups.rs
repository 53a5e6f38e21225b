//! Each thing that can end a wait, alone, so that no other can make up for it.

use std::pin::pin;

use super::{SMALL, assert_at_rest, buffers, take};
use crate::Error;
use crate::completion::{FnFence, Recycler, Tracked};
use crate::models::{PLENTY, any_reactor, any_timeline, fault};
use crate::rig::{
    Buffer, Device, Latch, dawdle, explore, in_threads, one_in, one_of, poll_once, race, reached,
    spin_until,
};

#[test]
fn a_release_wakes_a_waiter() {
    explore(250, || {
        let (reactor, buffers) = (any_reactor(), buffers(SMALL, || false));
        let held = buffers.take(SMALL).unwrap();
        let release = || {
            dawdle();
            if one_in(2) { held.release_after(FnFence::new(|| Ok(one_in(2)))) } else { drop(held) }
        };
        race(release, || drop(take(&buffers, SMALL, &reactor).unwrap()));
        assert_at_rest(&buffers);
    });
}

#[test]
fn a_waiter_collects_a_loan_from_a_timeline_that_may_be_dropped_meanwhile() {
    explore(75, || {
        let (reactor, buffers) = (any_reactor(), buffers(SMALL, || false));
        let (timeline, held) =
            (any_timeline(&Device::new().pool(PLENTY)), buffers.take(SMALL).unwrap());
        let leave = || {
            held.use_on(timeline.stream());
            match one_in(2) {
                true => timeline.keep_until_done(held).unwrap(),
                false => drop(Tracked::new(held, &timeline)),
            }
            dawdle();
            one_in(2).then_some(timeline)
        };
        race(leave, || drop(take(&buffers, SMALL, &reactor).unwrap()));
        assert_at_rest(&buffers);
    });
}

#[test]
fn a_cancelled_take_passes_on_its_place_and_its_grant() {
    explore(250, || {
        let (reactor, buffers) = (any_reactor(), buffers(2 * SMALL, || false));
        // The grant is that value, or a permit to evict it.
        let held = buffers.take(2 * SMALL).unwrap();
        let mut first = Box::pin(buffers.take_async(one_of(&[SMALL, 2 * SMALL]), &reactor));
        assert!(poll_once(first.as_mut()).is_pending());
        let release_and_cancel = || {
            dawdle();
            if one_in(2) {
                held.release_after(FnFence::new(|| Ok(one_in(4))))
            } else {
                drop(held)
            }
            dawdle();
            drop(first);
        };
        race(release_and_cancel, || drop(take(&buffers, 2 * SMALL, &reactor).unwrap()));
        assert_at_rest(&buffers);
    });
}

#[test]
fn a_task_that_is_not_polled_holds_back_no_later_waiter() {
    explore(125, || {
        let (pool, reactor) = (Device::new().pool(PLENTY), any_reactor());
        let (timeline, buffers) = (any_timeline(&pool), buffers(2 * SMALL, || false));
        let mut loans = [(); 2].map(|()| buffers.take(SMALL).unwrap());
        for buffer in &mut loans {
            buffer.used_on(&timeline);
            buffer.use_on(timeline.stream());
        }
        let mut first = pin!(buffers.take_async(SMALL, &reactor));
        assert!(poll_once(first.as_mut()).is_pending());
        race(|| drop(loans), || drop(take(&buffers, SMALL, &reactor).unwrap()));
    });
}

#[test]
fn a_waiter_records_the_mark_that_a_release_did_not() {
    explore(250, || {
        let (timeline, reactor) = (any_timeline(&Device::new().pool(PLENTY)), any_reactor());
        let buffers = buffers(SMALL, || false);
        let mut held = buffers.take(SMALL).unwrap();
        held.used_on(&timeline);
        held.use_on(timeline.stream());
        // The reactor's thread records nothing, even in a release that finds waiters.
        let release = || match one_in(2) {
            true => drop(held),
            false => reactor.on_complete(FnFence::new(|| Ok(true)), |_| drop(held)).unwrap(),
        };
        race(release, || drop(take(&buffers, SMALL, &reactor).unwrap()));
    });
}

#[test]
fn a_failed_factory_passes_its_room_to_the_next() {
    explore(250, || {
        let mut answers = [true, true].into_iter();
        let reactor = any_reactor();
        let buffers = buffers(SMALL, move || answers.next().unwrap_or(false));
        in_threads(3, |_| {
            let outcome = take(&buffers, SMALL, &reactor);
            assert!(matches!(outcome, Ok(_) | Err(Error::Create { .. })));
        });
        assert_eq!(buffers.stats().created, 1);
        assert_at_rest(&buffers);
    });
}

#[test]
fn a_stuck_factory_keeps_nobody_from_a_released_value() {
    explore(125, || {
        let (has_begun, may_end) = (Latch::default(), Latch::default());
        let (begin, end, mut is_first) = (has_begun.clone(), may_end.clone(), true);
        let buffers = Recycler::new(3, move || {
            if !std::mem::take(&mut is_first) {
                begin.set();
                end.wait();
            }
            Ok(Buffer::new(1))
        });
        let held = buffers.take().unwrap();
        let take_past_it = || {
            has_begun.wait();
            race(|| drop(held), || drop(buffers.take().unwrap()));
            may_end.set();
        };
        race(take_past_it, || drop(buffers.take().unwrap()));
    });
}

#[test]
fn a_trim_gives_its_room_to_a_waiter() {
    let outcomes = explore(250, || {
        let (reactor, buffers) = (any_reactor(), buffers(2 * SMALL, || false));
        drop(buffers.take(2 * SMALL).unwrap());
        let (freed, ()) =
            race(|| buffers.trim(), || drop(take(&buffers, SMALL, &reactor).unwrap()));
        reached(if freed == 2 * SMALL { "trimmed" } else { "evicted" });
        assert_at_rest(&buffers);
    });
    assert_eq!(outcomes, ["evicted", "trimmed"]);
}

#[test]
fn a_failing_fence_ends_every_hopeless_wait() {
    explore(125, || {
        let (reactor, buffers) = (any_reactor(), buffers(SMALL, || false));
        let (held, has_recovered) = (buffers.take(SMALL).unwrap(), Latch::default());
        let latch = has_recovered.clone();
        let fence = FnFence::new(move || latch.is_set().then_some(true).ok_or_else(fault));
        let fail =
            |_| assert!(matches!(take(&buffers, SMALL, &reactor), Err(Error::Driver { .. })));
        race(|| (dawdle(), held.release_after(fence)), || in_threads(2, fail));
        has_recovered.set();
        drop(take(&buffers, SMALL, &reactor).unwrap());
        assert_at_rest(&buffers);
    });
}

/// The pool makes the value idle to get its event back, and tells no waiter.
#[test]
fn a_waiter_finds_a_value_that_an_exhausted_pool_has_freed() {
    explore(250, || {
        let (device, reactor) = (Device::new(), any_reactor());
        let (pool, stream, buffers) = (device.pool(1), device.stream(), buffers(SMALL, || false));
        let held = buffers.take(SMALL).unwrap();
        held.use_on(&stream);
        held.release_after(pool.record(&stream).unwrap());
        let get_the_event = || spin_until(|| pool.acquire().is_ok());
        race(get_the_event, || drop(take(&buffers, SMALL, &reactor).unwrap()));
    });
}

#[test]
fn a_try_take_is_refused_only_once_every_value_is_spoken_for() {
    explore(125, || {
        let (buffers, loans) = (buffers(2 * SMALL, || false), std::sync::Mutex::new(Vec::new()));
        in_threads(3, |_| {
            let loan = buffers.try_take(SMALL).unwrap();
            loans.lock().unwrap().extend(loan);
        });
        assert_eq!(loans.into_inner().unwrap().len(), 2);
        assert_at_rest(&buffers);
    });
}
