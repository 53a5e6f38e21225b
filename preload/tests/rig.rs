//! Building the programs, and running them with and without the library.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, PoisonError, RwLock};
use std::{env, fs, os::unix, thread};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("programs/", $name)))),*] };
}

/// The folder of the built programs. The stand-in has one of its own inside, for the loader's path.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = env::current_exe().unwrap().with_extension("programs");
    for name in ["stand-in", "old", "silent"] {
        fs::create_dir_all(folder.join(name)).unwrap();
    }
    fs::write(folder.join("old.map"), "{ local: cuCtxRecordEvent; };").unwrap();
    for (name, text) in sources!(
        "driver.h",
        "rig.h",
        "rig.c",
        "events.c",
        "ordered.c",
        "plain.c",
        "streams.c",
        "process.c",
        "loader.c",
        "others.c",
        "stand_in.c",
        "no_cuda.c",
        "late_start.c"
    ) {
        fs::write(folder.join(name), text).unwrap();
    }
    let _ = unix::fs::symlink("libcuda.so.1", folder.join("stand-in/libcuda.so"));
    let driver = "stand_in.o -shared -Wl,-Bsymbolic,-soname,libcuda.so.1";
    let scenarios = "rig.c events.o ordered.o plain.o streams.o process.o loader.o -rdynamic";
    let linked = format!("{scenarios} -DLINKED -Wl,--no-as-needed stand-in/libcuda.so.1");
    for arguments in [
        "-c events.c ordered.c plain.c streams.c process.c loader.c stand_in.c",
        &format!("{driver} -o stand-in/libcuda.so.1"),
        &format!("{driver},--version-script=old.map,--hash-style=sysv -o old/libcuda.so.1"),
        &format!("{driver} -nostartfiles -o silent/libcuda.so.1"),
        &format!("{scenarios} -o loading"),
        &format!("{linked} -Wl,-z,relro,-z,now -o linked"),
        &format!("{linked} -shared -o linked.so"),
        "others.c -DDEEP_HOST -o deep_host",
        "others.c -DPLUGIN -shared -o plugin.so",
        "others.c -DQUOTA -shared -o quota.so",
        "late_start.c -DIMPORT_LIBRARY -shared -Wl,-soname,libimport.so -o stand-in/libimport.so",
        "late_start.c stand-in/libimport.so -o late_start",
        "no_cuda.c -DWRAPPER -shared -Wl,-Bsymbolic,-soname,libwrapper.so -o stand-in/libwrapper.so",
        "no_cuda.c stand-in/libwrapper.so -o no_cuda",
    ] {
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-fPIC", "-pthread"]).args(arguments.split(' '));
        finish(compiler.current_dir(&folder));
    }
    folder
});

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    StandIn,
    /// It lacks what came with CUDA 12.5.
    OldStandIn,
    /// It has no start-up code, so nothing says when it is loaded.
    SilentStandIn,
    Real,
}

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Link,
    Dlsym,
    /// `dlsym(RTLD_NEXT)`.
    Next,
    /// `dlsym`, in a driver that was loaded by another name.
    Path,
    /// Linked into a library that was loaded with `RTLD_DEEPBIND`.
    DeepBind,
    /// The CUDA runtime's.
    ProcAddress,
}

impl Route {
    pub const ALL: [Self; 6] =
        [Self::Link, Self::Dlsym, Self::Next, Self::Path, Self::DeepBind, Self::ProcAddress];
}

#[derive(Clone)]
pub struct Run {
    program: PathBuf,
    arguments: Vec<&'static str>,
    variables: Vec<(&'static str, OsString)>,
    /// What `LD_PRELOAD` has in any case.
    wrapper: Option<PathBuf>,
    is_alone: bool,
    /// Each process has a stand-in of its own, so only the real device is shared.
    shares_device: bool,
}

impl Run {
    fn new(driver: Driver, program: PathBuf, arguments: Vec<&'static str>) -> Self {
        let (variables, shares_device) = (Vec::new(), driver == Driver::Real);
        let run =
            Self { program, arguments, variables, wrapper: None, is_alone: false, shares_device };
        match driver {
            Driver::StandIn => run.with("LD_LIBRARY_PATH", PROGRAMS.join("stand-in")),
            Driver::OldStandIn => run.with("LD_LIBRARY_PATH", PROGRAMS.join("old")),
            Driver::SilentStandIn => run.with("LD_LIBRARY_PATH", PROGRAMS.join("silent")),
            Driver::Real => run,
        }
    }

