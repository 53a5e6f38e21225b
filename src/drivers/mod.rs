//! The back ends that ship with the crate.

#[cfg(feature = "cuda-raw")]
pub mod cuda;
#[cfg(feature = "cuda-raw")]
pub mod cuda_raw;
#[cfg(any(feature = "hip", feature = "level-zero"))]
mod exit;
#[cfg(feature = "hip")]
pub mod hip;
pub mod host;
#[cfg(feature = "level-zero")]
pub mod level_zero;
#[cfg(any(feature = "cuda-raw", feature = "hip", feature = "level-zero"))]
mod symbols;
