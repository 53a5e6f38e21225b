//! A recycler's take and release while other values wait behind busy streams.
//!
//! The streams are host streams, because a GPU cannot hold a thousand shut and still run another.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gpu_event_pool::host::{Host, HostStream};
use gpu_event_pool::{EventPool, Recycler};

use crate::common::{nanoseconds, paired, time_each};

const COUNT: usize = 200;

/// Holds the stream shut until the result is dropped.
fn shut(stream: &HostStream) -> mpsc::Sender<()> {
    let (gate, opened) = mpsc::channel();
    stream.launch(move || _ = opened.recv()).unwrap();
    gate
}

/// A recycler with a value behind each busy stream, and one more that goes round.
struct Scene {
    /// First, so that the streams open before the recycler's drop waits for them.
    _gates: Vec<(mpsc::Sender<()>, Arc<HostStream>)>,
    values: Recycler<u64>,
    pool: EventPool<Host>,
    free_streams: [Arc<HostStream>; 4],
}

impl Scene {
    fn new(busy_streams: usize) -> Self {
        let host = Host::new();
        let pool = EventPool::new(host.clone()).unwrap();
        let values = Recycler::new(busy_streams + 1, || Ok(0));
        let hold_one = |_| {
            let stream = host.stream().unwrap();
            let gate = shut(&stream);
            values.take().unwrap().release_after(pool.record(&stream).unwrap());
            (gate, stream)
        };
        let _gates = (0..busy_streams).map(hold_one).collect();
        Self { _gates, values, pool, free_streams: [(); 4].map(|()| host.stream().unwrap()) }
    }

    /// The value's fence has completed before its release.
    fn time_finished(&self) -> f64 {
        let event = Arc::new(self.pool.record(&self.free_streams[0]).unwrap());
        event.synchronize().unwrap();
        time_each(COUNT, || {
            (0..COUNT).for_each(|_| self.values.take().unwrap().release_after(event.clone()));
        })
    }

    /// The value's fence completes between its release and the next take, off the clock. It is on
    /// another stream each time, so remembering the last one does not help.
    fn time_pending(&self) -> f64 {
        let mut time = Duration::ZERO;
        for stream in self.free_streams.iter().cycle().take(COUNT) {
            let gate = shut(stream);
            let event = self.pool.record(stream).unwrap();
            let begun = Instant::now();
            self.values.take().unwrap().release_after(event);
            time += begun.elapsed();
            drop(gate);
            stream.synchronize().unwrap();
        }
        nanoseconds(time) / COUNT as f64
    }
}

pub fn run() {
    let (few, many) = (Scene::new(10), Scene::new(1000));
    let compare = |group, time: fn(&Scene) -> f64| {
        paired(1, 1.0, |turns| turns.take(&[("10", &|| time(&few)), ("1000", &|| time(&many))]))
            .publish(group);
    };
    compare("busy-finished", Scene::time_finished);
    compare("busy-pending", Scene::time_pending);
}
