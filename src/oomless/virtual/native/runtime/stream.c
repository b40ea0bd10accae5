// Streams, events and the capture of graphs.
#include <stdlib.h>
#include <string.h>

#include "core/device.h"

// Recording an event takes this long on the virtual clock, so that no interval is zero.
#define RECORD_MILLISECONDS 1.0

// A copy limit this high means that every value is wanted.
#define EVERY_COPY ((size_t)1 << 36)

typedef struct {
    TaskId task;
    Capture *capture;
    double time;
} Event;

static PER_THREAD double clock_milliseconds;

void standin_spend(double milliseconds) { clock_milliseconds += milliseconds; }

EXPORT Status cudaStreamCreateWithPriority(void **stream, unsigned flags, int priority) {
    return noted(create_stream(stream, flags, priority));
}

EXPORT Status cudaStreamCreateWithFlags(void **stream, unsigned flags) {
    return noted(create_stream(stream, flags, 0));
}
EXPORT Status cudaStreamCreate(void **stream) { return noted(create_stream(stream, 0, 0)); }
EXPORT Status cudaStreamSynchronize(void *stream) { return noted(begin_work(stream)); }

EXPORT Status cudaStreamDestroy(void *stream) {
    destroy_stream(stream);
    return SUCCESS;
}

EXPORT Status cudaStreamGetPriority(void *stream, int *priority) {
    *priority = stream_of(stream)->priority;
    return noted(enter());
}

EXPORT Status cudaStreamGetFlags(void *stream, unsigned *flags) {
    *flags = stream_of(stream)->flags;
    return noted(enter());
}

EXPORT Status cudaStreamGetDevice(void *stream, int *device) {
    *device = stream_of(stream)->device;
    return noted(enter());
}

EXPORT Status cudaStreamQuery(void *stream) {
    TRY(noted(enter()));
    return is_finished(stream_of(stream)->last) ? SUCCESS : NOT_READY;
}

EXPORT Status cudaLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
    TRY(noted(begin_work(stream)));
    function(argument);
    return SUCCESS;
}

EXPORT Status cudaStreamAddCallback(void *stream, void (*function)(void *, Status, void *), void *argument) {
    TRY(noted(begin_work(stream)));
    function(stream, SUCCESS, argument);
    return SUCCESS;
}

EXPORT Status cudaEventCreate(Event **event) {
    TRY(noted(enter()));
    *event = calloc(1, sizeof **event);
    return noted(*event ? SUCCESS : OUT_OF_MEMORY);
}

EXPORT Status cudaEventDestroy(Event *event) {
    free(event);
    return SUCCESS;
}

EXPORT Status cudaEventRecord(Event *event, void *handle) {
    TRY(noted(event ? enter() : INVALID_HANDLE));
    Stream *stream = stream_of(handle);
    standin_spend(RECORD_MILLISECONDS);
    *event = (Event){stream->last, stream->capture, clock_milliseconds};
    return SUCCESS;
}

EXPORT Status cudaEventQuery(Event *event) {
    TRY(noted(event ? initialise() : INVALID_HANDLE));
    return is_finished(event->task) ? SUCCESS : NOT_READY;
}

EXPORT Status cudaEventSynchronize(Event *event) {
    TRY(noted(event ? initialise() : INVALID_HANDLE));
    wait_for(event->task);
    return SUCCESS;
}

EXPORT Status cudaEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    if (!start || !end) return noted(INVALID_HANDLE);
    *milliseconds = end->time > start->time ? end->time - start->time : RECORD_MILLISECONDS;
    return SUCCESS;
}

static bool is_active(const Capture *capture) { return capture && capture->active; }

EXPORT Status cudaStreamWaitEvent(void *handle, Event *event, unsigned flags) {
    TRY(noted(event ? enter() : INVALID_HANDLE));
    Stream *stream = stream_of(handle);
    order_after(stream, event->task);
    if (is_active(event->capture)) stream->capture = event->capture;
    return SUCCESS;
}

// Whatever came before an exported event has finished, so the handle need say nothing.
EXPORT Status cudaIpcGetEventHandle(char handle[64], Event *event) {
    memset(handle, 0, 64);
    return cudaEventSynchronize(event);
}

ALIAS(cudaIpcOpenEventHandle, cudaEventCreate)
ALIAS(cudaEventCreateWithFlags, cudaEventCreate)
ALIAS(cudaEventRecordWithFlags, cudaEventRecord)
ALIAS(cudaEventElapsedTime_v2, cudaEventElapsedTime)
ALIAS(cudaEventRecord_ptsz, cudaEventRecord)
ALIAS(cudaStreamQuery_ptsz, cudaStreamQuery)
ALIAS(cudaStreamSynchronize_ptsz, cudaStreamSynchronize)
ALIAS(cudaStreamWaitEvent_ptsz, cudaStreamWaitEvent)