    pub fn scenario(driver: Driver, name: &'static str) -> Self {
        Self::by_route(driver, Route::ProcAddress, name)
    }

    pub fn by_route(driver: Driver, route: Route, name: &'static str) -> Self {
        let (program, route) = match route {
            Route::Link => ("linked", "link"),
            Route::Dlsym => ("loading", "dlsym"),
            Route::Next => ("loading", "next"),
            Route::Path => ("loading", "path"),
            Route::DeepBind => ("deep_host", "link"),
            Route::ProcAddress => ("loading", "proc-address"),
        };
        Self::new(driver, PROGRAMS.join(program), vec![route, name])
    }

    /// A program of its own, on the stand-in.
    pub fn program(name: &str) -> Self {
        Self::new(Driver::StandIn, PROGRAMS.join(name), Vec::new())
    }

    pub fn python(script: &'static str) -> Self {
        Self::new(Driver::Real, "python3".into(), vec!["-c", script])
    }

    pub fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Preloads a quota wrapper, which the library will come before.
    pub fn with_quota(self) -> Self {
        let quota = PROGRAMS.join("quota.so");
        Self { wrapper: Some(quota.clone()), ..self }.with("LD_PRELOAD", quota)
    }

    /// For a program that needs the device to itself.
    pub fn alone(self) -> Self {
        Self { is_alone: self.shares_device, ..self }
    }

    pub fn bare(&self) -> Printed {
        static DEVICE: RwLock<()> = RwLock::new(());
        let _alone = self.is_alone.then(|| DEVICE.write().unwrap_or_else(PoisonError::into_inner));
        let _shared =
            (!self.is_alone).then(|| DEVICE.read().unwrap_or_else(PoisonError::into_inner));
        finish(Command::new(&self.program).args(&self.arguments).envs(self.variables.clone()))
    }

    pub fn preloaded(self) -> Printed {
        let library = env::current_exe().unwrap().with_file_name("libgpu_event_pool_preload.so");
        assert!(library.exists(), "{} is missing", library.display());
        let libraries = env::join_paths([library].iter().chain(&self.wrapper)).unwrap();
        self.with("LD_PRELOAD", libraries).bare()
    }
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

fn finish(command: &mut Command) -> Printed {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    Printed { stdout, stderr }
}

#[derive(Debug, Default)]
pub struct Report {
    pub events: Calls,
    pub streams: Calls,
    pub functions: Calls,
    pub ordered: Calls,
    pub plain: Calls,
    pub pinned: Calls,
    pub peak_mib: f64,
    /// Why it stepped aside.
    pub reason: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    pub seen: f64,
    pub saved: f64,
    pub milliseconds: f64,
}

impl Calls {
    pub fn share_saved(self) -> f64 {
        self.saved / self.seen
    }
}

/// Requires success and the same output on the bare driver and with the library, and gives its report.
/// The report makes some calls take the driver's way, so the library also runs without it.
pub fn compare(run: &Run) -> Report {
    let [bare, quiet, reporting] = thread::scope(|scope| {
        [
            scope.spawn(|| run.bare()),
            scope.spawn(|| run.clone().preloaded()),
            scope.spawn(|| run.clone().with("GPU_EVENT_POOL_REPORT", "1").preloaded()),
        ]
        .map(|run| run.join().unwrap())
    });
    println!("{}{}", reporting.stdout, reporting.stderr);
    for preloaded in [&quiet, &reporting] {
        assert_eq!(bare.stdout, preloaded.stdout, "the bare driver's output is on the left");
    }

    let mut report = Report::default();
    for line in reporting.stderr.lines().filter_map(|line| line.strip_prefix("gpu-event-pool: ")) {
        let numbers: Vec<f64> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
        let calls = match line.split([' ', ':']).next().unwrap() {
            "events" => &mut report.events,
            "streams" => &mut report.streams,
            "functions" => &mut report.functions,
            "ordered" => &mut report.ordered,
            "plain" => &mut report.plain,
            "pinned" => &mut report.pinned,
            "note" => {
                report.notes.push(line.into());
                continue;
            }
            "most" => {
                report.peak_mib = numbers[0];
                continue;
            }
            _ => {
                report.reason = Some(line.strip_prefix("stepped aside, because ").unwrap().into());
                continue;
            }
        };
        assert_eq!(calls.seen, 0.0, "there should be one report");
        *calls = Calls { seen: numbers[0], saved: numbers[1], milliseconds: numbers[2] };
    }
    report
}
