//! A graph keeps what it uses, and nothing is freed into a capture. `cuda::keeping` has real graphs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use gpu_event_pool::{Timeline, Tracked};

use crate::lab::*;

/// Notes a breach if it is dropped in a capture, as a `CudaSlice`'s free would land there.
struct Slice(Arc<Steps>, Buffer, Arc<Ledger>);

impl Drop for Slice {
    fn drop(&mut self) {
        self.2.forbid(self.0.is_capturing.load(Relaxed), "a value was freed in a capture");
    }
}

fn slice(lab: &Lab) -> Slice {
    Slice(Arc::clone(&lab.steps), lab.buffer(), Arc::clone(&lab.ledger))
}

fn on_both_kinds(scenario: impl Fn(&Lab, Timeline<Audited>)) {
    for kind in Kind::BOTH {
        let lab = Lab::new();
        scenario(&lab, kind.timeline(&lab.pool(), &lab.stream()));
    }
}

#[test]
fn a_kept_value_comes_back_after_its_graph_and_the_work_before_the_capture() {
    in_own_process(|| {
        on_both_kinds(|lab, timeline| {
            let gate = shut(timeline.stream());
            let buffer = lab.buffer_used_on(timeline.stream());
            drop(lab.steps.capture(|| timeline.keep_until_done(buffer).unwrap()));
            let graph = lab.steps.capture(|| timeline.keep_until_done(lab.buffer()).unwrap());
            timeline.poll().unwrap();
            assert_eq!(lab.ledger.buffers.get(), 2);
            drain(timeline.stream(), gate);
            drop(timeline);
            eventually(|| lab.ledger.buffers.get() == 1);
            drop(graph);
            eventually(|| lab.ledger.buffers.get() == 0);
        });
    });
}

#[test]
fn values_of_destroyed_graphs_come_back_with_no_further_call() {
    on_both_kinds(|lab, timeline| {
        for _ in 0..100 {
            drop(lab.steps.capture(|| timeline.keep_until_done(slice(lab)).unwrap()));
        }
        eventually(|| lab.ledger.buffers.get() == 0);
    });
}

#[test]
fn a_loan_comes_back_after_its_graph() {
    on_both_kinds(|lab, timeline| {
        let recycler = lab.recycler(1);
        for [is_named_inside, is_dropped_inside] in [[true, true], [true, false], [false, true]] {
            let mut loan = Some(recycler.take().unwrap());
            loan.iter_mut().filter(|_| !is_named_inside).for_each(|it| it.used_on(&timeline));
            let graph = lab.steps.capture(|| {
                loan.iter_mut().filter(|_| is_named_inside).for_each(|it| it.used_on(&timeline));
                loan.take_if(|_| is_dropped_inside);
            });
            drop(loan);
            assert_eq!((recycler.stats().total, lab.ledger.buffers.get()), (0, 1));
            drop(graph);
        }
        assert_eq!((recycler.stats().total, recycler.stats().created), (1, 1));
    });
}

#[test]
fn a_capture_may_use_more_loans_than_the_capacity_and_the_surplus_is_dropped_after_it() {
    on_both_kinds(|lab, timeline| {
        let recycler = lab.recycler(2);
        let graph =
            lab.steps.capture(|| (0..20).for_each(|_| recycler.take().unwrap().used_on(&timeline)));
        assert_eq!(lab.ledger.buffers.get(), 20);
        drop(graph);
        eventually(|| lab.ledger.buffers.get() == 2);
    });
}

#[test]
fn a_take_outside_a_capture_gets_a_loan_that_a_destroyed_graph_kept() {
    on_both_kinds(|lab, timeline| {
        let recycler = lab.recycler(1);
        for _ in 0..10 {
            let loan = recycler.try_take().unwrap().unwrap_or_else(|| recycler.take().unwrap());
            drop(lab.steps.capture(|| timeline.keep_until_done(loan).unwrap()));
        }
        assert_eq!(recycler.stats().created, 1);
    });
}

#[test]
fn another_threads_take_leaves_a_value_that_has_just_finished_to_its_stream() {
    in_own_process(|| {
        on_both_kinds(|lab, timeline| {
            let (recycler, gate) = (lab.recycler(1), shut(timeline.stream()));
            let _only_loan = recycler.take().unwrap();
            timeline.keep_until_done(slice(lab)).and(timeline.flush()).unwrap();
            drain(timeline.stream(), gate);
            on_threads(1, |_| assert!(recycler.try_take().unwrap().is_none()));
            assert_eq!(lab.ledger.buffers.get(), 2);
        });
    });
}

