// A recycled event must act as a new one, and a wait must order work as it always does.

#include "rig.h"

SCENARIO(a_new_event_knows_nothing_of_a_pending_record) {
    Handle held = new_stream(), running = new_stream();
    Word gate = hold(held);
    churn_events(held);
    Handle event = new_event();
    OK(cu.cuEventSynchronize(event));
    OK(cu.cuStreamWaitEvent(running, event, 0));
    set(running, (Address)new_word(), 1);
    OK(cu.cuEventRecord(event, running));
    OK(cu.cuEventSynchronize(event));
    churn_events(held);
    expect_new_events_to_be_complete();
    *gate = 1;
    OK(cu.cuCtxSynchronize());
    for (int i = 0; i < 20; i++) churn_events(held);
}

SCENARIO(a_wait_orders_work_after_its_event_has_gone) {
    use_every_event();
    Handle first = new_stream(), second = new_stream(), event = new_event();
    Word source = new_word(), result = new_word(), gate = hold(first);
    set(first, (Address)source, 7);
    // The latest record is the one that counts.
    OK(cu.cuEventRecord(event, second));
    OK(cu.cuEventRecord(event, first));
    EXPECT(cu.cuEventQuery(event), NOT_READY);
    OK(cu.cuStreamWaitEvent(second, event, 0));
    OK(cu.cuEventDestroy(event));
    churn_events(new_stream());
    copy(second, result, (Address)source);
    EXPECT(cu.cuStreamQuery(second), NOT_READY);
    *gate = 1;
    OK(cu.cuStreamSynchronize(second));
    EXPECT(*result, 7);
}

static void *wait_on_own_stream(void *event) {
    OK(cu.cuCtxSetCurrent(context));
    OK(cu.cuMemFreeAsync(allocate(1024, PER_THREAD_STREAM), PER_THREAD_STREAM));
    OK(cu.cuStreamWaitEvent(PER_THREAD_STREAM, event, 0));
    set(PER_THREAD_STREAM, (Address)new_word(), 1);
    OK(cu.cuStreamSynchronize(PER_THREAD_STREAM));
    OK(cu.cuEventQuery(event));
    return NULL;
}

SCENARIO(another_stream_with_the_same_handle_still_waits) {
    use_every_event();
    Handle event = new_event(), old = new_stream();
    pthread_t opener = open_soon(hold(PER_THREAD_STREAM));
    OK(cu.cuEventRecord(event, PER_THREAD_STREAM));
    OK(pthread_join(spawn(wait_on_own_stream, event), NULL));
    OK(pthread_join(opener, NULL));

    open_soon(hold(old));
    OK(cu.cuEventRecord(event, old));
    // After this question the stream is really destroyed, and the driver reuses its handle.
    OK(cu.cuStreamGetId(old, &(uint64_t){0}));
    OK(cu.cuStreamDestroy(old));
    Handle new = new_stream();
    OK(cu.cuStreamWaitEvent(new, event, 0));
    set(new, (Address)new_word(), 1);
    OK(cu.cuStreamSynchronize(new));
    OK(cu.cuEventQuery(event));
}

// As cudarc does.
SCENARIO(needless_waits) {
    Handle stream = new_stream(), event = new_event();
    for (int i = 0; i < 1000; i++) OK(cu.cuStreamWaitEvent(stream, event, 0));
    OK(cu.cuEventRecord(event, stream));
    for (int i = 0; i < 1000; i++) OK(cu.cuStreamWaitEvent(stream, event, 0));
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
        OK(cu.cuEventRecord(end, stream));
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

SCENARIO(a_recycled_event_forks_and_joins_a_capture) {
    use_every_event();
    Handle origin = new_stream(), side = new_stream(), fork = new_event(), join = new_event(), graph;
    unsigned is_capturing;
    OK(cu.cuEventRecord(fork, side));
    OK(cu.cuStreamBeginCapture(origin, 0));
    OK(cu.cuEventRecord(fork, origin));
    OK(cu.cuStreamWaitEvent(side, fork, 0));
    OK(cu.cuStreamIsCapturing(side, &is_capturing));
    EXPECT(is_capturing, 1);
    set(side, (Address)new_word(), 1);
    OK(cu.cuEventRecord(join, side));
    OK(cu.cuStreamWaitEvent(origin, join, 0));
    OK(cu.cuStreamEndCapture(origin, &graph));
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

SCENARIO(a_graph_does_not_wait_for_an_earlier_owner) {
    Handle held = new_stream(), stream = new_stream(), graph, instance, node;
    Word gate = hold(held);
    churn_events(held);
    OK(cu.cuGraphCreate(&graph, 0));
    OK(cu.cuGraphAddEventWaitNode(&node, graph, NULL, 0, new_event()));
    OK(cu.cuGraphInstantiateWithFlags(&instance, graph, 0));
    OK(cu.cuGraphLaunch(instance, stream));
    OK(cu.cuStreamSynchronize(stream));
    *gate = 1;
}

SCENARIO(an_external_record_shows_nothing_of_an_earlier_owner) {
    Handle held = new_stream(), capturing = new_stream(), graph;
    Word gate = hold(held);
    churn_events(held);
    Handle event = new_event();
    OK(cu.cuStreamBeginCapture(capturing, GLOBAL_MODE));
    OK(cu.cuEventRecordWithFlags(event, capturing, EXTERNAL));
    OK(cu.cuStreamEndCapture(capturing, &graph));
    SHOW(cu.cuEventQuery(event));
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
