//! The loop's work on the CPU, for machines with no GPU.

use std::sync::{Arc, Mutex, OnceLock};

use gpu_event_pool::host::{Host, HostStream};

use crate::worker::{Device, Result, SUMS, Worker};

pub struct HostWorker {
    stream: Arc<HostStream>,
    sums: Arc<Mutex<[u64; SUMS]>>,
}

impl Worker for HostWorker {
    type Backend = Host;
    /// With no driver, a fresh event is only a new flag that the stream sets.
    type FreshEvent = Arc<OnceLock<()>>;

    fn stream(&self) -> &Arc<HostStream> {
        &self.stream
    }

    fn launch(&mut self, number: u64) -> Result<()> {
        let sums = Arc::clone(&self.sums);
        let add = move || sums.lock().unwrap().iter_mut().for_each(|sum| *sum += number);
        Ok(self.stream.launch(add)?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn record_fresh(&self) -> Result<Self::FreshEvent> {
        let flag = Arc::new(OnceLock::new());
        let signal = Arc::clone(&flag);
        self.stream.launch(move || _ = signal.set(()))?;
        Ok(flag)
    }

    fn synchronize_fresh(flag: &Self::FreshEvent) -> Result<()> {
        flag.wait();
        Ok(())
    }

    fn sums(&self) -> Result<Vec<u64>> {
        Ok(self.sums.lock().unwrap().to_vec())
    }
}

impl Device for Host {
    type Worker = HostWorker;
    const WAITS_SLEEP: bool = true;

    fn name(&self) -> Result<String> {
        Ok("host (a fresh event is only a flag here, so these ratios say nothing of GPUs)".into())
    }

    fn backend(&self) -> Host {
        self.clone()
    }

    fn worker(&self) -> Result<HostWorker> {
        Ok(HostWorker { stream: self.stream()?, sums: Arc::new(Mutex::new([0; SUMS])) })
    }
}
