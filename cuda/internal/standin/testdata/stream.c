// Streams, their capture, and graphs.
#include "standin.h"

#include <pthread.h>

typedef struct Task {
    struct Task *next;
    Work *work;
    size_t size;
    char arguments[];
} Task;

typedef struct {
    Task *first, *last;
    int length;
} Queue;

typedef struct {
    Object object;
    Queue queued, captured;
    CUstreamCaptureStatus capture;
    CUstreamCaptureMode mode;
    pthread_t capturer;
} Stream;

typedef struct {
    Object object;
    Queue tasks;
} Graph;

static void append(Queue *queue, Work *work, const void *arguments, size_t size) {
    Task *task = malloc(sizeof *task + size);
    *task = (Task){NULL, work, size};
    memcpy(task->arguments, arguments, size);
    *(queue->last ? &queue->last->next : &queue->first) = task;
    queue->last = task;
    queue->length++;
}

static void append_all(Queue *queue, const Queue *more) {
    for (Task *task = more->first; task; task = task->next) append(queue, task->work, task->arguments, task->size);
}

static void clear(Queue *queue) {
    for (Task *task = queue->first, *next; task; task = next) {
        next = task->next;
        free(task);
    }
    *queue = (Queue){0};
}

static CUresult finish(Stream *stream) {
    CUresult status = CUDA_SUCCESS;
    for (Task *task = stream->queued.first; task && !status; task = task->next) status = task->work(task->arguments);
    clear(&stream->queued);
    return status;
}

static CUresult invalidate(Stream *stream, const char *rule) {
    stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return broke(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, rule);
}

bool is_capturing(CUstream handle) {
    return is_live(handle, "stream") && ((Stream *)handle)->capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUresult synchronise(Stream *stream) {
    return is_capturing((CUstream)stream) ? invalidate(stream, "the stream is capturing") : finish(stream);
}

CUresult finish_all_streams(void) {
    CUresult status = CUDA_SUCCESS;
    for (Object *object = live; object && !status; object = object->next)
        if (is_current(object, "stream")) status = synchronise((Stream *)object);
    return status;
}

// The rule for a thread in the default mode, from cuThreadExchangeStreamCaptureMode.
CUresult check_unsafe_call(void) {
    for (Object *object = live; object; object = object->next) {
        Stream *stream = (Stream *)object;
        if (!is_kind(object, "stream") || stream->capture == CU_STREAM_CAPTURE_STATUS_NONE) continue;
        bool own = pthread_equal(stream->capturer, pthread_self());
        if (own ? stream->mode != CU_STREAM_CAPTURE_MODE_RELAXED : stream->mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            return invalidate(stream, "a capture that is not relaxed forbids the call");
    }
    return CUDA_SUCCESS;
}

// The default stream is refused as well: Kiln's work must not wait for other libraries'.
CUresult enqueue(CUstream handle, Work *work, const void *arguments, size_t size) {
    REQUIRE_HANDLE(handle, "stream");
    Stream *stream = (Stream *)handle;
    if (stream->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    append(is_capturing(handle) ? &stream->captured : &stream->queued, work, arguments, size);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    CALL_IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    trace("stream %s", flags == CU_STREAM_NON_BLOCKING ? "non-blocking" : "blocking");
    Stream *stream = create("stream", current(), sizeof *stream);
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *handle = (CUstream)stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(handle, "stream");
    return synchronise((Stream *)handle);
}

CUresult cuStreamDestroy(CUstream handle) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(handle, "stream");
    CUresult status = synchronise((Stream *)handle);
    destroy(handle);
    return status;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(handle, "stream");
    REQUIRE(!is_capturing(handle), CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing");
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL || mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL ||
                mode == CU_STREAM_CAPTURE_MODE_RELAXED,
            CUDA_ERROR_INVALID_VALUE, "unknown mode");
    Stream *stream = (Stream *)handle;
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->mode = mode;
    stream->capturer = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *result) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(handle, "stream");
    REQUIRE(is_capturing(handle), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    Stream *stream = (Stream *)handle;
    REQUIRE(stream->mode == CU_STREAM_CAPTURE_MODE_RELAXED || pthread_equal(stream->capturer, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    Graph *graph = NULL;
    if (stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        graph = create("graph", current(), sizeof *graph);
        append_all(&graph->tasks, &stream->captured);
    }
    clear(&stream->captured);
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *result = (CUgraph)graph;
    return graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiate(CUgraphExec *result, CUgraph graph, unsigned long long flags) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(graph, "graph");
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE, "the stand-in does not know the flags");
    Graph *executable = create("executable graph", current(), sizeof *executable);
    append_all(&executable->tasks, &((Graph *)graph)->tasks);
    *result = (CUgraphExec)executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(executable, "executable graph");
    REQUIRE_HANDLE(handle, "stream");
    Stream *stream = (Stream *)handle;
    if (is_capturing(handle)) return invalidate(stream, "the stream is capturing");
    const Queue *tasks = &((Graph *)executable)->tasks;
    trace("replay %d", tasks->length);
    append_all(&stream->queued, tasks);
    return CUDA_SUCCESS;
}

static CUresult destroy_graph(Graph *graph) {
    clear(&graph->tasks);
    destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(graph, "graph");
    return destroy_graph((Graph *)graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(executable, "executable graph");
    return destroy_graph((Graph *)executable);
}
