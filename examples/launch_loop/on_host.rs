use std::sync::{Arc, Mutex};

use gpu_event_pool::host::{Host, HostStream};
use gpu_event_pool::{EventPool, PooledEvent};

use crate::{Options, Result, SUMS, Worker, compare};

struct HostWorker {
    host: Host,
    stream: Arc<HostStream>,
    sums: Arc<Mutex<[u64; SUMS]>>,
}

impl Worker for HostWorker {
    type Backend = Host;
    type FreshEvent = PooledEvent<Host>;

    fn stream(&self) -> &HostStream {
        &self.stream
    }

    fn launch(&mut self, number: u64) -> Result<()> {
        let sums = Arc::clone(&self.sums);
        Ok(self
            .stream
            .launch(move || sums.lock().unwrap().iter_mut().for_each(|sum| *sum += number))?)
    }

    /// Host events come only from pools, so a fresh one is a pool of one.
    fn record_fresh(&self) -> Result<PooledEvent<Host>> {
        Ok(EventPool::builder(self.host.clone()).max_events(1).build()?.record(&self.stream)?)
    }

    fn synchronize_fresh(event: &PooledEvent<Host>) -> Result<()> {
        Ok(event.synchronize()?)
    }

    fn sums(&self) -> Result<Vec<u64>> {
        Ok(self.sums.lock().unwrap().to_vec())
    }
}

pub fn run(options: &Options) -> Result<()> {
    println!(
        "back end: host (a fresh event costs a whole pool here, so the ratio says nothing of GPUs)"
    );
    let host = Host::new();
    compare(options, host.clone(), || {
        Ok(HostWorker {
            host: host.clone(),
            stream: host.stream()?,
            sums: Arc::new(Mutex::new([0; SUMS])),
        })
    })
}
