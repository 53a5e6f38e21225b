// A recycled event must act as a new one, and a record must order work whoever sees it.

#include "rig.h"

SCENARIO(pending_events_are_not_reissued) {
    Handle held = new_stream(), running = new_stream();
    Word gate = hold(held);
    churn_events(held);
    churn_events(running);
    expect_new_events_to_be_complete();
    *gate = 1;
    OK(cu.cuCtxSynchronize());
    for (int i = 0; i < 20; i++) churn_events(held);
}

SCENARIO(a_finished_record_proves_nothing_about_later_ones) {
    Handle stream = new_stream(), idle = new_stream(), early[MANY];
    for (int i = 0; i < MANY; i++) OK(cu.cuEventRecord(early[i] = new_event(), stream));
    OK(cu.cuStreamSynchronize(stream));
    Word gate = hold(stream);
    // Recorded again, and destroyed in an order that is not the stream's.
    for (int i = 0; i < MANY; i += 3) OK(cu.cuEventRecord(early[i], stream));
    // The library stops following one that is recorded this often.
    for (int i = 0; i < 20; i++) OK(cu.cuEventRecord(early[1], i < 19 ? idle : stream));
    churn_events(idle);
    for (int i = 0; i < MANY; i++) OK(cu.cuEventDestroy(early[i]));
    expect_new_events_to_be_complete();
    *gate = 1;
}

SCENARIO(a_stream_that_is_far_behind_keeps_few_events) {
    Handle stream = new_stream();
    Word gate = hold(stream);
    // More than the stand-in has.
    for (int i = 0; i < 20000 / MANY; i++) churn_events(stream);
    expect_new_events_to_be_complete();
    *gate = 1;
}

SCENARIO(an_unseen_record_still_orders_work) {
    use_every_event();
    Handle first = new_stream(), second = new_stream(), event = new_event();
    Word source = new_word(), result = new_word(), gate = hold(first);
    set(first, (Address)source, 7);
    OK(unseen.cuEventRecord(event, first));
    EXPECT(cu.cuEventQuery(event), NOT_READY);
    OK(cu.cuStreamWaitEvent(second, event, 0));
    OK(cu.cuEventDestroy(event));
    copy(second, result, (Address)source);
    EXPECT(cu.cuStreamQuery(second), NOT_READY);
    *gate = 1;
    OK(cu.cuStreamSynchronize(second));
    EXPECT(*result, 7);
}

SCENARIO(records_by_launches_and_contexts_are_seen) {
    Handle stream = new_stream(), of_context = new_event();
    LaunchAttribute attribute = {LAUNCH_COMPLETION_EVENT, new_event()};
    Word gate = hold(stream);
    set_with(&attribute, stream, (Address)new_word(), 1);
    OK(cu.cuCtxRecordEvent(context, of_context));
    EXPECT(cu.cuEventQuery(attribute.event), NOT_READY);
    EXPECT(cu.cuEventQuery(of_context), NOT_READY);
    OK(cu.cuEventDestroy(attribute.event));
    OK(cu.cuEventDestroy(of_context));
    expect_new_events_to_be_complete();
    *gate = 1;
}

SCENARIO(a_new_event_has_no_time) {
    Handle stream = new_stream();
    for (int i = 0; i < 4 * MANY; i++) {
        Handle start, end;
        float time;
        unsigned flags = i % 4;
        OK(cu.cuEventCreate(&start, flags));
        OK(cu.cuEventCreate(&end, flags));
        EXPECT(cu.cuEventElapsedTime(&time, start, end), INVALID_HANDLE);
        OK(cu.cuEventRecord(start, stream));
        OK(unseen.cuEventRecord(end, stream));
        OK(cu.cuEventSynchronize(end));
        EXPECT(cu.cuEventElapsedTime(&time, start, end), flags & DISABLE_TIMING ? INVALID_HANDLE : 0);
        OK(cu.cuEventDestroy(start));
        OK(cu.cuEventDestroy(end));
    }
}

SCENARIO(a_capture_takes_a_recycled_event_for_a_new_one) {
    use_every_event();
    Handle stream = new_stream(), graph;
    OK(cu.cuStreamBeginCapture(stream, 0));
    for (int i = 0; i < MANY; i++) OK(cu.cuStreamWaitEvent(stream, new_event(), 0));
    OK(cu.cuStreamEndCapture(stream, &graph));

    OK(cu.cuStreamBeginCapture(stream, 0));
    SHOW(cu.cuEventQuery(new_event()));
    SHOW(cu.cuEventSynchronize(new_event()));
    SHOW(cu.cuStreamEndCapture(stream, &graph));

    // One that its present owner has recorded is refused, as ever.
    Handle recorded = new_event();
    OK(cu.cuEventRecord(recorded, stream));
    OK(cu.cuStreamSynchronize(stream));
    OK(cu.cuStreamBeginCapture(stream, 0));
    EXPECT(cu.cuStreamWaitEvent(stream, recorded, 0), CAPTURE_ISOLATION);
    EXPECT(cu.cuStreamEndCapture(stream, &graph), CAPTURE_INVALIDATED);
}

