use std::ffi::OsString;

const MAX_THREADS: u64 = 256;
const MAX_LAUNCHES: u64 = 1_000_000_000;

pub const USAGE: &str = "\
usage: launch_loop [--backend auto|cuda|host] [--threads N] [--launches N]
  --backend   the default, auto, is CUDA if there is a GPU and otherwise the host
  --threads   launching threads, each with its own stream (default 4)
  --launches  launches for each thread (default 20000)";

#[derive(Clone, Copy, PartialEq)]
pub enum BackendChoice {
    Auto,
    Cuda,
    Host,
}

pub struct Options {
    pub backend: BackendChoice,
    pub threads: u64,
    pub launches: u64,
}

impl Options {
    /// Gives `None` when asked for help.
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Option<Self>, String> {
        let mut options = Self { backend: BackendChoice::Auto, threads: 4, launches: 20_000 };
        let mut arguments = arguments.map(|argument| argument.to_string_lossy().into_owned());
        while let Some(argument) = arguments.next() {
            let (name, inline) = argument
                .split_once('=')
                .map_or((&*argument, None), |(name, value)| (name, Some(value.into())));
            let value =
                || inline.or_else(|| arguments.next()).ok_or(format!("{name} needs a value"));
            match name {
                "-h" | "--help" => return Ok(None),
                "--threads" => options.threads = count(name, &value()?, MAX_THREADS)?,
                "--launches" => options.launches = count(name, &value()?, MAX_LAUNCHES)?,
                "--backend" => {
                    options.backend = match &*value()? {
                        "auto" => BackendChoice::Auto,
                        "cuda" => BackendChoice::Cuda,
                        "host" => BackendChoice::Host,
                        other => {
                            return Err(format!("--backend is auto, cuda or host, not `{other}`"));
                        }
                    }
                }
                _ => return Err(format!("unknown option `{name}`")),
            }
        }
        Ok(Some(options))
    }
}

fn count(name: &str, value: &str, most: u64) -> Result<u64, String> {
    (value.parse().ok())
        .filter(|count| (1..=most).contains(count))
        .ok_or(format!("{name} is a whole number from 1 to {most}, not `{value}`"))
}
