//! The ways a call can fail, and the reporting of those that are the caller's fault.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{SUCCESS, Status};

static PROCESS_BREACHES: AtomicU64 = AtomicU64::new(0);

pub enum Error {
    /// An answer that a correct caller can get.
    Status(Status),
    /// The caller broke a rule.
    Breach(Status, String),
}

pub type Outcome<T = ()> = Result<T, Error>;

/// Returns a breach from the enclosing function unless the condition holds.
macro_rules! require {
    ($condition:expr, $status:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::Breach($status, format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Runs `body`, prints and counts a breach if it meets one, and gives the status to return.
pub fn report(function: &str, body: impl FnOnce() -> Outcome) -> Status {
    match body() {
        Ok(()) => SUCCESS,
        Err(Error::Status(status)) => status,
        Err(Error::Breach(status, message)) => {
            PROCESS_BREACHES.fetch_add(1, Relaxed);
            // One write, so that other output cannot split the line.
            let line = format!("BREACH: {function}: {message}\n");
            eprint!("{line}");
            status
        }
    }
}

pub fn process_breaches() -> u64 {
    PROCESS_BREACHES.load(Relaxed)
}
