//! A graph keeps what it uses, until its executables and their replays have gone too.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_event_pool::MemoryPool;

use crate::prelude::*;

/// An executable graph that is destroyed when dropped.
struct Executable(Handle);

impl Executable {
    fn of(graph: &Graph) -> Self {
        let mut handle = ptr::null_mut();
        // SAFETY: the graph is alive, and `handle` is ours.
        unsafe {
            hip!(hipGraphInstantiateWithFlags(&mut handle => *mut Handle, graph.0 => Handle, 0 => u64));
        }
        Self(handle)
    }

    fn launch(&self, stream: &HipStream) {
        // SAFETY: both are alive.
        unsafe { hip!(hipGraphLaunch(self.0 => Handle, stream.raw() => Handle)) };
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: it is ours, and HIP allows this during a replay.
        unsafe { hip!(hipGraphExecDestroy(self.0 => Handle)) };
    }
}

/// Queues some work that a graph can hold.
fn fill(stream: &HipStream, address: u64) {
    // SAFETY: the stream is alive, and our callers pass a block of at least this size.
    unsafe {
        hip!(hipMemsetAsync(address as Handle => Handle, 0 => i32, 256 => usize, stream.raw() => Handle));
    }
}

fn values_of_a_hundred_captures_all_come_back(rig: &HipRig) {
    for kind in Kind::BOTH {
        let (stream, witness) = (rig.stream(), Witness::default());
        let (timeline, buffers) =
            (kind.timeline(&rig.pool(), &stream), Recycler::new(1, || Ok(())));
        for _ in 0..100 {
            let _graph = capture(&stream, || {
                buffers.take().unwrap().used_on(&timeline);
                timeline.keep_until_done(witness.value()).unwrap();
            });
            timeline.poll().unwrap();
            assert!(witness.alive() > 0 && buffers.stats().total == 0);
        }
        eventually(|| witness.alive() == 0 && buffers.stats().total == 1);
        assert_eq!(buffers.stats().created, 1);
    }
}

fn a_loan_stays_until_the_graph_its_executable_and_the_replay_have_gone(rig: &HipRig) {
    let ([captured, replaying], pool) = (rig.streams(), rig.pool());
    let allocator = MemoryPool::new(&pool).unwrap().allocator(replaying.clone()).unwrap();
    let (timeline, block) =
        (pool.timeline(captured.clone()).unwrap(), allocator.alloc(256).unwrap());
    let buffers = Recycler::new(1, || Ok(()));
    let assert_kept = || {
        thread::sleep(GLANCE);
        assert_eq!(buffers.stats().total, 0);
    };
    let graph = capture(&captured, || {
        fill(&captured, block.address());
        buffers.take().unwrap().used_on(&timeline);
    });
    let executable = Executable::of(&graph);
    assert_kept();
    drop(graph);
    assert_kept();
    let gate = rig.shut(&replaying);
    executable.launch(&replaying);
    drop(executable);
    assert_kept();
    gate.open();
    eventually(|| buffers.stats().total == 1);
}

fn memory_stays_with_its_graph_until_the_replay_has_ended(rig: &HipRig) {
    let ([captured, replaying], pool) = (rig.streams(), rig.pool());
    let memory = MemoryPool::new(&pool).unwrap();
    let allocator = memory.allocator(captured.clone()).unwrap();
    let (older, mut addresses) = (allocator.alloc(256).unwrap(), Vec::new());
    let timeline = pool.timeline(captured.clone()).unwrap();
    let executable = Executable::of(&capture(&captured, || {
        older.used_on(&timeline);
        for block in [older, allocator.alloc(256).unwrap(), allocator.alloc_pinned(256).unwrap()] {
            fill(&captured, block.address());
            addresses.push(block.address());
        }
    }));
    let gate = rig.shut(&replaying);
    executable.launch(&replaying);
    drop(executable);
    thread::sleep(GLANCE);
    for block in [allocator.alloc(256).unwrap(), allocator.alloc_pinned(256).unwrap()] {
        assert!(!addresses.contains(&block.address()));
    }
    gate.open();
    eventually(|| {
        allocator.trim();
        memory.trim();
        (memory.stats().in_use, memory.stats().cached) == (0, 0)
    });
}

