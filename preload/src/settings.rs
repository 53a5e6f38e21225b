//! The environment variables.
//!
//! They are read when the program first retains a context. So it may set them itself, and other
//! processes with the same environment stay silent.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{env, fmt};

use crate::threads;

pub static EVENTS: Switch = Switch::new("EVENTS", true);
pub static STREAMS: Switch = Switch::new("STREAMS", true);
pub static FUNCTIONS: Switch = Switch::new("FUNCTIONS", true);
pub static ORDERED_MEMORY: Switch = Switch::new("ORDERED_MEMORY", true);
pub static PLAIN_MEMORY: Switch = Switch::new("PLAIN_MEMORY", true);
pub static PINNED_MEMORY: Switch = Switch::new("PINNED_MEMORY", true);
pub static REPORT: Switch = Switch::new("REPORT", false);
static MEMORY: Switch = Switch::new("MEMORY", true);
static CACHE_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Switch {
    name: &'static str,
    default: bool,
    /// Relaxed, like `CACHE_BYTES`: a thread has no context to work in until they have been written.
    is_on: AtomicBool,
}

impl Switch {
    const fn new(name: &'static str, default: bool) -> Self {
        Self { name, default, is_on: AtomicBool::new(false) }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn read(&self) -> bool {
        let parse = |text: &str| match text {
            "1" | "true" | "yes" | "on" => Some(1),
            "0" | "false" | "no" | "off" => Some(0),
            _ => None,
        };
        variable(self.name, self.default.into(), "0 or 1", parse) == 1
    }
}

/// A bad value must not stop the program, so it gets a message and the default.
fn variable(name: &str, default: usize, allowed: &str, parse: fn(&str) -> Option<usize>) -> usize {
    let name = format!("GPU_EVENT_POOL_{name}");
    let given = env::var_os(&name).unwrap_or_default();
    match given.to_string_lossy().trim().to_lowercase().as_str() {
        "" => default,
        text => parse(text).unwrap_or_else(|| {
            say(format_args!("{name} is {given:?}, but must be {allowed}; using {default}"));
            default
        }),
    }
}

pub fn read() {
    let parse = |text: &str| text.parse().ok().filter(|&mebibytes| mebibytes <= 262_144);
    let mebibytes = variable("CACHE_MIB", 256, "a whole number from 0 to 262144", parse);
    CACHE_BYTES.store(mebibytes << 20, Relaxed);
    for switch in [&EVENTS, &STREAMS, &FUNCTIONS, &REPORT] {
        switch.is_on.store(switch.read(), Relaxed);
    }
    let has_memory = MEMORY.read() && mebibytes > 0;
    for switch in [&ORDERED_MEMORY, &PLAIN_MEMORY, &PINNED_MEMORY] {
        switch.is_on.store(switch.read() && has_memory, Relaxed);
    }
}

/// The most device memory that we may keep from the driver, and also the most pinned memory.
#[inline]
pub fn cache_bytes() -> usize {
    CACHE_BYTES.load(Relaxed)
}

/// The largest block that is recycled.
#[inline]
pub fn largest_block() -> usize {
    cache_bytes() / 4
}

/// Writes a line to stderr in one piece. A closed stderr is no reason to panic.
pub fn say(message: fmt::Arguments) {
    let line = format!("gpu-event-pool: {message}\n");
    let _ = threads::uncancellable(|| io::stderr().write_all(line.as_bytes()));
}
