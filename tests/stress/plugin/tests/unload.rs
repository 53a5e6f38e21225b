//! After `shutdown` and `wait_for_cleanup`, no thread is left to run an unloaded library's code.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::{env, fs, thread};

const FILE: &str = "libtest_plugin.so";

fn is_mapped() -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(FILE)
}

#[test]
fn a_plugin_that_has_stopped_can_be_unloaded() {
    let path = env::current_exe().unwrap().with_file_name(FILE);
    for _ in 0..100 {
        // SAFETY: the library is this package's, and has no initialisers of its own.
        let library = unsafe { libloading::Library::new(&path) }.unwrap();
        // SAFETY: that is the function's type.
        let run = *unsafe { library.get::<extern "C" fn() -> bool>("run") }.unwrap();
        // The C library would keep it loaded for a live thread's thread-local destructors.
        assert!(thread::spawn(move || run()).join().unwrap() && is_mapped());
        library.close().unwrap();
        assert!(!is_mapped());
    }
}
