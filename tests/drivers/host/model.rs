//! Random operation sequences, checked against a simple model of leases and streams.

use std::cell::Cell;
use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;

use gpu_event_pool::backend::ReuseRule;
use gpu_event_pool::host::{Call, HostStream};
use gpu_event_pool::{Error, Status};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::lab::*;

const STREAMS: usize = 3;

#[derive(Clone, Debug)]
enum Operation {
    Acquire(usize),
    Record { lease: Index, stream: usize, fails: bool },
    Wait { lease: Index, stream: usize },
    Query(Index),
    Release { lease: Index, on_another_thread: bool },
    Shut(usize),
    Open(usize),
    Trim,
}

fn operation() -> impl Strategy<Value = Operation> {
    let (lease, stream) = (any::<Index>, || 0..STREAMS);
    prop_oneof![
        4 => (1..4usize).prop_map(Operation::Acquire),
        6 => (lease(), stream(), prop::bool::weighted(0.1))
            .prop_map(|(lease, stream, fails)| Operation::Record { lease, stream, fails }),
        3 => (lease(), stream()).prop_map(|(lease, stream)| Operation::Wait { lease, stream }),
        2 => lease().prop_map(Operation::Query),
        5 => (lease(), prop::bool::weighted(0.2))
            .prop_map(|(lease, on_another_thread)| Operation::Release { lease, on_another_thread }),
        2 => stream().prop_map(Operation::Shut),
        2 => stream().prop_map(Operation::Open),
        1 => Just(Operation::Trim),
    ]
}

/// Whether one record has landed. Each stream entry that refers to it holds a clone.
type Signal = Rc<Cell<bool>>;

fn is_referred_to(signal: &Signal) -> bool {
    Rc::strong_count(signal) > 1
}

enum Entry {
    Gate(Option<Gate>),
    Signal(Signal),
    Wait(Signal),
}

struct Stream {
    real: Arc<HostStream>,
    /// Each channel closes once the real stream is past the entry.
    entries: VecDeque<(Entry, mpsc::Receiver<()>)>,
}

impl Stream {
    fn push(&mut self, entry: Entry) {
        let (ahead, passed) = mpsc::channel();
        self.real.launch(move || drop(ahead)).unwrap();
        self.entries.push_back((entry, passed));
    }

    /// Passes the first entry if the model allows that, and waits for the real stream to follow.
    fn step(&mut self) -> bool {
        match self.entries.front() {
            Some((Entry::Signal(signal), _)) => signal.set(true),
            Some((Entry::Wait(signal), _)) if signal.get() => {}
            Some((Entry::Gate(None), _)) => {}
            _ => return false,
        }
        let (_, passed) = self.entries.pop_front().unwrap();
        assert_eq!(passed.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
        true
    }
}

struct Lease {
    real: Event,
    /// The last record of its event, which an unrecorded lease can have too.
    signal: Signal,
    is_recorded: bool,
}

/// The streams come first, so that their gates open before the pool is torn down.
struct Model<'a> {
    streams: [Stream; STREAMS],
    leases: Vec<Lease>,
    /// Released events that a stream still refers to.
    parked: Vec<Signal>,
    cap: usize,
    pool: Pool,
    lab: &'a Lab,
}

