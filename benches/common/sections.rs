//! The command line: which sections run, and for how long.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clap::Parser;

#[derive(Parser)]
struct Options {
    /// Run only the sections whose names contain one of these
    filters: Vec<String>,
    /// The time that sections spend on their rounds, as a percentage of the usual
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    time: u32,
    /// Print the sections' names, and run none
    #[arg(long)]
    list: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);

/// The time for something that usually gets `seconds`.
pub fn budget(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds * f64::from(OPTIONS.time) / 100.0)
}

/// Runs the sections that the command line chooses.
pub fn run_sections(sections: &[(&str, &dyn Fn())]) {
    // Threads meet at barriers, so the others would wait for ever for one that has panicked.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let Options { filters, list, .. } = &*OPTIONS;
    for (name, section) in sections {
        if *list {
            println!("{name}");
        } else if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            let begun = Instant::now();
            section();
            println!("# {name} took {:.1?}", begun.elapsed());
        }
    }
}
