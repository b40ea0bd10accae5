// Turns NCCL's calls into tasks on streams. The operations of one group run side by side.
#include <stdlib.h>

#include "core/memory.h"
#include "nccl/nccl.h"

// Operations that share a stream, and finish together.
typedef struct {
    size_t count;
    Operation operations[];
} Batch;

static PER_THREAD int depth;
static PER_THREAD Batch *group;

static bool is_transfer(const Operation *operation) { return operation->kind >= SEND; }

// An absent peer is taken to send this rank what this rank sends it.
static void mirror_absent_peer(Batch *batch, Operation *receive) {
    for (Operation *send = batch->operations; send < batch->operations + batch->count; send++) {
        size_t bytes = receive->count * width_of(receive->type);
        bool is_twin = send->kind == SEND && send->communicator == receive->communicator &&
                       send->root == receive->root && send->count * width_of(send->type) == bytes;
        if (is_twin && bytes <= copy_limit()) copy_sparsely(receive->output, send->input, bytes);
    }
}

static bool advance_batch(void *argument, bool *moved) {
    Batch *batch = argument;
    bool finished = true;
    for (Operation *operation = batch->operations; operation < batch->operations + batch->count; operation++) {
        if (operation->state == DONE) continue;
        unsigned before = operation->state;
        if (operation->communicator->aborted) {
            operation->state = DONE;
        } else if (!is_transfer(operation)) {
            advance_collective(operation);
        } else if (is_live_rank(operation->communicator, operation->root)) {
            advance_transfer(operation);
        } else {
            if (operation->kind == RECEIVE) mirror_absent_peer(batch, operation);
            operation->state = DONE;
        }
        *moved |= operation->state != before;
        finished &= operation->state == DONE;
    }
    if (finished) free(batch);
    return finished;
}

static void append(Batch **batch, const Operation *operation) {
    size_t count = *batch ? (*batch)->count : 0;
    if (!(*batch = realloc(*batch, sizeof(Batch) + (count + 1) * sizeof *operation))) abort();
    (*batch)->operations[count] = *operation;
    (*batch)->count = count + 1;
}

// Queues the operations that share a stream with `first`, which is the first of them.
static void queue_batch(Operation *first, Operation *end) {
    Batch *batch = NULL;
    for (Operation *operation = first; operation < end; operation++) {
        if (operation->stream == first->stream) append(&batch, operation);
    }
    Stream of_host = {.device = first->communicator->device};  // setting up is on no stream
    TaskId task = enqueue(first->stream ? first->stream : &of_host, advance_batch, batch);
    for (Operation *operation = first; operation < end; operation++) {
        if (operation->stream == first->stream) operation->task = operation->communicator->last_task = task;
    }
}

static Result launch(Operation *operations, size_t count) {
    Operation *end = operations + count;
    for (Operation *operation = operations; operation < end; operation++) {
        if (!operation->task) queue_batch(operation, end);
    }
    Result result = NCCL_SUCCESS;
    TaskId previous = 0;
    for (Operation *operation = operations; operation < end; operation++) {
        if (!operation->stream) wait_for(operation->task);
        else if (operation->task != previous) see_off(operation->task, !is_transfer(operation));
        if (operation->kind == JOIN && !result) result = check_members(operation->communicator);
        previous = operation->task;
    }
    return result;
}

static Result prepare(Operation *operation) {
    Communicator *communicator = operation->communicator;
    if (initialise()) return nccl_failure(NCCL_CUDA_ERROR, status_text(initialise()));
    if (!communicator || operation->type >= TYPES || !is_reduction(operation->reduction) || operation->root < 0 ||
        operation->root >= communicator->size) {
        return nccl_failure(NCCL_INVALID_ARGUMENT, "invalid communicator, type, reduction or root");
    }
    Result result = connect_for(operation);
    if (result) return result;
    operation->scale = scale_of(operation->reduction);
    Peer *peer = &communicator->peers[operation->root];
    if (operation->kind == SEND) operation->ticket = peer->sent++;
    else if (operation->kind == RECEIVE) operation->ticket = peer->received++;
    else operation->ticket = communicator->issued++;
    return NCCL_SUCCESS;
}

Result run_now(Operation operation) {
    Result result = prepare(&operation);
    return result ? result : launch(&operation, 1);
}

Result submit(Operation operation) {
    if (depth == 0) return run_now(operation);
    Result result = prepare(&operation);
    if (!result) append(&group, &operation);
    return result;
}

EXPORT Result ncclGroupStart(void) {
    depth++;
    return NCCL_SUCCESS;
}

EXPORT Result ncclGroupEnd(void) {
    if (depth == 0) return nccl_failure(NCCL_INVALID_USAGE, "ncclGroupEnd: not in a group call.");
    if (--depth > 0 || !group) return NCCL_SUCCESS;
    Result result = launch(group->operations, group->count);
    free(group);
    group = NULL;
    return result;
}

Result abandon_group(Result result) {
    depth--;
    free(group);
    group = NULL;
    return result;
}

static Result call(Kind kind, const void *input, void *output, size_t count, Type type, Reduction reduction, int root,
                   Communicator *communicator, void *handle) {
    // The default stream is that of the communicator's device, whichever device is current.
    Stream *stream = communicator ? stream_on(communicator->device, handle) : NULL;
    return submit(
        (Operation){kind, communicator, input, output, count, type, reduction, root, stream, .state = QUEUED});
}

#define ROOTED(name, kind)                                                                                             \
    EXPORT Result name(const void *input, void *output, size_t count, Type type, int root, Communicator *communicator, \
                       void *stream) {                                                                                 \
        return call(kind, input, output, count, type, SUM, root, communicator, stream);                                \
    }

#define REDUCING(name, kind)                                                                          \
    EXPORT Result name(const void *input, void *output, size_t count, Type type, Reduction reduction, \
                       Communicator *communicator, void *stream) {                                    \
        return call(kind, input, output, count, type, reduction, 0, communicator, stream);            \
    }

#define EXCHANGING(name, kind)                                                                               \
    EXPORT Result name(const void *input, void *output, size_t count, Type type, Communicator *communicator, \
                       void *stream) {                                                                       \
        return call(kind, input, output, count, type, SUM, 0, communicator, stream);                         \
    }

#define IN_PLACE(name, kind)                                                                                      \
    EXPORT Result name(void *data, size_t count, Type type, int rank, Communicator *communicator, void *stream) { \
        return call(kind, data, data, count, type, SUM, rank, communicator, stream);                              \
    }

ROOTED(ncclBroadcast, BROADCAST)
ROOTED(ncclGather, GATHER)
ROOTED(ncclScatter, SCATTER)
REDUCING(ncclAllReduce, ALL_REDUCE)
REDUCING(ncclReduceScatter, REDUCE_SCATTER)
EXCHANGING(ncclAllGather, ALL_GATHER)
EXCHANGING(ncclAlltoAll, ALL_TO_ALL)
IN_PLACE(ncclBcast, BROADCAST)
IN_PLACE(ncclRecv, RECEIVE)
IN_PLACE(ncclSend, SEND)

EXPORT Result ncclReduce(const void *input, void *output, size_t count, Type type, Reduction reduction, int root,
                         Communicator *communicator, void *stream) {
    return call(REDUCE, input, output, count, type, reduction, root, communicator, stream);
}
