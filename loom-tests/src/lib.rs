//! Loom models of the shipped sources.
