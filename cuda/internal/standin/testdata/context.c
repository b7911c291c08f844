// Contexts, and each thread's stack of them.
#include "standin.h"

typedef struct {
    Object object;
    CUdevice device;
    int retained; // 0 unless it is a primary context
} Context;

static _Thread_local Context *stack[16];
static _Thread_local size_t depth;
int pushed;

Object *current(void) { return depth && is_live(stack[depth - 1], "context") ? &stack[depth - 1]->object : NULL; }

const Card *current_card(void) { return card_of(stack[depth - 1]->device); }

bool is_current(const void *handle, const char *kind) {
    return is_live(handle, kind) && ((const Object *)handle)->context == current();
}

static Context *new_context(CUdevice device) {
    Context *context = create("context", NULL, sizeof *context);
    context->device = device;
    return context;
}

static Context *primary_of(CUdevice device) {
    for (Object *object = live; object; object = object->next) {
        Context *context = (Context *)object;
        if (is_kind(object, "context") && context->retained && context->device == device) return context;
    }
    return NULL;
}

static CUresult push(Context *context) {
    REQUIRE(is_live(context, "context"), CUDA_ERROR_INVALID_CONTEXT, "no such context");
    REQUIRE(depth < COUNT(stack), CUDA_ERROR_INVALID_VALUE, "contexts are pushed and not popped");
    stack[depth++] = context;
    pushed++;
    return CUDA_SUCCESS;
}

static Context *pop(void) {
    pushed--;
    return stack[--depth];
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    CALL;
    REQUIRE_DEVICE(device);
    Context *context = primary_of(device);
    if (!context) context = new_context(device);
    context->retained++;
    *handle = (CUcontext)context;
    return CUDA_SUCCESS;
}

// The driver frees what a context still holds. Here that stays live, and shows as a leak, as it
// would be one in a process where another library retains the context too.
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    CALL;
    REQUIRE_DEVICE(device);
    Context *context = primary_of(device);
    REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained");
    if (--context->retained == 0) destroy(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    CALL;
    return push((Context *)context);
}

CUresult cuCtxPopCurrent(CUcontext *popped) {
    CALL;
    REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT, "the thread has no context to pop");
    Context *context = pop();
    if (popped) *popped = (CUcontext)context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    CALL_IN_CONTEXT;
    *device = stack[depth - 1]->device;
    return CUDA_SUCCESS;
}

// The rest is for a library that lends its context to Kiln.

CUresult cuCtxGetCurrent(CUcontext *context) {
    CALL;
    *context = (CUcontext)current();
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *handle, CUctxCreateParams *parameters, unsigned flags, CUdevice device) {
#else
CUresult cuCtxCreate(CUcontext *handle, unsigned flags, CUdevice device) {
#endif
    CALL;
    REQUIRE_DEVICE(device);
    *handle = (CUcontext)new_context(device);
    return push((Context *)*handle);
}

CUresult cuCtxDestroy(CUcontext handle) {
    CALL;
    Context *context = (Context *)handle;
    REQUIRE(is_live(context, "context") && !context->retained, CUDA_ERROR_INVALID_CONTEXT, "not a context from cuCtxCreate");
    if (current() == &context->object) pop();
    destroy(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    CALL_IN_CONTEXT;
    return finish_all_streams();
}

// cuCtxCreate, with the same symbol and arguments in every release.
CUcontext standin_create_context(CUdevice device) {
    CUcontext context = NULL;
#if CUDA_VERSION >= 13000
    cuCtxCreate(&context, NULL, 0, device);
#else
    cuCtxCreate(&context, 0, device);
#endif
    return context;
}
