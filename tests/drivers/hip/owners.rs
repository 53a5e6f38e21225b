//! When a stream's owner is dropped, and by whom.

use std::sync::mpsc;

use gpu_event_pool::hip::in_host_function;

use crate::prelude::*;

/// Wraps `stream` again, with an owner that the witness counts.
fn watched(rig: &HipRig, stream: &Arc<HipStream>, witness: &Witness) -> HipStream {
    let owner = (stream.clone(), witness.value());
    // SAFETY: the owner keeps the stream alive.
    unsafe { rig.backend().stream_with_owner(stream.raw(), owner) }.unwrap()
}

fn an_idle_streams_owner_goes_with_its_last_clone(rig: &HipRig) {
    let witness = Witness::default();
    let stream = watched(rig, &rig.stream(), &witness);
    let clone = stream.clone();
    drop(stream);
    rig.pool().record(&clone).unwrap().synchronize().unwrap();
    assert_eq!(witness.alive(), 1);
    drop(clone);
    assert_eq!(witness.alive(), 0);
}

fn dropping_a_busy_stream_neither_waits_nor_loses_a_wait_on_its_event(rig: &HipRig) {
    let ([stream, waiter], pool) = (rig.streams(), rig.pool());
    let gate = rig.shut(&stream);
    let event = pool.record(&stream).unwrap();
    drop(stream);
    // If the cleanup thread were to destroy the stream, this would let it begin.
    thread::sleep(GLANCE);
    event.enqueue_wait(&waiter).unwrap();
    rig.assert_held_back(&waiter);
    gate.open();
    settle();
}

fn an_owner_waits_for_earlier_work_only_and_holds_up_no_other(rig: &HipRig) {
    let ([stuck, busy], witness) = (rig.streams(), Witness::default());
    let (stuck_gate, earlier_work) = (rig.shut(&stuck), rig.shut(&busy));
    drop(stuck);
    drop(watched(rig, &busy, &witness));
    let later_work = rig.shut(&busy);
    thread::sleep(GLANCE);
    assert_eq!(witness.alive(), 1);
    earlier_work.open();
    eventually(|| witness.alive() == 0);
    drop((stuck_gate, later_work));
    settle();
}

fn an_owner_dropped_in_a_capture_outlasts_it(rig: &HipRig) {
    let (stream, witness) = (rig.stream(), Witness::default());
    let wrapper = watched(rig, &stream, &witness);
    capture(&stream, || {
        drop(wrapper);
        thread::sleep(GLANCE);
        assert_eq!(witness.alive(), 1);
    });
    settle();
    assert_eq!(witness.alive(), 0);
}

fn drops_in_a_host_function_go_to_the_cleanup_thread(rig: &HipRig) {
    type Handles = Box<dyn Send>;
    extern "C" fn drop_handles(data: Handle) {
        // SAFETY: this is the box from below, and HIP calls us once.
        in_host_function(|| drop(unsafe { Box::from_raw(data.cast::<Handles>()) }));
    }
    struct Reporter(mpsc::Sender<Option<String>>);
    impl Drop for Reporter {
        fn drop(&mut self) {
            self.0.send(thread::current().name().map(str::to_owned)).unwrap();
        }
    }

    let (stream, (report, reports)) = (rig.stream(), mpsc::channel());
    let owner = (stream.clone(), Reporter(report.clone()));
    // SAFETY: the owner keeps the stream alive.
    let wrapper = unsafe { rig.backend().stream_with_owner(stream.raw(), owner) }.unwrap();
    let timeline = rig.pool().timeline(Arc::new(wrapper)).unwrap();
    timeline.keep_until_done(Reporter(report)).unwrap();
    let data = Box::into_raw(Box::new(Box::new(timeline) as Handles)).cast();
    // SAFETY: the stream is alive, and the function makes no HIP call.
    unsafe {
        hip!(hipLaunchHostFunc(
            stream.raw() => Handle, drop_handles => extern "C" fn(Handle), data => Handle
        ));
    }
    for _ in 0..2 {
        assert_eq!(reports.recv_timeout(PATIENCE).unwrap().as_deref(), Some("gpu-event-cleanup"));
    }
    settle();
}

crate::on_hip!(
    an_idle_streams_owner_goes_with_its_last_clone,
    dropping_a_busy_stream_neither_waits_nor_loses_a_wait_on_its_event,
    an_owner_waits_for_earlier_work_only_and_holds_up_no_other,
    an_owner_dropped_in_a_capture_outlasts_it,
    drops_in_a_host_function_go_to_the_cleanup_thread,
);