// As cudarc does when it captures the stream that it has been working on.
SCENARIO(an_event_last_recorded_on_the_capturing_stream_acts_as_new) {
    Handle stream = new_stream(), other = new_stream(), events[2 * MANY], graph;
    for (int mode = GLOBAL_MODE; mode <= RELAXED_MODE; mode++) {
        for (int i = 0; i < 2 * MANY; i++) OK(cu.cuEventRecord(events[i] = new_event(), stream));
        OK(cu.cuStreamSynchronize(stream));
        for (int i = 0; i < MANY; i++) OK(cu.cuEventDestroy(events[i]));
        OK(cu.cuStreamBeginCapture(stream, mode));
        // The library queries these as they go.
        for (int i = MANY; i < 2 * MANY; i++) OK(cu.cuEventDestroy(events[i]));
        for (int i = 0; i < MANY; i++) {
            OK(cu.cuStreamWaitEvent(stream, events[i] = new_event(), 0));
            OK(cu.cuStreamWaitEvent(other, events[i], 0));
            if (mode == RELAXED_MODE) OK(cu.cuEventQuery(events[i]));
            if (mode == RELAXED_MODE) OK(cu.cuEventSynchronize(events[i]));
        }
        OK(cu.cuStreamEndCapture(stream, &graph));
        for (int i = 0; i < MANY; i++) OK(cu.cuEventDestroy(events[i]));
    }
}

static Handle contested, held_stream;

static void *record_on_held_stream(void *unused) {
    OK(cu.cuCtxSetCurrent(context));
    OK(cu.cuEventRecord(contested, held_stream));
    return NULL;
}

static void overtake(void) { OK(pthread_join(spawn(record_on_held_stream, NULL), NULL)); }

// The record that the driver takes first is the last to return.
SCENARIO(an_event_with_racing_records_is_not_reissued) {
    Handle idle = new_stream();
    Word gate = hold(held_stream = new_stream());
    contested = new_event();
    set_hook("after_next_record", overtake);
    OK(cu.cuEventRecord(contested, idle));
    churn_events(idle);
    OK(cu.cuEventDestroy(contested));
    expect_new_events_to_be_complete();
    *gate = 1;
}

SCENARIO(a_capture_that_began_unseen_stays_valid) {
    use_every_event();
    Handle stream = new_stream(), graph;
    OK(unseen.cuStreamBeginCapture(stream, 0));
    OK(cu.cuStreamWaitEvent(stream, new_event(), 0));
    churn_events(stream);
    OK(cu.cuMemFreeAsync(allocate(1024, stream), stream));
    OK(cu.cuStreamEndCapture(stream, &graph));
}

// As cudarc does. Recycling does not pay here, so the library stops after a while.
SCENARIO(a_lone_thread_that_mostly_waits) {
    Handle stream = new_stream();
    for (int i = 0; i < 20000; i++) {
        Handle event = new_event();
        for (int wait = 0; wait < 3; wait++) OK(cu.cuStreamWaitEvent(stream, event, 0));
        OK(cu.cuEventRecord(event, stream));
        OK(cu.cuEventDestroy(event));
    }
}

SCENARIO(an_unseen_record_still_joins_a_capture) {
    use_every_event();
    Handle origin = new_stream(), side = new_stream(), fork = new_event(), join = new_event(), graph;
    unsigned is_capturing;
    OK(cu.cuStreamBeginCapture(origin, 0));
    OK(unseen.cuEventRecord(fork, origin));
    OK(cu.cuStreamWaitEvent(side, fork, 0));
    OK(cu.cuStreamIsCapturing(side, &is_capturing));
    EXPECT(is_capturing, 1);
    set(side, (Address)new_word(), 1);
    OK(unseen.cuEventRecord(join, side));
    OK(cu.cuStreamWaitEvent(origin, join, 0));
    OK(cu.cuStreamEndCapture(origin, &graph));

    // Nor may a wait on unfinished work outside the capture be passed over.
    Handle pending = new_event();
    Word gate = hold(side);
    OK(unseen.cuEventRecord(pending, side));
    OK(cu.cuStreamBeginCapture(origin, 0));
    SHOW(cu.cuStreamWaitEvent(origin, pending, 0));
    *gate = 1;
    SHOW(cu.cuStreamEndCapture(origin, &graph));
}

SCENARIO(captured_events_are_not_reissued) {
    Handle stream = new_stream(), graph;
    use_every_event();
    OK(cu.cuStreamBeginCapture(stream, 0));
    churn_events(stream);
    OK(cu.cuStreamEndCapture(stream, &graph));
    expect_new_events_to_be_complete();
}

SCENARIO(events_of_graphs_are_not_reissued) {
    Handle stream = new_stream(), graph, instance, node;
    Handle events[] = {new_event(), new_event(), new_event(), new_event()};
    NodeParams params = {EVENT_RECORD_NODE, .event = events[2]};
    OK(cu.cuStreamBeginCapture(stream, 0));
    OK(cu.cuEventRecordWithFlags(events[0], stream, EXTERNAL));
    OK(cu.cuStreamEndCapture(stream, &graph));
    OK(cu.cuGraphAddEventRecordNode(&node, graph, NULL, 0, events[1]));
    OK(cu.cuGraphAddNode(&node, graph, NULL, 0, &params));
    OK(cu.cuGraphAddEventRecordNode(&node, graph, NULL, 0, new_event()));
    OK(cu.cuGraphInstantiateWithFlags(&instance, graph, 0));
    OK(cu.cuGraphExecEventRecordNodeSetEvent(instance, node, events[3]));
    OK(cu.cuGraphLaunch(instance, stream));
    OK(cu.cuStreamSynchronize(stream));
    Word gate = hold(stream);
    OK(cu.cuGraphLaunch(instance, stream));
    for (int i = 0; i < 4; i++) {
        EXPECT(cu.cuEventQuery(events[i]), NOT_READY);
        OK(cu.cuEventDestroy(events[i]));
    }
    expect_new_events_to_be_complete();
    *gate = 1;
}

SCENARIO(interprocess_events_are_the_drivers) {
    use_every_event();
    Handle event;
    char shared[64];
    OK(cu.cuEventCreate(&event, DISABLE_TIMING | INTERPROCESS));
    OK(cu.cuIpcGetEventHandle(shared, event));
    OK(cu.cuEventDestroy(event));
    SHOW(cu.cuIpcGetEventHandle(shared, new_event()));
}