impl Model<'_> {
    fn in_use(&self) -> usize {
        self.leases.len() + self.parked.len()
    }

    fn must_park(&self, signal: &Signal) -> bool {
        self.lab.rule == ReuseRule::ExplicitReset && is_referred_to(signal)
    }

    fn pick(&self, lease: Index) -> usize {
        lease.index(self.leases.len())
    }

    fn acquire(&mut self, count: usize) {
        let (needed, total) = (self.in_use() + count, self.pool.stats().total);
        let result = self.pool.acquire_many(count);
        if needed > self.cap {
            return assert_exhausted(result);
        }
        assert!(needed > total || self.pool.stats().total == total, "it grew with no need");
        for real in result.unwrap() {
            assert_eq!(real.status().unwrap(), Status::Unrecorded);
            self.leases.push(Lease { real, signal: Signal::default(), is_recorded: false });
        }
    }

    fn record(&mut self, index: usize, stream: usize, fails: bool) {
        let needs_another = self.must_park(&self.leases[index].signal);
        let is_full = self.in_use() == self.cap;
        let (lease, stream) = (&mut self.leases[index], &mut self.streams[stream]);
        self.lab.host.fail_nth(Call::Record, fails.into());
        let result = lease.real.record(&stream.real);
        lease.is_recorded = result.is_ok();
        if needs_another && is_full {
            return assert_exhausted(result);
        }
        let old = std::mem::take(&mut lease.signal);
        self.parked.extend(needs_another.then_some(old));
        if fails {
            return assert_driver_error(result, INJECTED);
        }
        result.unwrap();
        stream.push(Entry::Signal(Rc::clone(&lease.signal)));
    }

    fn wait(&mut self, index: usize, stream: usize) {
        let (lease, stream) = (&self.leases[index], &mut self.streams[stream]);
        match (lease.real.enqueue_wait(&stream.real), lease.is_recorded) {
            (Ok(()), true) => stream.push(Entry::Wait(Rc::clone(&lease.signal))),
            (Err(Error::NotRecorded { .. }), false) => {}
            mismatch => panic!("a wait gave {mismatch:?}"),
        }
    }

    fn query(&self, index: usize) {
        let lease = &self.leases[index];
        let expected = match (lease.is_recorded, lease.signal.get()) {
            (false, _) => Status::Unrecorded,
            (true, false) => Status::Pending,
            (true, true) => Status::Complete,
        };
        assert_eq!(lease.real.status().unwrap(), expected);
    }

    fn release(&mut self, index: usize, on_another_thread: bool) {
        let Lease { real, signal, .. } = self.leases.swap_remove(index);
        if self.must_park(&signal) {
            self.parked.push(signal);
        }
        if on_another_thread {
            thread::spawn(move || drop(real)).join().unwrap();
        }
    }

    fn open(&mut self, stream: usize) {
        drop(self.streams[stream].entries.iter_mut().find_map(|(entry, _)| match entry {
            Entry::Gate(gate) => gate.take(),
            _ => None,
        }));
    }

    fn trim(&self) {
        let before = self.pool.stats().total;
        let freed = self.pool.trim().unwrap();
        let after = self.pool.stats();
        assert_eq!((after.total, after.parked), (before - freed, self.parked.len()));
        assert!(after.blocks <= self.in_use(), "a wholly idle block is left");
    }

    fn apply(&mut self, operation: Operation) {
        match operation {
            Operation::Acquire(count) => self.acquire(count),
            Operation::Shut(stream) => {
                let stream = &mut self.streams[stream];
                stream.push(Entry::Gate(Some(shut(&stream.real))));
            }
            Operation::Open(stream) => self.open(stream),
            Operation::Trim => self.trim(),
            _ if self.leases.is_empty() => self.acquire(1),
            Operation::Record { lease, stream, fails } => {
                self.record(self.pick(lease), stream, fails)
            }
            Operation::Wait { lease, stream } => self.wait(self.pick(lease), stream),
            Operation::Query(lease) => self.query(self.pick(lease)),
            Operation::Release { lease, on_another_thread } => {
                self.release(self.pick(lease), on_another_thread);
            }
        }
        while self.streams.iter_mut().any(Stream::step) {}
        self.parked.retain(is_referred_to);
    }

    fn check(&self) {
        let stats = self.pool.stats();
        assert_eq!((stats.leased, stats.retired), (self.leases.len(), 0));
        assert_eq!(stats.total, self.lab.ledger.events.get());
        assert!(stats.total <= self.cap && stats.parked >= self.parked.len());
        let distinct: HashSet<_> = self.leases.iter().map(|lease| lease.real.raw()).collect();
        assert_eq!(distinct.len(), self.leases.len());
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn random_sequences_agree_with_the_model() {
    let config = Config { failure_persistence: None, ..Config::default() };
    let seeded = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let cases =
        (select(&RULES[..]), 1..6usize, 1..14usize, prop::collection::vec(operation(), 0..120));
    let outcome =
        TestRunner::new_with_rng(config, seeded).run(&cases, |(rule, block, cap, operations)| {
            let lab = &Lab::with_rule(rule);
            let pool =
                lab.builder().block_size(block).max_events(cap).prewarm(cap / 3).build().unwrap();
            let streams =
                [(); STREAMS].map(|()| Stream { real: lab.stream(), entries: VecDeque::new() });
            let mut model =
                Model { streams, leases: Vec::new(), parked: Vec::new(), cap, pool, lab };
            for operation in operations {
                model.apply(operation);
                model.check();
            }
            Ok(())
        });
    outcome.unwrap();
}
