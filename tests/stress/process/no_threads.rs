//! The system refuses the cleanup thread for a while.

use gpu_event_pool::{FnFence, Reactor, Recycler};

use crate::lab::*;

/// Runs `code` with too little address space left for a thread's stack.
fn without_new_threads(code: impl FnOnce()) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kib: libc::rlim_t = size.trim().trim_end_matches(" kB").parse().unwrap();
    let set_limit = |rlim_cur| {
        let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is valid.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    };
    set_limit((kib + 1024) << 10);
    assert!(std::thread::Builder::new().spawn(|| ()).is_err());
    code();
    set_limit(libc::RLIM_INFINITY);
}

#[test]
fn any_call_on_a_timeline_starts_it_later() {
    in_own_process(|| {
        let lab = Lab::new();
        let (pool, (stream, gate)) = (lab.pool(), lab.shut_stream());
        let (loan, timeline) = (lab.recycler(1).take().unwrap(), lab.timeline(&pool));
        timeline.stream().synchronize().unwrap();
        without_new_threads(|| loan.release_after(pool.record(&stream).unwrap()));
        drain(&stream, gate);
        assert_eq!(lab.ledger.buffers.get(), 1);
        timeline.mark().unwrap();
        eventually(|| lab.ledger.buffers.get() == 0);
    });
}

#[test]
fn an_idle_reactor_starts_it_with_no_call_at_all() {
    in_own_process(|| {
        let (witness, reactor) = (Witness::default(), Reactor::new().unwrap());
        let mut values = vec![witness.value()];
        let loan = Recycler::new(1, move || Ok(values.pop())).take().unwrap();
        let done = || FnFence::new(|| Ok(true));
        block_on(reactor.wait(done())).unwrap();
        without_new_threads(|| {
            reactor.on_complete(done(), |_| drop(loan)).unwrap();
            eventually(|| reactor.stats().resolved == 2);
            block_on(reactor.wait(done())).unwrap();
            assert_eq!(witness.alive(), 1);
        });
        eventually(|| witness.alive() == 0);
    });
}
