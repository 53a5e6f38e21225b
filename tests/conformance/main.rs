//! One suite, run over every back end.

#[path = "../support/mod.rs"]
mod support;
