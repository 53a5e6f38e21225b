//! Getting directly on top of the driver as it is loaded.
//!
//! The usual way, exporting the driver's names and a `dlsym` of our own, misses some routes, goes around
//! other wrappers, and changes what a program's own lookups find. So we export none of them. We rewrite the
//! driver's symbol table instead, in this process's memory, and the loader itself then leads every route to
//! our hooks. Libraries that it has bound already get their slots rewritten too.
//!
//! That has to happen before anybody can look a function up. Each library's start-up code calls
//! `__gmon_start__`, a hook for profilers, if anything defines it. It is our only export. When the driver
//! calls it, it has been mapped and relocated, but no constructor has run and `dlopen` has not returned.

mod elf;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use elf::Library;

use crate::map::Map;
use crate::process::{self, Phase};
use crate::threads::Lock;
use crate::{driver, hooks, lifecycle, redirects};

/// The calls of CUDA 13.0 that have no hook and need none. Any other gets a tripwire.
const HARMLESS: &str = include_str!("harmless.txt");

/// Whether we have ever met a driver.
static HAS_MET_DRIVER: Lock<bool> = Lock::new(false);

/// In a process with no driver this only reads. It allocates nothing, since it may run before an
/// allocator's own constructor.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    /// One look serves all the libraries that were loaded together. Relaxed: the loader runs one at a time.
    static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
    let loads = elf::count_loads();
    if LOADS_SEEN.swap(loads, Relaxed) == loads || process::has_reached(Phase::Aside) {
        return;
    }
    process::contain_panic(|| {
        let (mut drivers, mut problem) = (0, None);
        elf::for_each(|library| {
            if is_driver(library) {
                drivers += 1;
                let is_second = drivers > 1;
                let attached =
                    if is_second { Err("two drivers are loaded") } else { attach(library) };
                problem = problem.or(attached.err());
            }
        });
        if let Some(problem) = problem {
            lifecycle::step_aside(|| problem.into());
        }
    });
}

fn is_driver(library: &Library) -> bool {
    library.soname() == Some(c"libcuda.so.1")
}

/// Gives the name of one of the driver's calls. Its debugger's interface starts with `cudbg`.
fn call_name(symbol: &std::ffi::CStr) -> Option<&str> {
    let name = symbol.to_str().ok()?;
    name.strip_prefix("cu")?.starts_with(|first: char| first.is_ascii_uppercase()).then_some(name)
}

fn attach(driver: &Library) -> Result<(), &'static str> {
    let mut has_met_driver = HAS_MET_DRIVER.lock();
    let calls = driver.exports().filter_map(|export| Some((call_name(export.name)?, export)));
    let calls: Map<_, _> = calls.collect();
    if calls.values().any(|export| !driver.contains(export.address)) {
        // Its symbols lead out of it, to our hooks, so we have been here already.
        return Ok(());
    }
    *has_met_driver = true;
    if lifecycle::has_started() {
        // Our books and our pointers are those of a driver that has gone, so they must not be used again.
        process::enter(Phase::Off, || "the driver was unloaded and loaded again".into());
        return Ok(());
    }
    if !driver.imports(c"__gmon_start__") || calls.values().any(|export| !export.is_function) {
        return Err("the driver is built in a way that hides some calls");
    }

    // SAFETY: the addresses are from the driver's own table, which nothing has changed yet.
    unsafe { driver::bind(|name| calls.get(name).map(|export| export.address)) };
    redirects::clear();
    let harmless = HARMLESS.lines().filter(|line| !line.starts_with('#'));
    let harmless: Map<_, _> =
        harmless.flat_map(str::split_whitespace).map(|name| (name, ())).collect();
    let mut targets = Map::default();
    for (&name, export) in &calls {
        let per_thread_stem = name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"));
        let stem = per_thread_stem.unwrap_or(name);
        // SAFETY: that is the driver's function of this name.
        match unsafe { hooks::install(stem, per_thread_stem.is_some(), export.address) } {
            Some(hook) => redirects::add(export.address, hook),
            None if harmless.contains_key(stem) => redirects::add(export.address, export.address),
            None => {}
        }
        let target = redirects::target(export.address, name);
        let target = target.ok_or("the driver has too many calls that it does not know")?;
        if target != export.address {
            targets.insert(export.address, target);
        }
    }

    // SAFETY: each target acts as the function that it replaces, and nobody has called the driver yet.
    let mut is_done = unsafe { driver.redirect_exports(&targets) }.is_ok();
    elf::for_each(|library| {
        // SAFETY: as above. The driver's calls to itself stay as they are.
        is_done &= is_driver(library) || unsafe { library.redirect_imports(&targets) }.is_ok();
    });
    is_done.then_some(()).ok_or("the system does not let it redirect the driver's calls")
}

/// Whether there is a driver that never called us. It cannot, if the program has its own `__gmon_start__`.
pub fn has_missed_driver() -> bool {
    let mut is_loaded = false;
    elf::for_each(|library| is_loaded |= is_driver(library));
    is_loaded && HAS_MET_DRIVER.try_lock().is_some_and(|has_met| !*has_met)
}
