//! What the crate drops for the user never waits, and never overflows the stack.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};

use gpu_event_pool::{FnFence, Reactor, SizedRecycler, Timeline, Tracked};

use crate::lab::*;

const LINKS: usize = 20_000;

/// Each link owns the next.
fn chain(lab: &Lab, timeline: &Timeline<Audited>, is_unused: bool) -> Box<dyn Send> {
    (0..LINKS).fold(Box::new(()), |rest, _| {
        let mut link = Tracked::new((lab.buffer(), rest), timeline);
        if is_unused {
            link.host().unwrap();
        }
        Box::new(link)
    })
}

#[test]
fn one_poll_frees_a_long_chain() {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        let timeline = kind.timeline(&lab.pool(), &lab.stream());
        let (chain, gate) = (chain(&lab, &timeline, false), shut(timeline.stream()));
        drop(chain);
        timeline.poll().unwrap();
        assert_eq!(lab.ledger.buffers.get(), LINKS);
        drain(timeline.stream(), gate);
        assert_eq!(lab.steps.calls_in(Step::Record, || timeline.poll().unwrap()), 0);
        assert_eq!(lab.ledger.buffers.get(), 0);
    }
}

#[test]
fn a_long_chain_that_nothing_uses_is_freed_by_its_drop() {
    let lab = Lab::new();
    drop(chain(&lab, &lab.timeline(&lab.pool()), true));
    assert_eq!(lab.ledger.buffers.get(), 0);
}

#[test]
fn a_long_chain_is_freed_whenever_its_timeline_goes() {
    for case in 0..3 {
        let lab = Lab::new();
        let pool = lab.pool();
        let timeline = Kind::Lazy.timeline(&pool, &lab.stream());
        let chain = chain(&lab, &timeline, false);
        match case {
            0 => drop((chain, timeline)),
            1 => drop((timeline, chain)),
            _ => drop_in_callback((timeline, chain)),
        }
        eventually(|| lab.ledger.buffers.get() == 0);
    }
}

#[test]
fn a_value_that_is_a_pools_last_lease_makes_no_call_wait() {
    let calls: [fn(Event, &Timeline<Audited>); 4] = [
        |lease, timeline| _ = Tracked::new(lease, timeline).host().unwrap(),
        |lease, timeline| drop(Tracked::stream_ordered(lease, timeline)),
        |lease, timeline| {
            timeline.keep_until_done(lease).unwrap();
            timeline.stream().synchronize().unwrap();
            timeline.poll().unwrap();
        },
        |lease, _| {
            let mut lease = Some(lease);
            drop(SizedRecycler::new(64, move |_| Ok(lease.take())).take(1).unwrap());
        },
    ];
    for call in calls {
        let lab = Lab::new();
        let timeline = lab.timeline(&lab.pool());
        let (stuck, _gate) = lab.shut_stream();
        let last_lease = lab.pool().record(&stuck).unwrap();
        call(last_lease, &timeline);
    }
}

#[test]
fn a_tracked_value_whose_own_event_is_a_pools_last_lease_does_not_wait() {
    let lab = Lab::new();
    let ((stuck, _gate), pool) = (lab.shut_stream(), lab.pool());
    let value = Tracked::new((), &Kind::Lazy.timeline(&pool, &stuck));
    value.read(&lab.timeline(&pool)).unwrap();
    drop((pool, value));
}

#[test]
fn a_run_of_callbacks_on_closures_shares_one_cleanup_thread() {
    struct Reporter(mpsc::Sender<ThreadId>);
    impl Drop for Reporter {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }
    // Another test's `wait_for_cleanup` would end the thread.
    in_own_process(|| {
        let (reactor, (report, dropped)) = (Reactor::new().unwrap(), mpsc::channel());
        let callback = |_| {
            let owned = Arc::new(Reporter(report.clone()));
            reactor
                .on_complete(FnFence::new(move || Ok(Arc::strong_count(&owned) > 0)), drop)
                .unwrap();
            let thread = dropped.recv_timeout(PATIENCE).unwrap();
            thread::sleep(GLANCE / 100);
            thread
        };
        // It is one, unless the machine pauses for a fifth of a second.
        assert!(HashSet::<ThreadId>::from_iter((0..500).map(callback)).len() <= 5);
    });
}
