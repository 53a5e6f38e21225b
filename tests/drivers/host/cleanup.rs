//! The one cleanup thread. Each test counts threads or waits for all of them, so it runs alone.

use std::sync::mpsc;
use std::time::Duration;

use gpu_event_pool::{FnFence, Reactor, Recycler, wait_for_cleanup};

use crate::lab::*;

#[cfg(target_os = "linux")]
fn our_threads(name: &str) -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let names =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|other| other.starts_with(name)).count()
}

#[test]
#[cfg(target_os = "linux")]
fn two_thousand_orphans_share_one_thread_and_a_stuck_one_holds_back_no_other() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, recycler) = (lab.pool(), lab.recycler(2000));
        let loans = Vec::from_iter((0..2000).map(|_| recycler.take().unwrap()));
        drop(recycler);
        let ((stuck, stuck_gate), (other, gate)) = (lab.shut_stream(), lab.shut_stream());
        for (loan, stream) in loans.into_iter().zip([&stuck, &other].into_iter().cycle()) {
            loan.use_on(stream);
            loan.release_after(pool.record(stream).unwrap());
        }
        gate.open();
        eventually(|| lab.ledger.buffers.get() == 1000);
        assert_eq!(our_threads("gpu-event-clean"), 1);
        let queries = lab.steps.calls_in(Step::Query, || assert!(!wait_for_cleanup(GLANCE)));
        assert!(queries < 1000, "{queries} queries for one stuck stream");
        drop((stuck_gate, stuck, other));
        assert!(wait_for_cleanup(PATIENCE));
        assert_eq!(lab.ledger.buffers.get(), 0);
        // The kernel lists a joined thread for a moment longer.
        eventually(|| our_threads("gpu-event") == 0);
        pool.close().unwrap();
    });
}

#[test]
fn it_waits_for_dropped_reactors_and_streams_and_the_teardowns_that_they_defer() {
    in_own_process(|| {
        assert!(wait_for_cleanup(Duration::ZERO));
        for _ in 0..50 {
            let lab = Lab::new();
            let (stream, gate) = lab.shut_stream();
            let last_owner = lab.pool().record(&stream).unwrap();
            Reactor::new().unwrap().on_complete(last_owner, drop).unwrap();
            drop(stream);
            assert!(!wait_for_cleanup(Duration::from_millis(1)));
            gate.open();
            assert!(wait_for_cleanup(PATIENCE) && lab.ledger.is_empty());
        }
    });
}

#[test]
fn it_outlives_a_destructor_that_panics_or_waits_for_it() {
    struct Unruly(mpsc::Sender<bool>);
    impl Drop for Unruly {
        fn drop(&mut self) {
            self.0.send(wait_for_cleanup(Duration::MAX)).unwrap();
            panic_quietly()
        }
    }
    in_own_process(|| {
        let (report, answers) = mpsc::channel();
        let recycler = Recycler::new(3, move || Ok(Unruly(report.clone())));
        let loans = [(); 3].map(|()| recycler.take().unwrap());
        drop(recycler);
        let caller = std::thread::current().id();
        for loan in loans {
            loan.release_after(FnFence::new(move || Ok(std::thread::current().id() != caller)));
        }
        assert!(wait_for_cleanup(PATIENCE));
        assert_eq!(Vec::from_iter(answers), [false; 3]);
    });
}
