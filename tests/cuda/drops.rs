//! Values that show where they were dropped.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use crate::support::deadline::PATIENCE;

pub const CLEANUP_THREAD: &str = "gpu-event-cleanup";

/// Reports the name of the thread that drops it.
pub struct Reporter(Sender<String>);

pub struct Report(Receiver<String>);

pub fn reporter() -> (Reporter, Report) {
    let (sender, receiver) = mpsc::channel();
    (Reporter(sender), Report(receiver))
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let _ = self.0.send(thread::current().name().unwrap_or_default().to_owned());
    }
}

impl Report {
    #[track_caller]
    pub fn thread(self) -> String {
        self.0.recv_timeout(PATIENCE).expect("it was never dropped")
    }
}
