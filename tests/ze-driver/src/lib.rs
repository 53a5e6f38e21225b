//! A strict Level Zero driver for tests.
