//! The settings that a pool keeps for life.

#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    pub(super) block_size: usize,
    pub(super) max_events: usize,
    pub(super) timing: bool,
    pub(super) blocking_sync: bool,
}