#[test]
fn one_value_serves_capture_after_capture() {
    on_both_kinds(|lab, timeline| {
        let recycler = lab.recycler(1);
        (0..100)
            .for_each(|_| drop(lab.steps.capture(|| recycler.take().unwrap().used_on(&timeline))));
        assert_eq!((recycler.stats().total, recycler.stats().created), (1, 1));
    });
}

#[test]
fn a_graph_may_outlive_the_recycler() {
    on_both_kinds(|lab, timeline| {
        let graph = lab.steps.capture(|| lab.recycler(1).take().unwrap().used_on(&timeline));
        assert_eq!(lab.ledger.buffers.get(), 1);
        drop(graph);
        eventually(|| lab.ledger.buffers.get() == 0);
    });
}

#[test]
fn a_drop_on_another_thread_adds_nothing_to_the_capture() {
    on_both_kinds(|lab, timeline| {
        let (recycler, gate) = (lab.recycler(1), shut(timeline.stream()));
        let mut loan = recycler.take().unwrap();
        loan.used_on(&timeline);
        let graph = lab.steps.capture(|| thread::spawn(|| drop(loan)).join().unwrap());
        assert!(graph.0.is_empty());
        blocks_until_open(gate, || recycler.take().unwrap());
    });
}

#[test]
fn a_take_in_a_capture_gets_a_flushed_loan_and_frees_nothing_else() {
    in_own_process(|| {
        on_both_kinds(|lab, timeline| {
            let (recycler, gate) = (lab.recycler(1), shut(timeline.stream()));
            timeline.keep_until_done(slice(lab)).unwrap();
            timeline.keep_until_done(recycler.take().unwrap()).and(timeline.flush()).unwrap();
            lab.steps.capture(|| {
                let touches = || lab.steps.calls(Step::Record) + lab.steps.calls(Step::IsIdle);
                let before = touches();
                blocks_until_open(gate, || recycler.take().unwrap());
                assert_eq!((touches(), lab.ledger.buffers.get()), (before, 2));
            });
        });
    });
}

#[test]
fn a_take_in_a_capture_fails_at_once_if_no_loan_can_come_before_its_end() {
    let lab = Lab::new();
    let (recycler, timeline) = (lab.recycler(1), lab.timeline(&lab.pool()));
    let loan = Tracked::new(recycler.take().unwrap(), &timeline);
    lab.steps.capture(|| {
        drop(loan);
        assert_error!(recycler.take(), Captured);
    });
    let loan = recycler.take().unwrap();
    timeline.keep_until_done((loan, 7)).unwrap();
    lab.steps.capture(|| assert_error!(recycler.take(), Captured));
    drop(recycler.take().unwrap());
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn no_drop_frees_a_value_into_its_streams_capture() {
    type Leave = fn(Slice, Timeline<Audited>) -> Box<dyn Send>;
    let ways: [Leave; 4] = [
        |slice, timeline| Box::new(timeline.keep_until_done(slice).map(|()| timeline).unwrap()),
        |slice, timeline| Box::new((Tracked::new(slice, &timeline), timeline)),
        |slice, timeline| Box::new(Tracked::stream_ordered(slice, &timeline)),
        |slice, timeline| {
            let mut slice = Some(slice);
            let recycler = gpu_event_pool::Recycler::new(1, move || Ok(slice.take()));
            recycler.take().unwrap().used_on(&timeline);
            Box::new(timeline.flush().map(|()| recycler).unwrap())
        },
    ];
    for (leave, is_in_callback) in ways.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        on_both_kinds(|lab, timeline| {
            let (stream, gate) = (Arc::clone(timeline.stream()), shut(timeline.stream()));
            let slice = slice(lab);
            slice.1.use_on(&stream);
            let owner = leave(slice, timeline);
            lab.steps.capture(|| {
                drain(&stream, gate);
                if is_in_callback {
                    drop_in_callback(owner)
                } else {
                    drop(owner)
                }
                thread::sleep(GLANCE);
            });
            eventually(|| lab.ledger.buffers.get() == 0);
        });
    }
}
