//! Building the programs, and running them with and without the library.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, PoisonError, RwLock};
use std::{env, fs, thread};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("programs/", $name)))),*] };
}

/// The folder of the built programs. The stand-in has one of its own inside, for the loader's path.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = env::current_exe().unwrap().with_extension("programs");
    for name in ["stand-in", "old"] {
        fs::create_dir_all(folder.join(name)).unwrap();
    }
    fs::write(folder.join("old.map"), "{ local: cuCtxRecordEvent; };").unwrap();
    for (name, text) in sources!(
        "driver.h",
        "rig.h",
        "rig.c",
        "events.c",
        "memory.c",
        "process.c",
        "stand_in.c",
        "no_cuda.c",
        "late_start.c"
    ) {
        fs::write(folder.join(name), text).unwrap();
    }
    for arguments in [
        "stand_in.c -shared -Wl,-Bsymbolic,-soname,libcuda.so.1 -o stand-in/libcuda.so.1",
        "stand_in.c -shared -Wl,-Bsymbolic,-soname,libcuda.so.1,--version-script=old.map -o old/libcuda.so.1",
        "late_start.c -DIMPORT_LIBRARY -shared -Wl,-soname,libimport.so -o stand-in/libimport.so",
        "late_start.c stand-in/libimport.so -o late_start",
        "-c events.c memory.c process.c",
        "rig.c events.o memory.o process.o -o loading",
        "rig.c events.o memory.o process.o -DLINKED -Wl,--no-as-needed stand-in/libcuda.so.1 -o linked",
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
    Real,
}

impl Driver {
    /// A real driver takes a second to start, so most scenarios take only the CUDA runtime's route.
    pub fn routes(self) -> &'static [Route] {
        if self == Self::StandIn { &Route::ALL } else { &[Route::ProcAddress] }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Link,
    Dlsym,
    ProcAddress,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::Link, Self::Dlsym, Self::ProcAddress];
}

#[derive(Clone)]
pub struct Run {
    program: PathBuf,
    arguments: Vec<&'static str>,
    variables: Vec<(&'static str, OsString)>,
    is_alone: bool,
}

impl Run {
    fn new(driver: Driver, program: PathBuf, arguments: Vec<&'static str>) -> Self {
        let run = Self { program, arguments, variables: Vec::new(), is_alone: false };
        match driver {
            Driver::StandIn => run.with("LD_LIBRARY_PATH", PROGRAMS.join("stand-in")),
            Driver::OldStandIn => run.with("LD_LIBRARY_PATH", PROGRAMS.join("old")),
            Driver::Real => run,
        }
    }

    pub fn scenario(driver: Driver, route: Route, name: &'static str) -> Self {
        let (program, route) = match route {
            Route::Link => ("linked", "link"),
            Route::Dlsym => ("loading", "dlsym"),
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

    /// For a program that needs the device to itself.
    pub fn alone(self) -> Self {
        Self { is_alone: true, ..self }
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
        self.with("LD_PRELOAD", library).bare()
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

#[derive(Debug)]
pub struct Report {
    pub events: Calls,
    pub memory: Calls,
    pub peak_mib: u64,
}

#[derive(Debug)]
pub struct Calls {
    pub seen: u64,
    pub saved: u64,
}

/// Requires success and the same output both ways, and gives the library's one report.
pub fn compare(run: &Run) -> Report {
    let (bare, preloaded) = thread::scope(|scope| {
        let bare = scope.spawn(|| run.bare());
        let preloaded = run.clone().with("GPU_EVENT_POOL_REPORT", "1").preloaded();
        (bare.join().unwrap(), preloaded)
    });
    println!("{}{}", preloaded.stdout, preloaded.stderr);
    assert_eq!(bare.stdout, preloaded.stdout, "the bare driver's output is on the left");
    let lines = preloaded.stderr.lines().filter(|line| line.starts_with("gpu-event-pool: "));
    let numbers: Vec<u64> =
        lines.flat_map(str::split_whitespace).filter_map(|word| word.parse().ok()).collect();
    let [events_seen, events_saved, seen, saved, peak_mib] = numbers[..] else {
        panic!("there should be one report");
    };
    let events = Calls { seen: events_seen, saved: events_saved };
    Report { events, memory: Calls { seen, saved }, peak_mib }
}
