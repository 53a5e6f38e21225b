//! The environment variables.

use std::env;
use std::sync::LazyLock;

use crate::report::say;

/// Read at the first CUDA call, so that other processes with the same environment stay silent.
pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    recycles_events: switch("GPU_EVENT_POOL_EVENTS", true),
    recycles_memory: switch("GPU_EVENT_POOL_MEMORY", true),
    cache_bytes: number("GPU_EVENT_POOL_CACHE_MIB", 256, 1 << 20) << 20,
    reports: switch("GPU_EVENT_POOL_REPORT", false),
});

pub struct Settings {
    pub recycles_events: bool,
    pub recycles_memory: bool,
    /// The most memory that may be held beyond what the program has asked for.
    pub cache_bytes: usize,
    pub reports: bool,
}

fn switch(name: &str, default: bool) -> bool {
    number(name, default.into(), 1) == 1
}

/// A bad value must not stop the program, so it gets a message and the default.
fn number(name: &str, default: usize, most: usize) -> usize {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return default };
    let value = text.to_str().and_then(|text| text.parse().ok()).filter(|&value| value <= most);
    value.unwrap_or_else(|| {
        let allowed = if most == 1 {
            "0 or 1".to_owned()
        } else {
            format!("a whole number from 0 to {most}")
        };
        say(format_args!("{name} is {text:?}, but must be {allowed}; using {default}"));
        default
    })
}
