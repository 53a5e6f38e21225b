//! A callback cannot record, so the next call on its stream must take up what it leaves behind.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use gpu_event_pool::{Fence, FnFence, Reactor, SizedRecycler, Timeline, Tracked};

use crate::lab::*;

#[test]
#[ignore = "slow; .ci/run runs it"]
fn requests_with_timelines_of_their_own_are_freed_on_a_stream_that_is_never_idle() {
    const IN_FLIGHT: usize = 64;
    for (kind, is_marked) in Kind::BOTH.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let lab = Lab::new();
        let (pool, stream, reactor) = (lab.pool(), lab.stream(), Reactor::new().unwrap());
        let ((report, ended), mut launches) = (mpsc::channel(), VecDeque::new());
        for _ in 0..1500 {
            let (timeline, report) = (kind.timeline(&pool, &stream), report.clone());
            let mut buffer = Tracked::new(lab.buffer(), &timeline);
            launches.push_back(shut(&stream));
            buffer.write(&timeline).unwrap().use_on(&stream);
            let done: Arc<dyn Fence> = match is_marked {
                true => Arc::new(timeline.mark().unwrap()),
                false => Arc::new(pool.record(&stream).unwrap()),
            };
            let end_request = move |_| {
                drop((buffer, timeline));
                report.send(()).unwrap();
            };
            reactor.on_complete(done, end_request).unwrap();
            if launches.len() > IN_FLIGHT {
                launches.pop_front();
                ended.recv().unwrap();
            }
        }
        // Each waits for what the stream held at its drop, which is one more window.
        eventually(|| lab.ledger.buffers.get() <= 2 * IN_FLIGHT + 2);
        drop(launches);
        reactor.shutdown(PATIENCE).unwrap();
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn any_call_on_the_stream_keeps_finished_values_under_256() {
    in_own_process(|| {
        type Call = fn(&Timeline<Audited>, &mut Tracked<(), Audited>, &SizedRecycler<usize>);
        let calls: [Call; 5] = [
            |_, _, _| {},
            |timeline, _, _| drop(timeline.mark().unwrap()),
            |timeline, weights, _| *weights.read(timeline).unwrap(),
            |timeline, weights, _| *weights.write(timeline).unwrap(),
            |timeline, _, recycler| recycler.take(1).unwrap().used_on(timeline),
        ];
        for (kind, (index, call)) in Kind::BOTH.into_iter().cycle().zip(calls.iter().enumerate()) {
            let lab = Lab::new();
            let (pool, stream) = (lab.pool(), lab.stream());
            let [quiet, busy] = [(); 2].map(|()| kind.timeline(&pool, &stream));
            let (mut weights, recycler) =
                (Tracked::new((), &busy), SizedRecycler::new(1 << 20, Ok));
            let (witness, new) = (Witness::default(), || Tracked::new(None, &quiet));
            // In the first case, making each value is the only call.
            let mut ready = Vec::from_iter((0..1000).filter(|_| index > 0).map(|_| new()));
            ready.iter_mut().for_each(|it| *it.write(&quiet).unwrap() = Some(witness.value()));
            for _ in 0..1000 {
                drop_in_callback(
                    ready.pop().unwrap_or_else(|| Tracked::new(Some(witness.value()), &quiet)),
                );
                call(&busy, &mut weights, &recycler);
                stream.synchronize().unwrap();
                assert!(witness.alive() - ready.len() <= 256, "call {index}");
            }
        }
    });
}

#[test]
fn a_burst_of_drops_is_freed_by_calls_that_issue_no_number() {
    in_own_process(|| {
        let lab = Lab::new();
        let timeline = Kind::Lazy.timeline(&lab.pool(), &lab.stream());
        let mut weights = Tracked::new((), &timeline);
        drop_in_callback(Vec::from_iter(
            (0..10_000).map(|_| Tracked::new(lab.buffer(), &timeline)),
        ));
        for _ in 0..=128 {
            weights.write(&timeline).unwrap();
            timeline.stream().synchronize().unwrap();
        }
        assert_eq!(lab.ledger.buffers.get(), 0);
    });
}

#[test]
fn one_loan_at_a_time_needs_few_buffers_however_it_ends() {
    for (kind, case) in Kind::BOTH.into_iter().flat_map(|kind| (1..4).map(move |it| (kind, it))) {
        let (is_in_callback, outlives_timeline) = (case & 1 > 0, case & 2 > 0);
        let lab = Lab::new();
        let (pool, stream) = (lab.pool(), lab.stream());
        let (recycler, mut timeline) = (SizedRecycler::new(4 << 30, Ok), None);
        for _ in 0..300 {
            let mut loan = recycler.take(1 << 20).unwrap();
            loan.used_on(timeline.get_or_insert_with(|| kind.timeline(&pool, &stream)));
            timeline.take_if(|_| outlives_timeline);
            stream.synchronize().unwrap();
            if is_in_callback {
                drop_in_callback(loan)
            } else {
                drop(loan)
            }
            stream.synchronize().unwrap();
        }
        assert!(recycler.stats().created <= 2, "{kind:?}, {case}: {:?}", recycler.stats());
    }
}

#[test]
fn a_drop_between_polls_does_not_put_off_a_finished_lazy_mark() {
    let lab = Lab::new();
    let timeline = Kind::Lazy.timeline(&lab.pool(), &lab.stream());
    let values = [(); 2].map(|()| Tracked::new((), &timeline));
    let mark = timeline.mark().unwrap();
    let poll = |value| {
        drop_in_callback(value);
        timeline.stream().synchronize().unwrap();
        mark.is_complete().unwrap()
    };
    assert!(values.into_iter().any(poll));
}

#[test]
fn a_flush_of_any_timeline_covers_a_loan_that_ended_in_a_callback() {
    for [used, flushed] in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        let lab = Lab::new();
        let (pool, stream, recycler) = (lab.pool(), lab.stream(), lab.recycler(1));
        let timelines = Kind::BOTH.map(|kind| kind.timeline(&pool, &stream));
        let mut loan = recycler.take().unwrap();
        loan.used_on(&timelines[used]);
        drop_in_callback(loan);
        timelines[flushed].flush().unwrap();
        let _waits_for_the_host = shut(&stream);
        assert!(recycler.take_timeout(PATIENCE).unwrap().is_some());
    }
}

