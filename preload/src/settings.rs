//! The environment variables.
//!
//! They are read at the first CUDA call, so other processes with the same environment stay silent.

use std::env;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::report::say;

pub static EVENTS: Setting = Setting::new("GPU_EVENT_POOL_EVENTS", 1, 1);
pub static MEMORY: Setting = Setting::new("GPU_EVENT_POOL_MEMORY", 1, 1);
pub static REPORT: Setting = Setting::new("GPU_EVENT_POOL_REPORT", 0, 1);
static CACHE_MIB: Setting = Setting::new("GPU_EVENT_POOL_CACHE_MIB", 256, 1 << 18);

pub struct Setting {
    name: &'static str,
    /// Relaxed, because it is written only as the library starts.
    value: AtomicUsize,
    most: usize,
}

impl Setting {
    const fn new(name: &'static str, default: usize, most: usize) -> Self {
        Self { name, value: AtomicUsize::new(default), most }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.value.load(Relaxed) != 0
    }

    /// A bad value must not stop the program, so it gets a message and the default.
    fn read(&self) {
        let Self { name, value, most } = self;
        let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return };
        match text.to_str().and_then(|text| text.parse().ok()).filter(|given| given <= most) {
            Some(given) => value.store(given, Relaxed),
            None => {
                let range = format!("a whole number from 0 to {most}");
                let allowed = if *most == 1 { "0 or 1" } else { &range };
                let default = value.load(Relaxed);
                say(format_args!("{name} is {text:?}, but must be {allowed}; using {default}"));
            }
        }
    }
}

pub fn read() {
    [&EVENTS, &MEMORY, &REPORT, &CACHE_MIB].into_iter().for_each(Setting::read);
}

/// The most memory that may be held beyond what the program has asked for.
#[inline]
pub fn cache_bytes() -> usize {
    CACHE_MIB.value.load(Relaxed) << 20
}
