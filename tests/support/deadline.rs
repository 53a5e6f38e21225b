//! Waits with a limit, so that a hang fails its test.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Far more than anything takes, even under a sanitizer on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn test_name() -> String {
    thread::current().name().unwrap_or("a test").to_owned()
}

/// Aborts the process unless it is dropped in time, since a stuck thread cannot be failed alone.
pub struct Watchdog(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Watchdog {
    pub fn start() -> Self {
        let test = test_name();
        let (alive, dropped) = mpsc::channel();
        let watch = move || {
            if dropped.recv_timeout(4 * PATIENCE) == Err(RecvTimeoutError::Timeout) {
                // The harness would capture `eprintln!`, and lose it in the abort.
                let _ = writeln!(std::io::stderr(), "{test} hangs");
                std::process::abort();
            }
        };
        Self(Some((alive, thread::spawn(watch))))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            thread.join().unwrap();
        }
    }
}

pub fn within_patience(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_micros(100));
    }
    true
}

#[track_caller]
pub fn eventually(condition: impl FnMut() -> bool) {
    assert!(within_patience(condition), "the condition never came true");
}

/// Polls only when woken, so a lost wake-up fails.
#[track_caller]
pub fn block_on<F: Future>(future: F) -> F::Output {
    struct Bell(mpsc::Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let (ring, rung) = mpsc::channel();
    let waker = Waker::from(Arc::new(Bell(ring)));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => rung.recv_timeout(PATIENCE).expect("the future was never woken"),
        }
    }
}

/// Polls once, with a waker that does nothing.
pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    std::pin::Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}
