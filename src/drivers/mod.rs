//! The back ends that ship with the crate.

#[cfg(feature = "cuda")]
pub mod cuda;
pub mod host;
#[cfg(feature = "level-zero")]
pub mod level_zero;
#[cfg(any(feature = "cuda", feature = "level-zero"))]
mod symbols;
