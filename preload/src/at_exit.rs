//! The report, with the reasons why the library may have saved less than its user hoped.

use crate::settings::{self, say};
use crate::{attach, capture, context, driver, lifecycle, process, report};

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    // A forked child's figures are its parent's.
    if !process::is_child() {
        process::contain_panic(print);
    }
}

fn print() {
    let missed = || attach::has_missed_driver().then_some("the driver was loaded unnoticed");
    let reason = process::reason_for_stepping_aside().or_else(missed);
    let has_started = lifecycle::has_started();
    // The settings have not been read unless it has started, and a process with no CUDA must stay silent.
    let has_news = reason.is_some() || context::most_alive() > 0;
    if !(settings::REPORT.is_on() || !has_started && has_news && settings::REPORT.read()) {
        return;
    }
    if has_started {
        report::print();
    }
    if let Some(reason) = reason {
        return say(format_args!("stepped aside, because {reason}"));
    }
    for (is_so, note) in [
        (!has_started, "nothing was recycled, because the program used no primary context"),
        (!driver::can_record_contexts(), "memory needs a driver for CUDA 12.5 or later"),
        (context::most_alive() > 1, "memory is not recycled beside a second context"),
        (capture::is_any_open(), "plain and pinned memory are not recycled beside an open capture"),
    ] {
        if is_so {
            say(format_args!("note: {note}"));
        }
    }
}
