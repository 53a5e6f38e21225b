//! Threads that together want twice as many items as the pool may have.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Mutex;

use crossbeam_queue::ArrayQueue;
use gpu_event_pool::{Backend, Error, EventPool};

use crate::common::{cores, paired, time_each};
use crate::contenders::OnDrop;
use crate::patterns::WINDOW;

const COUNT: usize = 4000;

/// Tries to hold a full window. When refused, it drops its oldest item and tries again.
fn time_window<T>(try_take: impl Fn() -> Option<T>) -> f64 {
    time_each(COUNT, || {
        let mut window = VecDeque::with_capacity(WINDOW);
        for _ in 0..COUNT {
            if window.len() == WINDOW {
                window.pop_front();
            }
            let item = loop {
                match try_take() {
                    Some(item) => break item,
                    None => drop(window.pop_front()),
                }
            };
            window.push_back(black_box(item));
        }
    })
}

pub fn run(backend: &impl Backend) {
    let threads = cores().min(14);
    let cap = threads * WINDOW / 2;
    let pool = EventPool::builder(backend.clone()).max_events(cap).build().unwrap();
    let (mutex, queue) = (&Mutex::new(vec![0usize; cap]), &ArrayQueue::new(cap));
    (0..cap).for_each(|item| queue.push(item).unwrap());

    let from_pool = || match pool.acquire() {
        Err(Error::Exhausted { .. }) => None,
        outcome => Some(outcome.unwrap()),
    };
    let from_mutex = || {
        let item = mutex.lock().unwrap().pop()?;
        Some(OnDrop(move || mutex.lock().unwrap().push(item)))
    };
    let from_queue = || queue.pop().map(|item| OnDrop(move || _ = queue.push(item)));
    paired(threads, 2.0, |turns| {
        turns.take(&[
            ("gpu-event-pool", &|| time_window(from_pool)),
            ("mutex-vec", &|| time_window(from_mutex)),
            ("array-queue", &|| time_window(from_queue)),
        ])
    })
    .publish("at-cap");
}
