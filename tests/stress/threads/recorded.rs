//! Events that are released while streams still refer to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_event_pool::EventPool;

use crate::owned::{Owned, close_at_rest};
use crate::run::Run;

pub fn streams_wait_on_recycled_events(run: &Run) {
    const HOPS: usize = 32;
    let audited = run.lab.builder().block_size(4).prewarm(0).build().unwrap();
    let plain = EventPool::builder(run.lab.host.clone()).block_size(4).prewarm(0).build().unwrap();
    let streams = [(); 3].map(|()| run.lab.stream());
    run.on_each_thread(|_| {
        |random| {
            // A baton goes from stream to stream, held in order only by events.
            let baton = Arc::new(AtomicUsize::new(0));
            let stream = |hop: usize| &streams[(random >> (hop % 24)) % streams.len()];
            for hop in 0..HOPS {
                let baton = Arc::clone(&baton);
                stream(hop).launch(move || assert_eq!(baton.fetch_add(1, Relaxed), hop)).unwrap();
                if hop % 2 == 0 {
                    Owned::record(&audited, stream(hop)).event().enqueue_wait(stream(hop + 1))
                } else {
                    plain.order(stream(hop), stream(hop + 1))
                }
                .unwrap();
            }
            if random % 8 == 0 {
                audited.trim().and(plain.trim()).unwrap();
            }
            Owned::record(&audited, stream(HOPS)).event().synchronize().unwrap();
            assert_eq!(baton.load(Relaxed), HOPS);
            HOPS + 1
        }
    });
    streams.iter().for_each(|stream| stream.synchronize().unwrap());
    close_at_rest(audited);
    plain.close().unwrap();
}

pub fn parked_events_serve_a_tight_cap(run: &Run) {
    const EACH: usize = 3;
    let pool = run.lab.full_pool(run.threads * EACH);
    run.on_each_thread(|_| {
        let (pool, first, then) = (&pool, run.lab.stream(), run.lab.stream());
        move |_| {
            for _ in 0..EACH {
                Owned::record(pool, &first).event().enqueue_wait(&then).unwrap();
            }
            // From here this thread's events are idle or can be reclaimed, so no acquire may fail.
            then.synchronize().unwrap();
            EACH
        }
    });
    close_at_rest(pool);
}
