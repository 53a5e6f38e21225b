//! Short calls that only CUDA has: finding a context's pool, and asking about finished work.

use std::hint::black_box;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result};
use gpu_event_pool::EventPool;
use gpu_event_pool::cuda::{Cuda, Pools};

use crate::common::{paired, time_each};
use crate::thread_counts;

fn time_calls<R>(count: usize, call: impl Fn() -> R) -> f64 {
    time_each(count, || (0..count).for_each(|_| drop(black_box(call()))))
}

pub fn lookup(context: &Arc<CudaContext>) {
    const COUNT: usize = 100_000;
    let (pool, pools) = (EventPool::new(Cuda::new(context.clone())).unwrap(), Pools::new());
    for threads in thread_counts([1, 4, 16]) {
        paired(threads, 0.5, |turns| {
            turns.take(&[
                ("plain", &|| time_calls(COUNT, || pool.acquire().unwrap())),
                ("pools", &|| time_calls(COUNT, || pools.acquire(context).unwrap())),
            ])
        })
        .publish("lookup");
    }
}

pub fn query(context: &Arc<CudaContext>) {
    let stream = context.new_stream().unwrap();
    let pool = EventPool::new(Cuda::new(context.clone())).unwrap();
    let mark = pool.timeline(stream.clone()).unwrap().mark().unwrap();
    let event = stream.record_event(None).unwrap();
    event.synchronize().unwrap();
    // SAFETY: the event is alive.
    let ask_driver = || unsafe { result::event::query(event.cu_event()) }.unwrap();
    for threads in thread_counts([1, 4, 16]) {
        paired(threads, 0.3, |turns| {
            turns.take(&[
                ("driver", &|| time_calls(1000, ask_driver)),
                ("mark", &|| time_calls(100_000, || black_box(&mark).is_complete().unwrap())),
            ])
        })
        .publish("query");
    }
}
