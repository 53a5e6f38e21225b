//! The controls of the stand-ins under Intel's driver.
//! `tests/drivers/level_zero/intel-driver/README.md` describes them.

use std::sync::LazyLock;

use super::loader::functions;

functions!(Exports {
    i915sim_report_hang();
    i915sim_cache_flushes() -> u64;
    check_freed_memory();
});

static EXPORTS: LazyLock<Exports> = LazyLock::new(|| {
    // SAFETY: only the stand-ins have these names.
    unsafe { Exports::bind(libloading::os::unix::Library::this().into()) }
        .expect("this needs Intel's driver and the check of freed memory; run .ci/intel-driver")
});

/// From now on the queues that have work report a hang. Work that is not held back still runs.
pub fn report_hang() {
    // SAFETY: it only sets flags.
    unsafe { (EXPORTS.i915sim_report_hang)() }
}

pub fn cache_flushes() -> u64 {
    // SAFETY: it only reads a count.
    unsafe { (EXPORTS.i915sim_cache_flushes)() }
}

/// Aborts if freed memory has been written to.
pub fn check_freed_memory() {
    // SAFETY: it may be called at any time, from any thread.
    unsafe { (EXPORTS.check_freed_memory)() }
}
