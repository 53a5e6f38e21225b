//! Set-up and assertions that work on any rig.

use std::sync::Arc;
use std::thread::{self};
use std::time::{Duration, Instant};

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::{Backend, Builder, Error, EventPool, FnFence, Reactor, Timeline, Timer};

use super::deadline::{PATIENCE, Watchdog};
use super::{Gate, Rig, Stream};

/// How long something that must not happen is given to happen. Correct code never depends on it.
pub const GLANCE: Duration = Duration::from_millis(20);

/// Asserts that a result is the named variant of `Error`.
#[allow(unused_macros)]
macro_rules! assert_error {
    ($result:expr, $variant:ident) => {
        match $result {
            Err(gpu_event_pool::Error::$variant { .. }) => {}
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
#[allow(unused_imports)]
pub(crate) use assert_error;

/// Runs a scenario on a new rig, under a watchdog.
pub fn run<R: Rig>(scenario: impl FnOnce(&R)) {
    // It outlives the rig, whose drop may hang, but starts only once the rig has had its turn.
    let _watchdog;
    let rig = R::new();
    _watchdog = Watchdog::start();
    scenario(&rig);
}

/// Shorthands for every [`Rig`].
pub trait RigExt: Rig {
    fn builder(&self) -> Builder<Self::Backend> {
        EventPool::builder(self.backend())
    }

    fn pool(&self) -> EventPool<Self::Backend> {
        self.builder().build().unwrap()
    }

    fn pool_of(&self, max_events: usize) -> EventPool<Self::Backend> {
        self.builder().max_events(max_events).build().unwrap()
    }

    fn timing_pool(&self) -> EventPool<Self::Backend> {
        self.builder().timing(true).build().unwrap()
    }

    /// Make them before any gate, since making a stream may wait for the whole device.
    fn streams<const N: usize>(&self) -> [Arc<Stream<Self>>; N] {
        std::array::from_fn(|_| self.stream())
    }

    /// Whether an event released in flight is parked, rather than reused at once.
    fn parks(&self) -> bool {
        self.backend().reuse_rule() == ReuseRule::ExplicitReset
    }

    #[track_caller]
    fn assert_held_back(&self, stream: &Stream<Self>) {
        thread::sleep(GLANCE);
        assert!(!self.backend().is_idle(stream).unwrap(), "the stream ran ahead");
    }

    /// Has `stream` spend `length` between two calls, and gives the range in which the device's
    /// measure of that must lie, by the host's clock.
    fn hold_between<T>(
        &self,
        stream: &Stream<Self>,
        length: Duration,
        start: impl FnOnce() -> T,
        stop: impl FnOnce(T),
    ) -> std::ops::RangeInclusive<Duration> {
        /// The two clocks come from different oscillators.
        const RATE_ERROR: f64 = 0.001;
        let before_start = Instant::now();
        let started = start();
        self.synchronize(stream);
        let after_start = Instant::now();
        let gate = self.shut(stream);
        stop(started);
        thread::sleep(length);
        let least = after_start.elapsed();
        gate.open();
        self.synchronize(stream);
        least.mul_f64(1.0 - RATE_ERROR)..=before_start.elapsed().mul_f64(1.0 + RATE_ERROR)
    }

    /// Times a hold of `length`, which must give nothing while pending and then the right time.
    #[track_caller]
    fn assert_times(
        &self,
        timer: &mut Timer<Self::Backend>,
        stream: &Stream<Self>,
        length: Duration,
    ) {
        let lent = &mut *timer;
        let start = || lent.start(stream).map(|()| lent).unwrap();
        let bounds = self.hold_between(stream, length, start, |timer| {
            timer.stop(stream).unwrap();
            assert_eq!(timer.try_elapsed().unwrap(), None);
        });
        let elapsed = timer.elapsed().unwrap();
        assert!(bounds.contains(&elapsed), "{elapsed:?} is outside {bounds:?}");
    }
}

impl<R: Rig> RigExt for R {}

/// The pool's `[idle, leased, parked]`, once it is checked that those are all its events.
#[track_caller]
pub fn idle_leased_parked<B: Backend>(pool: &EventPool<B>) -> [usize; 3] {
    let stats = pool.stats();
    assert_eq!(stats.total, stats.idle + stats.leased + stats.parked, "{stats:?}");
    assert_eq!(stats.total, stats.created - stats.destroyed, "{stats:?}");
    [stats.idle, stats.leased, stats.parked]
}

/// Asserts that `call` returns only after the gate has opened, and gives its result.
pub fn blocks_until_open<T: Send>(gate: Gate, call: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let caller = scope.spawn(call);
        thread::sleep(GLANCE);
        let returned_early = caller.is_finished();
        gate.open();
        assert!(!returned_early, "the call returned while the stream was shut");
        caller.join().unwrap()
    })
}

/// Runs `job` on each of `count` threads, and gives the results in order.
pub fn on_threads<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let job = &job;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || job(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Tells whether the values that it has lent still exist.
#[derive(Default)]
pub struct Witness(Arc<()>);

impl Witness {
    pub fn value(&self) -> Arc<()> {
        Arc::clone(&self.0)
    }

    pub fn alive(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// Which kind of timeline a scenario runs on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Eager,
    Lazy,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Eager, Self::Lazy];

    pub fn try_timeline<B: Backend>(
        self,
        pool: &EventPool<B>,
        stream: &Arc<B::Stream>,
    ) -> Result<Timeline<B>, Error> {
        match self {
            Self::Eager => pool.timeline(Arc::clone(stream)),
            Self::Lazy => pool.lazy_timeline(Arc::clone(stream)),
        }
    }

    pub fn timeline<B: Backend>(self, pool: &EventPool<B>, stream: &Arc<B::Stream>) -> Timeline<B> {
        self.try_timeline(pool, stream).unwrap()
    }
}

/// Drops `value` in a reactor's callback, and returns once that has happened.
pub fn drop_in_callback(value: impl Send + 'static) {
    thread_local!(static REACTOR: Reactor = Reactor::new().unwrap());
    let (report, dropped) = std::sync::mpsc::channel();
    let callback = move |_| {
        drop(value);
        report.send(()).unwrap();
    };
    REACTOR.with(|it| it.on_complete(FnFence::new(|| Ok(true)), callback)).unwrap();
    dropped.recv_timeout(PATIENCE).unwrap();
}
