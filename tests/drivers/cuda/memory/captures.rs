//! Memory beside graph captures, and in them.

use super::*;
use crate::{capture, replay};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_graph_keeps_what_is_allocated_in_its_capture() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), sum) = (pool_and_allocator(gpu), gpu.word());
        let (stream, mut output) = (allocator.stream(), None);
        let graph = capture(stream, || {
            let block = allocator.alloc(4 * MIB).unwrap();
            fill(stream, &block, 1);
            read_into(gpu, stream, &block, sum);
            drop(block);
            fill(stream, output.insert(allocator.alloc(KIB).unwrap()), 2);
            assert_eq!(memory.trim(), 0);
        });
        let ours = [KIB, 4 * MIB].map(|bytes| allocator.alloc(bytes).unwrap());
        ours.iter().for_each(|block| fill(stream, block, 9));
        for _ in 0..3 {
            replay(&graph, stream);
            read_into(gpu, stream, output.as_ref().unwrap(), sum);
        }
        drop(output);
        allocator.trim();
        memory.trim();
        replay(&graph, stream);
        ours.iter().for_each(|block| read_into(gpu, stream, block, sum));
        stream.synchronize().unwrap();
        assert_eq!(sum.load(SeqCst), word_of(4 + 3 * 2 + 2 * 9));
        drop(graph);
        eventually(|| memory.stats().in_use == 4 * MIB + KIB && memory.stats().cached < 2 * MIB);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_graphs_block_may_cross_its_streams() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), pool, sum) = (pool_and_allocator(gpu), gpu.pool(), gpu.word());
        let (stream, [side]) = (allocator.stream(), timelines(gpu));
        let graph = capture(stream, || {
            let block = allocator.alloc(KIB).unwrap();
            fill(stream, &block, 1);
            pool.order(stream, side.stream()).unwrap();
            block.used_on(&side);
            gpu.delay(side.stream(), GLANCE);
            read_into(gpu, side.stream(), &block, sum);
            // This joins the side stream, without which the capture could not end.
            drop(block);
            fill(stream, &allocator.alloc(KIB).unwrap(), 9);
        });
        (0..2).for_each(|_| replay(&graph, stream));
        assert_eq!(sum.load(SeqCst), word_of(2));
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_graph_keeps_a_slice_however_it_was_used() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), twice, [other]) =
            (pool_and_allocator(gpu), doubler(gpu), timelines(gpu));
        let (own, unknown) = (allocator.stream(), gpu.stream());
        for (way, stream) in
            [own, own, other.stream(), other.stream(), &unknown].into_iter().enumerate()
        {
            let (three, mut x) =
                (allocator.clone_htod(&[3_u32]).unwrap(), allocator.alloc_zeros::<u32>(1).unwrap());
            if way == 3 {
                three.used_on(&other);
                x.used_on(&other);
            }
            own.synchronize().unwrap();
            let graph = capture(stream, || match way {
                0 | 3 => double(stream, &twice, &mut x, &three),
                2 => double(stream, &twice, x.write(&other).unwrap(), three.read(&other).unwrap()),
                _ => stream.memcpy_dtod(&three, &mut x).unwrap(),
            });
            drop(three);
            let unrelated = allocator.clone_htod(&[50_u32]).unwrap();
            own.synchronize().unwrap();
            replay(&graph, stream);
            assert_eq!(own.clone_dtoh(&x).unwrap(), [if way % 3 == 1 { 3 } else { 6 }], "{way}");
            drop(x);
            let another = allocator.clone_htod(&[51_u32]).unwrap();
            own.synchronize().unwrap();
            replay(&graph, stream);
            assert_eq!(
                [&unrelated, &another].map(|it| own.clone_dtoh(it).unwrap()[0]),
                [50, 51],
                "{way}"
            );
            drop((graph, unrelated, another));
            eventually(|| memory.stats().in_use == 0);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn slices_order_themselves_within_a_capture_and_around_its_replays() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), twice, [side, outside]) =
            (pool_and_allocator(gpu), doubler(gpu), timelines(gpu));
        let (stream, pool, mut host) =
            (allocator.stream(), gpu.pool(), allocator.pinned_zeros::<u32>(1).unwrap());
        let (mut input, mut output) = (allocator.alloc_zeros::<u32>(1).unwrap(), None);
        let graph = capture(stream, || {
            pool.order(stream, side.stream()).unwrap();
            gpu.delay(stream, GLANCE);
            let [mut x, mut y] = [(); 2].map(|()| allocator.alloc_zeros::<u32>(1).unwrap());
            double(stream, &twice, &mut x, &input);
            double(side.stream(), &twice, y.write(&side).unwrap(), x.read(&side).unwrap());
            stream.memcpy_dtoh(&y, &mut host).unwrap();
            output = Some(y);
        });
        for value in 1..4 {
            gpu.delay(outside.stream(), GLANCE);
            outside
                .stream()
                .memcpy_htod(&allocator.pinned_from(&[value]).unwrap(), &mut input)
                .unwrap();
            graph.launch().unwrap();
            if value % 2 == 0 {
                assert_eq!(
                    outside.stream().clone_dtoh(output.as_ref().unwrap()).unwrap(),
                    [4 * value]
                );
            }
            assert_eq!(host.as_slice().unwrap(), [4 * value]);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn slices_dropped_in_a_hundred_captures_all_come_back() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), [other]) = (pool_and_allocator(gpu), timelines(gpu));
        for stream in [allocator.stream(), other.stream()] {
            for round in 0..100 {
                let mut older = allocator.alloc_zeros::<u8>(8 * MIB).unwrap();
                let graph = capture(stream, || {
                    stream.memset_zeros(&mut older).unwrap();
                    drop(older);
                    if Arc::ptr_eq(stream, allocator.stream()) && round % 2 == 0 {
                        drop(allocator.alloc_zeros::<u8>(8 * MIB).unwrap());
                    }
                });
                replay(&graph, stream);
            }
            eventually(|| memory.stats().in_use == 0);
            memory.trim();
            eventually(|| memory.stats().cached <= 16 * MIB);
            eventually(|| (allocator.trim(), memory.stats().cached).1 == 0);
        }
        assert!(memory.stats().peak_held < 200 * MIB, "{:?}", memory.stats());
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn no_call_on_one_thread_breaks_anothers_captures() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::builder(&gpu.pool()).budget(512 * MIB).build().unwrap();
        let ([captured, other], twice) =
            (gpu.streams().map(|stream| memory.allocator(stream).unwrap()), doubler(gpu));
        let (weights, has_finished) = (captured.clone_htod(&[3_u32]).unwrap(), gpu.word());
        let other_rounds = gpu.word();
        captured.stream().synchronize().unwrap();
        on_threads(2, |thread| {
            let _end = crate::support::Gate::new(|| has_finished.store(1, SeqCst));
            for round in 0.. {
                // On a crowded device, the other thread may be slow to get its turns.
                let has_done_enough = round >= 3000 && other_rounds.load(SeqCst) > 10;
                if has_finished.load(SeqCst) == 1 || (thread == 0 && has_done_enough) {
                    break;
                }
                if thread == 0 {
                    let (stream, mut x) = (
                        captured.stream(),
                        captured.alloc_zeros::<u32>((1 + round % 4) * MIB).unwrap(),
                    );
                    drop(capture(stream, || double(stream, &twice, &mut x, &weights)));
                    continue;
                }
                let mut x = other.alloc_zeros::<u32>(1).unwrap();
                // The slice's own stream may be capturing, and this thread must not add to that.
                double(other.stream(), &twice, &mut x, &weights);
                assert_error!(other.alloc(512 * MIB), OutOfMemory);
                drop(other.alloc((1 + round % 3) * 16 * MIB).unwrap());
                memory.trim();
                other_rounds.fetch_add(1, SeqCst);
            }
        });
        assert!(memory.stats().misses > 10);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_miss_at_the_budget_takes_a_capturing_streams_finished_pages() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::builder(&gpu.pool()).budget(64 * MIB).build().unwrap();
        let [captured, other] = gpu.streams().map(|stream| memory.allocator(stream).unwrap());
        drop(captured.alloc(48 * MIB).unwrap());
        let graph = capture(captured.stream(), || {
            gpu.empty(captured.stream());
            on_threads(1, |_| drop(other.alloc(64 * MIB).unwrap()));
        });
        replay(&graph, captured.stream());
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_allocator_dropped_in_its_capture_is_closed_after_it() {
    run(|gpu: &Gpu| {
        for keeps_pool in [true, false] {
            let (memory, allocator) = pool_and_allocator(gpu);
            let (stream, memory) = (allocator.stream().clone(), keeps_pool.then_some(memory));
            drop(allocator.alloc(MIB).unwrap());
            let graph = capture(&stream, || (gpu.empty(&stream), drop(allocator)).0);
            crate::settle();
            assert!(memory.is_none_or(|memory| memory.stats().cached == 0));
            replay(&graph, &stream);
            drop(graph);
            assert_eq!(Arc::strong_count(&stream), 1);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_replay_is_waited_for_on_the_stream_that_began_its_capture() {
    run(|gpu: &Gpu| {
        let ((_memory, allocator), pool, [origin, side]) =
            (pool_and_allocator(gpu), gpu.pool(), timelines(gpu));
        let (x, mut host) =
            (allocator.clone_htod(&[7_u32]).unwrap(), allocator.pinned_zeros(1).unwrap());
        let graph = capture(origin.stream(), || {
            pool.order(origin.stream(), side.stream()).unwrap();
            side.stream().memcpy_dtoh(&x, &mut host).unwrap();
            pool.order(side.stream(), origin.stream()).unwrap();
        });
        let gate = gpu.shut(origin.stream());
        graph.launch().unwrap();
        assert_eq!(blocks_until_open(gate, || host.as_slice().unwrap()[0]), 7);

        // Once the graph has gone, a copy on another stream no longer makes the host wait.
        drop(graph);
        eventually(|| {
            let _gate = gpu.shut(origin.stream());
            gpu_event_pool::Fence::wait_timeout(&host.fence().unwrap(), GLANCE).unwrap()
        });
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_capture_may_follow_the_last_at_once_in_a_budget_for_one() {
    run(|gpu: &Gpu| {
        let memory = MemoryPool::builder(&gpu.pool()).budget(64 * MIB).build().unwrap();
        let allocator = memory.allocator(gpu.stream()).unwrap();
        for _ in 0..50 {
            let stream = allocator.stream();
            replay(
                &capture(stream, || fill(stream, &allocator.alloc(48 * MIB).unwrap(), 1)),
                stream,
            );
        }
        assert_eq!(memory.stats().peak_held, 48 * MIB);
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_that_cannot_be_ordered_is_an_error_and_still_keeps_its_slice() {
    run(|gpu: &Gpu| {
        let ((memory, allocator), [other]) = (pool_and_allocator(gpu), timelines(gpu));
        let (x, mut host) =
            (allocator.clone_htod(&[7_u8; KIB]).unwrap(), allocator.pinned_zeros(KIB).unwrap());
        allocator.stream().synchronize().unwrap();
        let gate = gpu.shut(other.stream());
        drop(capture(allocator.stream(), || {
            gpu.empty(allocator.stream());
            other.stream().memcpy_dtoh(&x, &mut host).unwrap();
            assert!(gpu.context.check_err().is_err());
        }));
        drop(x);
        drop(allocator.alloc_zeros::<u8>(KIB).unwrap());
        assert_eq!((allocator.trim(), memory.trim()), (0, 0));
        gate.open();
        assert_eq!(host.as_slice().unwrap(), [7; KIB]);
    });
}
