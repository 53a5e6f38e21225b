//! A thread frozen anywhere inside acquire or release stops no other.
//!
//! Each test has a process to itself, for the signal handler, and because a frozen thread could
//! otherwise share a lock of the allocator with unrelated tests.

use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use crate::lab::*;
use crate::owned::Owned;
use crate::run::Random;

const WORKERS: usize = 2;
const FREEZES: usize = 150;

static MUST_FREEZE: AtomicBool = AtomicBool::new(false);
static IS_FROZEN: AtomicBool = AtomicBool::new(false);
static VICTIM_ROUNDS: AtomicUsize = AtomicUsize::new(0);
static IS_OVER: AtomicBool = AtomicBool::new(false);

extern "C" fn freeze(_: libc::c_int) {
    IS_FROZEN.store(true, SeqCst);
    while MUST_FREEZE.load(SeqCst) {
        // SAFETY: with no descriptors this only sleeps, and it is async-signal-safe.
        unsafe { libc::poll(std::ptr::null_mut(), 0, 1) };
    }
    IS_FROZEN.store(false, SeqCst);
}

type Round = Arc<dyn Fn() + Send + Sync>;

/// Freezes a thread that repeats `round` at random moments, and each time has other threads run a
/// quota of rounds. Returns whether they ever failed to finish within `patience`.
fn freezing_stalls_others(round: Round, patience: Duration) -> bool {
    // SAFETY: the handler is async-signal-safe, and nothing else in this process uses the signal.
    let old = unsafe { libc::signal(libc::SIGUSR1, freeze as *const () as libc::sighandler_t) };
    assert_ne!(old, libc::SIG_ERR);
    let other_round = Arc::clone(&round);
    let victim = thread::spawn(move || {
        while !IS_OVER.load(SeqCst) {
            round();
            VICTIM_ROUNDS.fetch_add(1, SeqCst);
        }
    });
    let (report, finished) = mpsc::channel();
    let workers = [(); WORKERS].map(|()| {
        let ((start, starts), report) = (mpsc::channel(), report.clone());
        let round = Arc::clone(&other_round);
        let run_quota = move |()| {
            (0..5).for_each(|_| round());
            report.send(()).unwrap();
        };
        (start, thread::spawn(move || starts.into_iter().for_each(run_quota)))
    });
    let mut random = Random::new(0);
    let stalls = (0..FREEZES).any(|_| {
        let rounds = VICTIM_ROUNDS.load(SeqCst);
        eventually(|| VICTIM_ROUNDS.load(SeqCst) > rounds);
        // The others are busy too, so the victim may be caught robbing them or being robbed.
        workers.iter().for_each(|(start, _)| start.send(()).unwrap());
        thread::sleep(Duration::from_micros(random.next() as u64 % 100));
        MUST_FREEZE.store(true, SeqCst);
        // SAFETY: the thread has not been joined, so its id is valid.
        assert_eq!(unsafe { libc::pthread_kill(victim.as_pthread_t() as _, libc::SIGUSR1) }, 0);
        eventually(|| IS_FROZEN.load(SeqCst));
        workers.iter().for_each(|(start, _)| start.send(()).unwrap());
        let stalled = (0..2 * WORKERS).any(|_| finished.recv_timeout(patience).is_err());
        MUST_FREEZE.store(false, SeqCst);
        eventually(|| !IS_FROZEN.load(SeqCst));
        stalled
    });
    IS_OVER.store(true, SeqCst);
    victim.join().unwrap();
    for (start, worker) in workers {
        drop(start);
        worker.join().unwrap();
    }
    stalls
}

/// Holds `count` leases at once, on the stack, so that the test itself never allocates.
fn hold(pool: &Pool, count: usize) {
    if count > 0 {
        let _lease = Owned::acquire(pool);
        hold(pool, count - 1);
    }
}

fn assert_progress(cap: usize, round: impl Fn(&Pool) + Send + Sync + 'static) {
    in_own_process(|| {
        let lab = Lab::new();
        let pool = lab.full_pool(cap);
        let round: Round = Arc::new(move || round(&pool));
        assert!(!freezing_stalls_others(round, PATIENCE));
    });
}

#[test]
fn a_frozen_thread_stops_no_other_while_magazines_are_traded() {
    assert_progress(4096, |pool| hold(pool, 300));
}

#[test]
fn a_frozen_thread_stops_no_other_at_a_tight_cap() {
    assert_progress((WORKERS + 1) * 2, |pool| hold(pool, 2));
}

#[test]
fn a_frozen_thread_stops_no_other_while_all_rob_each_other() {
    // Each thread takes all that it can get, so most acquires are thefts or refusals.
    fn hold_all(pool: &Pool) {
        match pool.acquire() {
            Ok(_lease) => hold_all(pool),
            refusal => assert_exhausted(refusal),
        }
    }
    assert_progress(8, hold_all);
}

#[test]
fn a_thread_frozen_in_acquire_timeout_stops_no_other_while_events_are_idle() {
    assert_progress((WORKERS + 1) * 2, |pool| {
        let _first = pool.acquire_timeout(PATIENCE).unwrap().unwrap();
        hold(pool, 1);
    });
}

#[test]
fn the_harness_catches_a_mutex_pool() {
    in_own_process(|| {
        let pool = Mutex::new(vec![(); WORKERS + 1]);
        let round: Round = Arc::new(move || {
            let item = pool.lock().unwrap().pop();
            pool.lock().unwrap().extend(item);
        });
        assert!(freezing_stalls_others(round, Duration::from_secs(2)));
    });
}
