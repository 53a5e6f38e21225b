//! Our pool against the least that any pool could cost, and four of our pools against one.

use gpu_event_pool::{Backend, EventPool};

use crate::common::{paired, time_each};
use crate::contenders::{BareStack, ThreadLocalPool};
use crate::patterns::{drop_at_once, window};
use crate::thread_counts;

const COUNT: usize = 100_000;

pub fn run(backend: &impl Backend) {
    for threads in thread_counts([1, 4, 16]) {
        let new_pool = || EventPool::new(backend.clone()).unwrap();
        let (one, four) = ([new_pool()], [(); 4].map(|()| new_pool()));
        let peer = [ThreadLocalPool::default()];
        // A macro, because a closure cannot be generic over the pool.
        macro_rules! compare {
            ($group:literal, $pattern:ident) => {
                paired(threads, 0.8, |turns| {
                    turns.take(&[
                        ("bare", &|| time_each(COUNT, || $pattern(&[BareStack], COUNT))),
                        ("thread-local", &|| time_each(COUNT, || $pattern(&peer, COUNT))),
                        ("one", &|| time_each(COUNT, || $pattern(&one, COUNT))),
                        ("four", &|| time_each(COUNT, || $pattern(&four, COUNT))),
                    ])
                })
                .publish($group)
                .publish_ratio($group, "four", "one")
            };
        }
        compare!("floor-drop", drop_at_once);
        compare!("floor-window", window);
    }
}
