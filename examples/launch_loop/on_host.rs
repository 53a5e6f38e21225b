//! The loop's work on the CPU, for machines with no GPU.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use gpu_event_pool::host::{Call, Host, HostStream};

use crate::worker::{Calls, Device, Result, SUMS, Worker};

/// The host back end counts the pool's calls, and this counts those on fresh events.
#[derive(Default)]
struct FreshCalls {
    creates: AtomicU64,
    records: AtomicU64,
    waits: AtomicU64,
}

/// With no driver, a fresh event is a new flag that the stream sets.
pub struct Flag {
    is_set: OnceLock<()>,
    calls: Arc<FreshCalls>,
}

pub struct HostWorker {
    stream: Arc<HostStream>,
    sums: Arc<Mutex<[u64; SUMS]>>,
    calls: Arc<FreshCalls>,
}

impl Worker for HostWorker {
    type Backend = Host;
    type FreshEvent = Arc<Flag>;

    fn stream(&self) -> &Arc<HostStream> {
        &self.stream
    }

    fn launch(&mut self, number: u64) -> Result<()> {
        let sums = Arc::clone(&self.sums);
        let add = move || sums.lock().unwrap().iter_mut().for_each(|sum| *sum += number);
        self.stream.launch(add)?;
        // A GPU runs a tiny kernel in less time than it takes to launch the next. A thread that has
        // to wait for a core does not, so this lets it keep up in the same way.
        self.synchronize()
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn record_fresh(&self) -> Result<Arc<Flag>> {
        let flag = Arc::new(Flag { is_set: OnceLock::new(), calls: Arc::clone(&self.calls) });
        self.calls.creates.fetch_add(1, Relaxed);
        let signal = Arc::clone(&flag);
        self.stream.launch(move || _ = signal.is_set.set(()))?;
        self.calls.records.fetch_add(1, Relaxed);
        Ok(flag)
    }

    fn synchronize_fresh(flag: &Arc<Flag>) -> Result<()> {
        flag.calls.waits.fetch_add(1, Relaxed);
        flag.is_set.wait();
        Ok(())
    }

    fn sums(&self) -> Result<Vec<u64>> {
        Ok(self.sums.lock().unwrap().to_vec())
    }
}

#[derive(Default)]
pub struct Cpu {
    host: Host,
    fresh: Arc<FreshCalls>,
    /// The creates, records and waits that have been reported.
    reported: [AtomicU64; 3],
}

impl Device for Cpu {
    type Worker = HostWorker;

    fn name(&self) -> Result<String> {
        Ok("host, counting the calls for a device that keeps up with its launches".into())
    }

    fn backend(&self) -> Host {
        self.host.clone()
    }

    fn worker(&self) -> Result<HostWorker> {
        let sums = Arc::new(Mutex::new([0; SUMS]));
        Ok(HostWorker { stream: self.host.stream()?, sums, calls: Arc::clone(&self.fresh) })
    }

    fn take_calls(&self) -> Option<Calls> {
        let take = |call, fresh: &AtomicU64, reported: &AtomicU64| {
            let total = self.host.calls(call) + fresh.load(Relaxed);
            total - reported.swap(total, Relaxed)
        };
        let [creates, records, waits] = &self.reported;
        Some(Calls {
            creates: take(Call::Create, &self.fresh.creates, creates),
            records: take(Call::Record, &self.fresh.records, records),
            waits: take(Call::Synchronize, &self.fresh.waits, waits),
        })
    }
}
