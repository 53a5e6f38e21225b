//! What the crate drops for the user never waits, and never overflows the stack.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};

use gpu_event_pool::{FnFence, Reactor, Recycler, SizedRecycler, Timeline, Tracked};

use crate::lab::*;

const LINKS: usize = 20_000;

type Link = Tracked<(Buffer, Box<dyn Send>), Audited>;

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Each link owns the next.
fn chain(lab: &Lab, timeline: &Timeline<Audited>, prepare: fn(&mut Link)) -> Box<dyn Send> {
    (0..LINKS).fold(Box::new(()), |rest, _| {
        let mut link = Tracked::new((lab.buffer(), rest), timeline);
        prepare(&mut link);
        Box::new(link)
    })
}

#[test]
fn one_poll_frees_a_long_chain() {
    in_own_process(|| {
        for kind in Kind::BOTH {
            let lab = Lab::new();
            let timeline = kind.timeline(&lab.pool(), &lab.stream());
            let (chain, gate) = (chain(&lab, &timeline, |_| {}), shut(timeline.stream()));
            drop(chain);
            timeline.poll().unwrap();
            assert_eq!(lab.ledger.buffers.get(), LINKS);
            drain(timeline.stream(), gate);
            assert_eq!(lab.steps.calls_in(Step::Record, || timeline.poll().unwrap()), 0);
            assert_eq!(lab.ledger.buffers.get(), 0);
        }
    });
}

#[test]
fn a_long_chain_that_nothing_uses_is_freed_by_its_drop() {
    let lab = Lab::new();
    drop(chain(&lab, &lab.timeline(&lab.pool()), |link| _ = link.host().unwrap()));
    assert_eq!(lab.ledger.buffers.get(), 0);
}

#[test]
fn a_long_chain_is_freed_whenever_its_timeline_goes() {
    for case in 0..3 {
        let lab = Lab::new();
        let pool = lab.pool();
        let timeline = Kind::Lazy.timeline(&pool, &lab.stream());
        let chain = chain(&lab, &timeline, |_| {});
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
            let recycler = SizedRecycler::new(64, move |_| Ok(lease.take()));
            drop(recycler.take(1).unwrap());
            recycler.trim();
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
    // Another test's `wait_for_cleanup` would end the thread.
    in_own_process(|| {
        let (reactor, (report, dropped)) = (Reactor::new().unwrap(), mpsc::channel());
        let callback = |_| {
            let report = report.clone();
            let owned = Arc::new(OnDrop(move || report.send(thread::current().id()).unwrap()));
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

#[test]
fn one_poll_frees_a_chain_whose_links_were_recorded() {
    in_own_process(|| {
        let lab = Lab::new();
        let timeline = lab.timeline(&lab.pool());
        drop(chain(&lab, &timeline, |link| link.record().unwrap()));
        timeline.stream().synchronize().unwrap();
        timeline.poll().unwrap();
        assert_eq!(lab.ledger.buffers.get(), 0);
    });
}

#[test]
fn a_poll_does_not_stay_for_values_that_other_threads_keep_meanwhile() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, (stream, gate)) = (lab.pool(), lab.shut_stream());
        let [polled, other] =
            [(); 2].map(|()| Arc::new(pool.timeline(Arc::clone(&stream)).unwrap()));
        let (witness, theirs) = (Witness::default(), Arc::clone(&other));
        let mut value = Some(witness.value());
        let keep_another = move || {
            let gate = shut(theirs.stream());
            thread::scope(|scope| {
                _ = scope.spawn(|| theirs.keep_until_done(value.take()).unwrap())
            });
            drain(theirs.stream(), gate);
        };
        polled.keep_until_done(OnDrop(keep_another)).unwrap();
        drain(&stream, gate);
        polled.poll().unwrap();
        assert_eq!(witness.alive(), 1);
    });
}

#[test]
fn a_timelines_drop_waits_for_a_destructor_that_another_timeline_is_running() {
    let lab = Lab::new();
    let (pool, (stream, gate)) = (lab.pool(), lab.shut_stream());
    let [mine, other] = [(); 2].map(|()| pool.timeline(Arc::clone(&stream)).unwrap());
    let ((begin, begun), (end, ended)) = (mpsc::channel(), mpsc::channel::<()>());
    mine.keep_until_done(OnDrop(move || _ = begin.send(()).map(|()| ended.recv()))).unwrap();
    drain(&stream, gate);
    thread::scope(|scope| {
        scope.spawn(|| other.poll().unwrap());
        begun.recv().unwrap();
        blocks_until_open(Gate::new(|| drop(end)), || drop(mine));
    });
}

#[test]
fn a_recyclers_drop_waits_for_a_timeline_that_its_factory_owns() {
    let lab = Lab::new();
    let (stream, gate) = lab.shut_stream();
    let (timeline, ledger) = (lab.pool().timeline(stream).unwrap(), Arc::clone(&lab.ledger));
    let recycler = Recycler::new(1, move || Ok(Tracked::new(Buffer::new(&ledger), &timeline)));
    drop(recycler.take().unwrap());
    blocks_until_open(gate, || drop(recycler));
    assert_eq!(lab.ledger.buffers.get(), 0);
}
