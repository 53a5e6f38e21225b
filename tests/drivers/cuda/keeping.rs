//! A graph keeps what it uses, and no free lands in a capture.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use gpu_event_pool::cuda::in_host_function;
use gpu_event_pool::{Recycler, Tracked};

use crate::support::Rig;
use crate::support::checks::{GLANCE, RigExt, Witness};
use crate::support::gpu::Gpu;
use crate::{both_timelines, capture, eventually, replay, settle};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn values_of_a_hundred_captures_all_come_back() {
    let gpu = &Gpu::new();
    for timeline in both_timelines(gpu) {
        let (stream, witness) = (timeline.stream(), Witness::default());
        let buffers = Recycler::new(1, || Ok(()));
        for _ in 0..100 {
            let value = (stream.alloc_zeros::<u8>(4096).unwrap(), witness.value());
            let graph = capture(stream, || {
                gpu.empty(stream);
                buffers.take().unwrap().used_on(&timeline);
                timeline.keep_until_done(value).unwrap();
            });
            replay(&graph, stream);
            assert!(witness.alive() > 0);
        }
        eventually(|| witness.alive() == 0 && buffers.stats().total == 1);
        gpu.context.check_err().unwrap();
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_loan_stays_with_its_graph_until_the_last_replay_has_ended() {
    let gpu = &Gpu::new();
    for timeline in both_timelines(gpu) {
        let (stream, buffers) = (timeline.stream(), Recycler::new(1, || Ok(())));
        for [is_named_inside, is_dropped_inside] in [[true, true], [true, false], [false, true]] {
            let (mut buffer, flag) = (Some(buffers.take().unwrap()), gpu.word());
            buffer.iter_mut().filter(|_| !is_named_inside).for_each(|it| it.used_on(&timeline));
            let graph = capture(stream, || {
                buffer.iter_mut().filter(|_| is_named_inside).for_each(|it| it.used_on(&timeline));
                gpu.spin_until_set(stream, flag);
                buffer.take_if(|_| is_dropped_inside);
            });
            drop(buffer);
            graph.launch().unwrap();
            drop(graph);
            thread::sleep(GLANCE);
            assert_eq!(buffers.stats().total, 0);
            flag.store(1, Relaxed);
            eventually(|| buffers.stats().total == 1);
        }
        drop(buffers.take().unwrap());
        assert_eq!(buffers.stats().created, 1);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn slices_of_a_timeline_that_is_dropped_in_its_capture_are_freed_after_it() {
    let gpu = &Gpu::new();
    for is_in_callback in [false, true] {
        for timeline in both_timelines(gpu) {
            let (stream, witness) = (timeline.stream().clone(), Witness::default());
            let slice = || (stream.alloc_zeros::<u8>(4096).unwrap(), witness.value());
            let [kept, tracked] = [slice(), slice()];
            let gate = gpu.shut(&stream);
            timeline.keep_until_done(kept).and(timeline.flush()).unwrap();
            let owner = (Tracked::new(tracked, &timeline), timeline);
            let graph = capture(&stream, || {
                gate.open();
                if is_in_callback {
                    in_host_function(|| drop(owner))
                } else {
                    drop(owner)
                }
                thread::sleep(GLANCE);
                gpu.empty(&stream);
                assert_eq!(witness.alive(), 2);
            });
            settle();
            assert_eq!(witness.alive(), 0);
            replay(&graph, &stream);
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn takes_that_wait_elsewhere_break_no_capture_of_a_flushed_timeline() {
    let gpu = &Gpu::new();
    let timeline = gpu.pool().lazy_timeline(gpu.stream()).unwrap();
    let (stream, buffers) = (timeline.stream(), Recycler::new(1, || Ok(())));
    let _only_value = buffers.take().unwrap();
    thread::scope(|scope| {
        let capturing = scope.spawn(|| {
            for _ in 0..20_000 {
                timeline.keep_until_done(stream.alloc_zeros::<u8>(256).unwrap()).unwrap();
                timeline.flush().unwrap();
                capture(stream, || gpu.empty(stream));
            }
        });
        while !capturing.is_finished() {
            assert!(buffers.try_take().unwrap().is_none());
        }
    });
    gpu.context.check_err().unwrap();
}
