// Makes the installed CUDA driver look like an older one to a program that finds it with dlsym.
// ACTS_AS is the version, as 11040 or 12080.
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 801 };

// The functions that the crate uses and CUDA 11.4 lacks.
static const char *const ADDED_IN_12[] = {
    "cuCtxGetId", "cuStreamGetId", "cuStreamBeginCaptureToGraph", "cuCtxFromGreenCtx", "cuStreamGetCtx_v2",
};

static int (*get_context)(void *stream, void **context);
static int (*get_both_contexts)(void *stream, void **context, void **green);

// CUDA 12.5 to 12.9 refuse only the streams from cuGreenCtxStreamCreate. This refuses all green ones.
static int get_context_unless_green(void *stream, void **context) {
    void *green = NULL;
    if (get_both_contexts(stream, context, &green) == 0 && green)
        return NOT_SUPPORTED;
    return get_context(stream, context);
}

static bool is_hidden(const char *name) {
    for (size_t i = 0; i < sizeof ADDED_IN_12 / sizeof *ADDED_IN_12; i++)
        if (strcmp(name, ADDED_IN_12[i]) == 0)
            return ACTS_AS < 12000;
    return false;
}

void *dlsym(void *library, const char *name) {
    void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    if (ACTS_AS >= 12050 && strcmp(name, "cuStreamGetCtx") == 0) {
        get_context = find(library, name);
        get_both_contexts = find(library, "cuStreamGetCtx_v2");
        return get_context_unless_green;
    }
    // A real failure also sets dlerror. It must be a tail call, since RTLD_NEXT goes by the caller.
    return find(library, is_hidden(name) ? "a hidden function" : name);
}
