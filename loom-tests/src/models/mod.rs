//! The scenarios. Besides its own assertions, each gets those of `rig::probe` and `sync::atomic`.

mod batches;
mod completion;
mod crowds;
mod exhaustion;
mod fn_fence;
mod handover;
mod parking;
mod parts;
mod reactor;
mod sandbox;
mod stealing;
mod teardown;
mod timeline;
mod trim;
mod waiting;