// Work is done as it is captured, and a replay does nothing. PyTorch's private pools for graphs need no more than that.
// A capture is never freed, since streams and events go on pointing at it.
EXPORT Status cudaStreamBeginCapture(void *handle, int mode) {
    static _Atomic unsigned long long count;
    TRY(noted(enter()));
    Stream *stream = stream_of(handle);
    if (is_active(stream->capture)) return noted(ILLEGAL_STATE);
    if (!(stream->capture = malloc(sizeof(Capture)))) return noted(OUT_OF_MEMORY);
    *stream->capture = (Capture){++count, true};
    return SUCCESS;
}

EXPORT Status cudaStreamEndCapture(void *handle, Capture **graph) {
    Capture *capture = stream_of(handle)->capture;
    if (!is_active(capture)) return noted(ILLEGAL_STATE);
    capture->active = false;
    *graph = capture;
    return SUCCESS;
}

EXPORT Status cudaStreamIsCapturing(void *handle, int *capturing) {
    *capturing = is_active(stream_of(handle)->capture);
    return noted(enter());
}

EXPORT Status cudaStreamGetCaptureInfo(void *handle, int *capturing, unsigned long long *id, Capture **graph,
                                       void **nodes, void **edges, size_t *node_count) {
    TRY(cudaStreamIsCapturing(handle, capturing));
    if (!*capturing) return SUCCESS;
    Capture *capture = stream_of(handle)->capture;
    if (id) *id = capture->id;
    if (graph) *graph = capture;
    if (nodes) *nodes = NULL;
    if (edges) *edges = NULL;
    if (node_count) *node_count = 0;
    return SUCCESS;
}

ALIAS(cudaStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo)

EXPORT Status cudaStreamGetCaptureInfo_v2(void *handle, int *capturing, unsigned long long *id, Capture **graph,
                                          void **nodes, size_t *node_count) {
    return cudaStreamGetCaptureInfo(handle, capturing, id, graph, nodes, NULL, node_count);
}

// A graph is one opaque node.
EXPORT Status cudaGraphGetNodes(Capture *graph, void **nodes, size_t *count) {
    if (nodes && *count) nodes[0] = graph;
    *count = 1;
    return SUCCESS;
}

EXPORT Status cudaGraphNodeGetDependencies(void *node, void **nodes, void *edges_or_count, size_t *count) {
    *(runtime_version() >= 13000 ? count : (size_t *)edges_or_count) = 0;
    return SUCCESS;
}

EXPORT Status cudaGraphInstantiate(void **handle) {
    *handle = fresh_handle();
    return SUCCESS;
}

EXPORT Status cudaGraphLaunch(void *graph, void *stream) {
    if (copy_limit() < EVERY_COPY) return noted(launch_graph(stream));
    refuse(__func__, "a replayed CUDA graph computes nothing, and true values were asked for");
    return noted(NOT_SUPPORTED);
}

// Memory allocated during a capture is counted in the device's pool.
EXPORT Status cudaDeviceGetGraphMemAttribute(int device, int attribute, uint64_t *bytes) {
    *bytes = 0;
    return noted(check_device(device));
}

ALIAS(cudaGraphInstantiateWithFlags, cudaGraphInstantiate)
ALIAS(cudaUserObjectCreate, cudaGraphInstantiate)  // the object is kept for good
SUCCEED(cudaDeviceSetGraphMemAttribute)
SUCCEED(cudaGraphDestroy)
SUCCEED(cudaGraphExecDestroy)
SUCCEED(cudaGraphRetainUserObject)
SUCCEED(cudaGraphUpload)
SUCCEED(cudaStreamUpdateCaptureDependencies)
SUCCEED(cudaThreadExchangeStreamCaptureMode)
SUCCEED(cudaUserObjectRelease)

#define NO_NODES "the virtual GPU keeps no nodes of a CUDA graph"
REFUSE(cudaGraphAddNode, noted(NOT_SUPPORTED), NO_NODES)
REFUSE(cudaGraphAddNode_v2, noted(NOT_SUPPORTED), NO_NODES)
REFUSE(cudaGraphConditionalHandleCreate, noted(NOT_SUPPORTED), NO_NODES)
REFUSE(cudaGraphDebugDotPrint, noted(NOT_SUPPORTED), NO_NODES)
REFUSE(cudaStreamBeginCaptureToGraph, noted(NOT_SUPPORTED), NO_NODES)
