//! A fault ends HIP for its process. On HIP 6 it ends the process too.

#[cfg(unix)]
mod hip_7 {
    use gpu_event_pool::{Error, MemoryPool};

    use crate::prelude::*;

    fn report_fault() {
        let process = libloading::os::unix::Library::this();
        // SAFETY: that is its type in tests/drivers/hip/amd-driver.
        unsafe { process.get::<extern "C" fn()>("kfdsim_fault") }.expect("a simulated GPU")();
    }

    #[test]
    #[ignore = "needs HIP 7 on the simulated GPU; run .ci/amd-driver"]
    fn a_fault_ends_every_wait_and_frees_no_value() {
        in_own_process(|| {
            let rig = &HipRig::new();
            let ([stream, other], pool) = (rig.streams(), rig.timing_pool());
            let (reactor, witness) = (Reactor::new().unwrap(), Witness::default());
            let timelines = Kind::BOTH.map(|kind| kind.timeline(&pool, &stream));
            let recycler = Recycler::new(1, || Ok(None));
            let memory = MemoryPool::builder(&pool).budget(1 << 20).build().unwrap();
            let allocators =
                [&stream, &other].map(|stream| memory.allocator(stream.clone()).unwrap());
            let block = allocators[0].alloc(1 << 20).unwrap();
            // The work never ends, as on a real GPU.
            std::mem::forget(rig.shut(&stream));
            drop(block);
            let mut timer = pool.timer().unwrap();
            timer.start(&stream).and_then(|()| timer.stop(&stream)).unwrap();
            let event = pool.record(&stream).unwrap();
            let marks = timelines.each_ref().map(|timeline| timeline.mark().unwrap());
            let futures = marks.clone().map(|mark| reactor.wait(mark));
            let mut loan = recycler.take().unwrap();
            *loan = Some(witness.value());
            loan.release_after(marks[0].clone());
            timelines
                .iter()
                .for_each(|timeline| timeline.keep_until_done(witness.value()).unwrap());
            let unrecorded = timelines[1].mark().unwrap();

            let waits: [&(dyn Fn() -> Result<(), Error> + Sync); 7] = [
                &|| event.synchronize(),
                &|| event.wait_timeout(10 * PATIENCE).map(drop),
                &|| timer.elapsed().map(drop),
                &|| marks[0].synchronize(),
                &|| marks[1].synchronize(),
                &|| recycler.take().map(drop),
                &|| allocators[1].alloc(1 << 20).map(drop),
            ];
            let fault = crate::support::Gate::new(report_fault);
            for outcome in blocks_until_open(fault, || on_threads(waits.len(), |i| waits[i]())) {
                let error = outcome.unwrap_err();
                assert!(matches!(error, Error::Driver { name: "hipErrorIllegalAddress", .. }));
                assert!(rig.backend().is_fault(&error));
                assert!(error.to_string().contains("the device has faulted"), "{error}");
            }
            for future in futures {
                assert_error!(block_on(future), Driver);
            }
            waits.iter().for_each(|wait| assert_error!(wait(), Driver));
            assert_error!(unrecorded.synchronize(), Driver);
            assert_error!(event.enqueue_wait(&other), Driver);
            assert_error!(pool.record(&other), Driver);
            assert_error!(timelines[0].poll(), Driver);
            assert_error!(Hip::new(0), Driver);

            drop((timelines, recycler, timer, event, marks, unrecorded, reactor, stream, other));
            drop((allocators, memory));
            settle();
            assert_eq!(witness.alive(), 3);
            assert_error!(pool.close(), Driver);
        });
    }
}