fn a_values_destructor_may_use_graphs_itself(rig: &HipRig) {
    /// Inside HIP's own call to us, this would wait for a lock that its thread holds.
    struct MakesAGraph;
    impl Drop for MakesAGraph {
        fn drop(&mut self) {
            let mut graph = ptr::null_mut();
            // SAFETY: `graph` is ours.
            unsafe { hip!(hipGraphCreate(&mut graph => *mut Handle, 0 => u32)) };
            drop(Graph(graph));
        }
    }
    let (stream, witness) = (rig.stream(), Witness::default());
    let timeline = rig.pool().timeline(stream.clone()).unwrap();
    let buffers = Recycler::new(1, {
        let value = witness.value();
        move || Ok((MakesAGraph, value.clone()))
    });
    let graph = capture(&stream, || {
        buffers.take().unwrap().used_on(&timeline);
        timeline.keep_until_done((MakesAGraph, witness.value())).unwrap();
    });
    drop((buffers, timeline, stream));
    drop(graph);
    eventually(|| witness.alive() == 0);
}

fn a_capture_that_fails_gives_its_values_back(rig: &HipRig) {
    let (stream, witness, mut graph) = (rig.stream(), Witness::default(), ptr::null_mut());
    let timeline = rig.pool().timeline(stream.clone()).unwrap();
    // SAFETY: the stream is alive, and `graph` is ours.
    unsafe {
        hip!(hipStreamBeginCapture(stream.raw() => Handle, 0 => u32));
        timeline.keep_until_done(witness.value()).unwrap();
        assert_ne!(try_hip!(hipStreamQuery(stream.raw() => Handle)), 0);
        assert_ne!(
            try_hip!(hipStreamEndCapture(stream.raw() => Handle, &mut graph => *mut Handle)),
            0
        );
        try_hip!(hipGetLastError());
    }
    // HIP 6 refuses all use of the stream until a later capture has ended well.
    capture(&stream, || {});
    eventually(|| witness.alive() == 0);
}

fn another_thread_may_ask_about_a_capture_while_it_begins_and_ends(rig: &HipRig) {
    let (stream, gpu, is_over) = (rig.stream(), rig.backend(), AtomicBool::new(false));
    let answers = [false, true].map(AtomicBool::new);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                answers[usize::from(gpu.is_capturing(&stream).unwrap())].store(true, Relaxed);
            }
        });
        for _ in 0..2000 {
            capture(&stream, || {});
        }
        answers.iter().for_each(|answer| answer.store(false, Relaxed));
        capture(&stream, || eventually(|| answers[1].load(Relaxed)));
        eventually(|| answers[0].load(Relaxed));
        is_over.store(true, Relaxed);
    });
}

/// If this fails, HIP has closed the gap, and the term in `Hip::stream` can go.
fn an_updated_executable_does_not_keep_the_new_graphs_values(rig: &HipRig) {
    let (stream, pool, witness) = (rig.stream(), rig.pool(), Witness::default());
    let block =
        MemoryPool::new(&pool).unwrap().allocator(stream.clone()).unwrap().alloc(256).unwrap();
    let timeline = pool.timeline(stream.clone()).unwrap();
    let executable = Executable::of(&capture(&stream, || fill(&stream, block.address())));
    let graph = capture(&stream, || {
        fill(&stream, block.address());
        timeline.keep_until_done(witness.value()).unwrap();
    });
    let (mut node, mut result) = (ptr::null_mut(), 0);
    // SAFETY: both are alive, and the outputs are ours.
    unsafe {
        hip!(hipGraphExecUpdate(
            executable.0 => Handle, graph.0 => Handle, &mut node => *mut Handle, &mut result => *mut u32
        ));
    }
    executable.launch(&stream);
    timeline.mark().unwrap().synchronize().unwrap();
    assert_eq!(witness.alive(), 1);
    drop(graph);
    eventually(|| witness.alive() == 0);
}

crate::on_hip!(
    values_of_a_hundred_captures_all_come_back,
    a_loan_stays_until_the_graph_its_executable_and_the_replay_have_gone,
    memory_stays_with_its_graph_until_the_replay_has_ended,
    a_values_destructor_may_use_graphs_itself,
    a_capture_that_fails_gives_its_values_back,
    another_thread_may_ask_about_a_capture_while_it_begins_and_ends,
    an_updated_executable_does_not_keep_the_new_graphs_values,
);
