//! What a graph keeps of a `MemoryPool`, with simulated captures.

use gpu_event_pool::MemoryPool;

use crate::lab::*;

const MIB: usize = 1 << 20;

#[test]
fn a_capture_reuses_its_own_blocks_and_its_graph_keeps_them_all() {
    let lab = Lab::new();
    let memory = MemoryPool::new(&lab.pool()).unwrap();
    let (allocator, mut output) = (memory.allocator(lab.stream()).unwrap(), None);
    let warm = allocator.alloc(16 * MIB).unwrap().address();
    allocator.stream().synchronize().unwrap();
    let graph = lab.steps.capture(|| {
        (0..10).for_each(|_| assert_eq!(allocator.alloc(16 * MIB).unwrap().address(), warm));
        output = Some(allocator.alloc(MIB).unwrap());
    });
    assert_eq!((allocator.trim(), memory.trim(), memory.stats().in_use), (0, 0, 16 * MIB + MIB));
    assert_ne!(allocator.alloc(16 * MIB).unwrap().address(), warm);
    allocator.trim();

    drop(graph);
    eventually(|| [memory.stats().in_use, memory.stats().cached] == [MIB, 0]);
    let gate = shut(allocator.stream());
    drop(output);
    assert_eq!((memory.trim(), memory.stats().cached), (0, MIB));
    gate.open();
    eventually(|| memory.stats().cached == 0);
}

#[test]
fn an_older_block_comes_back_after_its_handle_and_every_graph_in_any_order() {
    for last in 0..3 {
        let (lab, is_dropped_in_capture) = (Lab::new(), last == 1);
        let pool = lab.pool();
        let (memory, other) = (MemoryPool::new(&pool).unwrap(), lab.timeline(&pool));
        let allocator = memory.allocator(lab.stream()).unwrap();
        let mut block = Some(allocator.alloc(MIB).unwrap());
        let first = lab.steps.capture(|| block.as_ref().unwrap().used_on(&other));
        let second = lab.steps.capture(|| {
            block.as_ref().unwrap().used_on(&other);
            block.take_if(|_| is_dropped_in_capture);
        });
        let mut holders: Vec<Box<dyn Send>> =
            vec![Box::new(first), Box::new(second), Box::new(block)];
        let last = holders.swap_remove(last);
        drop(holders);
        assert_eq!((allocator.trim(), memory.stats().in_use), (0, MIB));
        drop(last);
        other.flush().unwrap();
        assert_eq!(memory.stats().in_use, 0);
        eventually(|| (allocator.trim(), memory.stats().cached).1 == 0);
    }
}

#[test]
fn a_graphs_end_touches_no_stream_and_may_come_after_the_pools() {
    let lab = Lab::new();
    let allocator = MemoryPool::new(&lab.pool()).unwrap().allocator(lab.stream()).unwrap();
    let stream = std::sync::Arc::downgrade(allocator.stream());
    let graph = lab.steps.capture(|| drop(allocator.alloc(16 * MIB).unwrap()));
    drop(allocator);
    let calls = || [Step::Record, Step::IsIdle, Step::StreamInfo].map(|step| lab.steps.calls(step));
    let before = calls();
    drop(graph);
    eventually(|| stream.strong_count() == 0);
    assert_eq!((calls(), lab.host.calls(gpu_event_pool::host::Call::Free)), (before, 1));
}

#[test]
fn a_block_dropped_in_a_capture_comes_back_with_no_further_call_on_its_stream() {
    let lab = Lab::new();
    let memory = MemoryPool::builder(&lab.pool()).budget(64 * MIB).build().unwrap();
    let [quiet, needy] = [(); 2].map(|()| memory.allocator(lab.stream()).unwrap());
    let block = quiet.alloc(48 * MIB).unwrap();
    drop(lab.steps.capture(|| drop(block)));
    eventually(|| needy.alloc(48 * MIB).is_ok());
}

/// The block is the allocator's own, or the output of an earlier graph that outlives the drop.
#[test]
fn a_block_dropped_in_a_capture_comes_back_though_its_stream_is_busy_when_first_asked() {
    for is_graphs in [false, true] {
        let lab = Lab::new();
        let memory = MemoryPool::new(&lab.pool()).unwrap();
        let (allocator, mut block) = (memory.allocator(lab.stream()).unwrap(), None);
        let mut alloc = || block = Some(allocator.alloc(16 * MIB).unwrap());
        let earlier = is_graphs.then(|| lab.steps.capture(&mut alloc));
        let block = block.unwrap_or_else(|| allocator.alloc(16 * MIB).unwrap());
        let (gate, before) = (shut(allocator.stream()), lab.steps.calls(Step::IsIdle));
        drop(lab.steps.capture(|| drop(block)));
        eventually(|| lab.steps.calls(Step::IsIdle) > before + 1);
        drop(earlier);
        assert_eq!(memory.trim(), 0);
        gate.open();
        eventually(|| (memory.trim(), memory.stats().cached).1 == 0);
    }
}

/// The mark for the other stream gets no event, and that stream no further call.
#[test]
fn an_older_block_comes_back_after_its_graph_though_its_drop_could_not_record() {
    let round = |is_dropped_in_capture| {
        let lab = Lab::new();
        let pool = lab.pool();
        let memory = MemoryPool::builder(&pool).budget(64 * MIB).build().unwrap();
        let (allocator, quiet) = (memory.allocator(lab.stream()).unwrap(), lab.timeline(&pool));
        let mut block = Some(allocator.alloc(48 * MIB).unwrap());
        block.as_ref().unwrap().used_on(&quiet);
        let graph = lab.steps.capture(|| {
            block.as_ref().unwrap().used_on(&quiet);
            block.take_if(|_| is_dropped_in_capture);
        });
        drop_in_callback(block);
        // The drop's own errand must be over, or it would find the mark.
        assert!(gpu_event_pool::wait_for_cleanup(PATIENCE));
        drop(graph);
        eventually(|| allocator.alloc(48 * MIB).is_ok());
    };
    in_own_process(|| [true, false].into_iter().for_each(round));
}