#[test]
fn many_drops_for_each_call_do_not_pile_up() {
    in_own_process(|| {
        let lab = Lab::new();
        let timeline = lab.timeline(&lab.pool());
        let (mut weights, witness) = (Tracked::new((), &timeline), Witness::default());
        let mut values =
            Vec::from_iter((0..10_000).map(|_| Tracked::new(witness.value(), &timeline)));
        while !values.is_empty() {
            drop_in_callback(values.split_off(values.len() - 200));
            weights.write(&timeline).unwrap();
            timeline.stream().synchronize().unwrap();
            assert!(witness.alive() - values.len() <= 256);
        }
    });
}

#[test]
fn no_call_that_only_meets_a_stream_records_on_it() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, recycler) = (lab.pool(), lab.recycler(2));
        let [loader, first, second] = [(); 3].map(|()| lab.timeline(&pool));
        let weights = Tracked::new((), &loader);
        weights.read(&first).unwrap();
        loader.mark().unwrap().synchronize().unwrap();
        let (mut loan, _gate) = (recycler.take().unwrap(), shut(loader.stream()));
        loan.used_on(&loader);
        drop_in_callback(loan);
        let records = lab.steps.calls_in(Step::Record, || {
            weights.read(&second).unwrap();
            let (reactor, recycler) = (Reactor::new().unwrap(), recycler.clone());
            let take = move |_| drop(recycler.try_take().unwrap().unwrap());
            reactor.on_complete(FnFence::new(|| Ok(true)), take).unwrap();
            reactor.shutdown(PATIENCE).unwrap();
        });
        assert_eq!((records, recycler.stats().created), (0, 2));
    });
}
