//! A seccomp filter forbids `membarrier` after a pool has begun to rely on it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gpu_event_pool::Error;

use crate::lab::*;

const CAP: usize = 64;

/// Makes `membarrier` fail with that error, on every thread and for the rest of the process.
fn forbid_membarrier(error: libc::c_int) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        // The call's number is the first field of what a filter is shown.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_membarrier as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | error as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (mode, all_threads) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: the filter outlives the call that copies it, and the other arguments are integers.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, all_threads, &raw const filter), 0);
        assert_eq!(libc::syscall(libc::SYS_membarrier, 0, 0, 0), -1);
    }
}

/// A thread that stays alive between the jobs that it is given, and so keeps its cache.
struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    fn new() -> Self {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(move || queue.into_iter().for_each(|job| job()));
        Self(jobs)
    }

    fn run(&self, job: impl FnOnce() + Send + 'static) {
        let (report, done) = mpsc::channel();
        let job_and_report = move || {
            job();
            report.send(()).unwrap();
        };
        self.0.send(Box::new(job_and_report)).unwrap();
        done.recv().unwrap();
    }

    /// Leaves every event of a full pool in this thread's cache.
    fn hoard(&self, pool: &Pool) {
        let pool = pool.clone();
        self.run(move || drop(pool.acquire_many(CAP).unwrap()));
    }
}

#[test]
fn threads_that_start_afterwards_hide_nothing_from_the_cap_trim_or_close() {
    in_own_process(|| {
        let lab = Lab::new();
        let pool = lab.full_pool(CAP);
        drop(pool.acquire().unwrap());
        // A sandbox can choose any error, even one that suggests trying again.
        forbid_membarrier(libc::EAGAIN);
        let worker = Worker::new();
        // This is enough takes for a magazine to have turned private several times.
        for _ in 0..100 {
            let all = pool.acquire_many(CAP).unwrap();
            assert_exhausted(pool.acquire());
            worker.run(move || drop(all));
            worker.hoard(&pool);
        }
        assert_eq!(pool.trim().unwrap(), CAP);
        worker.hoard(&pool);
        pool.close().unwrap();
    });
}

#[test]
fn a_lone_thread_can_trim_and_close() {
    in_own_process(|| {
        let lab = Lab::new();
        let [trimmed, closed] = [(); 2].map(|()| lab.full_pool(1000));
        drop((trimmed.acquire().unwrap(), closed.acquire().unwrap()));
        forbid_membarrier(libc::EPERM);
        assert_eq!(trimmed.trim().unwrap(), 1000);
        closed.close().unwrap();
    });
}

#[test]
fn an_idle_threads_events_come_back_at_its_next_call_or_its_exit() {
    in_own_process(|| {
        let lab = Lab::new();
        let ([called, left], worker) = ([(); 2].map(|()| lab.full_pool(CAP)), Worker::new());
        worker.hoard(&called);
        worker.hoard(&left);
        forbid_membarrier(libc::EPERM);
        for pool in [&called, &left] {
            assert_exhausted(pool.acquire());
            assert!(pool.acquire_timeout(Duration::from_millis(1)).unwrap().is_none());
            assert_eq!(pool.trim().unwrap(), 0);
        }
        let clone = called.clone();
        worker.run(move || drop(clone.acquire().unwrap()));
        drop(called.acquire_many(CAP).unwrap());
        drop(worker);
        drop(left.acquire_timeout(PATIENCE).unwrap().unwrap());
        assert_eq!(left.trim().unwrap(), CAP);
    });
}

#[test]
fn a_close_leaks_the_events_that_it_cannot_reach() {
    in_own_process(|| {
        let (lab, worker) = (Lab::new().allowing_leaks(), Worker::new());
        let pool = lab.full_pool(CAP);
        worker.hoard(&pool);
        forbid_membarrier(libc::ENOSYS);
        assert!(matches!(pool.close(), Err(Error::InUse { .. })));
        assert_eq!(lab.steps.calls(Step::DestroyEvent), 0);
    });
}

#[test]
fn a_pool_that_is_made_afterwards_reaches_every_event() {
    in_own_process(|| {
        let (lab, worker) = (Lab::new(), Worker::new());
        let _earlier = lab.pool();
        forbid_membarrier(libc::EPERM);
        let pool = lab.full_pool(CAP);
        worker.hoard(&pool);
        assert_eq!(pool.trim().unwrap(), CAP);
    });
}

#[test]
fn busy_threads_never_share_an_event_as_the_sandbox_closes() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, in_use) = (lab.full_pool(6), std::sync::Mutex::new(Vec::new()));
        on_threads(4, |index| {
            for round in 0..20_000 {
                if (index, round) == (0, 2000) {
                    forbid_membarrier(libc::EPERM);
                }
                if round % 1000 == 0 {
                    pool.trim().unwrap();
                }
                let event = pool.acquire_timeout(PATIENCE).unwrap().unwrap();
                let mut known = in_use.lock().unwrap();
                assert!(!known.contains(&event.raw().addr()));
                known.push(event.raw().addr());
                drop(known);
                in_use.lock().unwrap().retain(|other| *other != event.raw().addr());
            }
        });
        eventually(|| pool.acquire_many(6).is_ok());
    });
}
