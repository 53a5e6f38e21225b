// A recycled stream must act as a new one, and a remembered function must be its module's.

#include "rig.h"

SCENARIO(a_new_stream_is_idle) {
    for (int round = 0; round < 20; round++) {
        Handle busy = new_stream();
        Word result = new_word(), gate = hold(busy);
        set(busy, (Address)result, 7);
        OK(cu.cuStreamDestroy(busy));
        Handle next = new_stream();
        OK(cu.cuStreamQuery(next));
        OK(cu.cuStreamDestroy(next));
        *gate = 1;
        OK(cu.cuCtxSynchronize());
        EXPECT(*result, 7);
    }
}

SCENARIO(a_new_stream_has_what_was_asked_for_and_nothing_else) {
    uint64_t ids[MANY];
    unsigned usual[16] = {0}, spinning[16] = {2};
    OK(cu.cuStreamGetAttribute(new_stream(), SYNCHRONIZATION_POLICY, usual));
    for (int round = 0, known = 0; round < MANY; round++) {
        Handle stream;
        unsigned flags, policy[16];
        int priority;
        OK(cu.cuStreamCreateWithPriority(&stream, round % 2, -(round % 3)));
        OK(cu.cuStreamGetFlags(stream, &flags));
        OK(cu.cuStreamGetPriority(stream, &priority));
        OK(cu.cuStreamGetAttribute(stream, SYNCHRONIZATION_POLICY, policy));
        EXPECT(flags, round % 2);
        EXPECT(priority, -(round % 3));
        EXPECT(policy[0], usual[0]);
        if (round % 7 == 0) OK(cu.cuStreamSetAttribute(stream, SYNCHRONIZATION_POLICY, spinning));
        if (round % 5 == 0) {
            OK(cu.cuStreamGetId(stream, &ids[known]));
            for (int earlier = 0; earlier < known; earlier++) EXPECT(ids[earlier] != ids[known], true);
            known++;
        }
        OK(cu.cuStreamDestroy(stream));
    }
}

SCENARIO(a_new_stream_is_not_capturing) {
    for (int round = 0; round < 20; round++) {
        Handle stream = new_stream();
        unsigned is_capturing;
        OK(cu.cuStreamIsCapturing(stream, &is_capturing));
        EXPECT(is_capturing, 0);
        if (round % 2) OK(cu.cuStreamBeginCapture(stream, RELAXED_MODE));
        OK(cu.cuStreamDestroy(stream));
    }
}

// The two modules take turns at the same handle.
SCENARIO(a_function_goes_with_its_module) {
    static const char OTHER[] = ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry other() { ret; }\n";
    for (int round = 0; round < 6; round++) {
        Handle module, function;
        OK(cu.cuModuleLoadData(&module, round % 2 ? OTHER : KERNELS));
        for (int i = 0; i < 10; i++) {
            EXPECT(cu.cuModuleGetFunction(&function, module, "set"), round % 2 ? NOT_FOUND : 0);
            EXPECT(cu.cuModuleGetFunction(&function, module, "other"), round % 2 ? 0 : NOT_FOUND);
        }
        SHOW(cu.cuModuleGetFunction(NULL, module, "set"));
        SHOW(cu.cuModuleGetFunction(&function, module, NULL));
        OK(cu.cuModuleUnload(module));
    }
}
