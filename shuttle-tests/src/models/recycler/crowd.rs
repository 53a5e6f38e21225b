//! Threads that take and release in every way at once.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use super::{Buffers, SMALL, assert_at_rest, buffers, take};
use crate::completion::{FnFence, Reactor, Recycled, Timeline};
use crate::models::{PLENTY, any_reactor, any_timeline};
use crate::rig::{
    Buffer, Device, below, dawdle, explore, in_threads, one_in, one_of, poll_once, race, reached,
};
use crate::sync::SPIN_TIME;
use crate::{Error, EventPool};

struct Runtime {
    reactor: Reactor,
    timelines: [Timeline<Device>; 2],
    pool: EventPool<Device>,
}

impl Runtime {
    fn new() -> Self {
        let pool = Device::new().pool(one_of(&[1, PLENTY, PLENTY]));
        Self { reactor: any_reactor(), timelines: [(); 2].map(|()| any_timeline(&pool)), pool }
    }

    fn take_or_give_up(&self, buffers: &Buffers, size: usize) -> Option<Recycled<Buffer>> {
        let outcome = match below(6) {
            0 => buffers.try_take(size),
            1 => buffers.take_timeout(size, SPIN_TIME),
            2 => {
                let mut future = pin!(buffers.take_async(size, &self.reactor));
                let poll = poll_once(future.as_mut());
                // It may be granted something before it is cancelled.
                dawdle();
                if let Poll::Ready(outcome) = poll { outcome.map(Some) } else { Ok(None) }
            }
            _ => take(buffers, size, &self.reactor).map(Some),
        };
        reached(match &outcome {
            Ok(Some(_)) => "taken",
            Ok(None) => "gave up",
            Err(Error::Create { .. }) => "factory failed",
            Err(error) => panic!("{error}"),
        });
        outcome.ok()?.inspect(|buffer| buffer.assert_unused())
    }

    fn use_and_release(&self, mut buffer: Recycled<Buffer>) {
        let timeline = &self.timelines[below(2)];
        match below(5) {
            0 => dawdle(),
            1 => buffer.release_after(FnFence::new(|| Ok(one_in(3)))),
            2 => {
                buffer.use_on(timeline.stream());
                match timeline.mark() {
                    Ok(mark) => buffer.release_after(mark),
                    Err(_) => buffer.used_on(timeline),
                }
            }
            _ => {
                for timeline in &self.timelines[below(2)..] {
                    buffer.used_on(timeline);
                    buffer.use_on(timeline.stream());
                }
            }
        }
    }

    /// Few turns, so that later ones seldom make up for a lost wake-up.
    fn take_turns(&self, buffers: &Buffers, sizes: &[usize]) {
        in_threads(3, |_| {
            for _ in 0..=below(2) {
                if let Some(buffer) = self.take_or_give_up(buffers, one_of(sizes)) {
                    self.use_and_release(buffer);
                }
            }
        });
    }

    fn end(self, buffers: Buffers) {
        assert_at_rest(&buffers);
        self.reactor.shutdown(Duration::MAX).unwrap();
        drop((buffers, self.timelines));
        self.pool.close().unwrap();
    }
}

#[test]
fn values_of_one_size_reach_every_waiter() {
    let outcomes = explore(250, || {
        let (runtime, buffers) = (Runtime::new(), buffers((1 + below(2)) * SMALL, || one_in(4)));
        runtime.take_turns(&buffers, &[SMALL]);
        runtime.end(buffers);
    });
    assert_eq!(outcomes, ["factory failed", "gave up", "taken"]);
}

#[test]
fn evictions_and_trims_keep_to_the_budget() {
    let outcomes = explore(250, || {
        let (runtime, buffers) = (Runtime::new(), buffers(4 * SMALL, || one_in(6)));
        let trim = || {
            dawdle();
            if buffers.trim() > 0 {
                reached("trimmed");
            }
        };
        race(|| runtime.take_turns(&buffers, &[SMALL, 2 * SMALL, 4 * SMALL]), trim);
        runtime.end(buffers);
    });
    assert_eq!(outcomes, ["factory failed", "gave up", "taken", "trimmed"]);
}

#[test]
fn values_on_loan_outlive_the_recycler_and_their_timelines() {
    explore(125, || {
        let pool = Device::new().pool(one_of(&[1, PLENTY]));
        let (timeline, buffers) = (any_timeline(&pool), buffers(2 * SMALL, || false));
        let mut loans = [(); 2].map(|()| buffers.take(SMALL).unwrap());
        for buffer in &mut loans {
            buffer.used_on(&timeline);
            buffer.use_on(timeline.stream());
        }
        race(|| race(|| drop(loans), || drop(buffers)), || drop((timeline, pool)));
    });
}

/// Several values behind one stream reach the take's shortcut for marks that have passed.
#[test]
fn a_launch_loop_never_gets_a_value_that_is_still_in_use() {
    explore(75, || {
        let (timeline, reactor) = (any_timeline(&Device::new().pool(PLENTY)), any_reactor());
        let buffers = buffers(4 * SMALL, || false);
        in_threads(1 + below(2), |_| {
            for _ in 0..8 {
                let mut buffer = take(&buffers, SMALL, &reactor).unwrap();
                buffer.used_on(&timeline);
                buffer.use_on(timeline.stream());
                if one_in(4) {
                    timeline.poll().unwrap();
                }
            }
        });
        assert_at_rest(&buffers);
    });
}
