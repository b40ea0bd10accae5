// The order of work on streams.
//
// Kernels and copies finish at once. Only a task, such as a collective that waits for a peer, can stay pending. As on a
// real gpu, queueing a task does not block the host, and events behind it are not ready. A kernel or copy behind it
// does block, because the host reads its inputs there and then.
#pragma once

#include "core/cuda.h"

typedef uint64_t TaskId;  // zero is no task, and so is always finished

// A stream capture, which also serves as the graph that results.
typedef struct {
    unsigned long long id;
    bool active;
} Capture;

typedef struct {
    int device, priority;
    unsigned flags;
    _Atomic TaskId last;
    Capture *capture;
} Stream;

// Does what it can without blocking, and returns true when it has finished and freed its argument.
// `*moved` is set when it changed something that another task may wait for.
typedef bool Advance(void *argument, bool *moved);

Stream *stream_on(int device, void *handle);
Stream *stream_of(void *handle);  // on the current device
Status create_stream(void **handle, unsigned flags, int priority);
void destroy_stream(void *handle);

// What a kernel, a copy or a synchronisation does first: opens the context and waits for the stream's tasks.
Status begin_work(void *handle);

TaskId enqueue(Stream *stream, Advance *advance, void *argument);
void order_after(Stream *stream, TaskId task);
bool is_finished(TaskId task);
void wait_for(TaskId task);
void wait_for_device(int device);

// Gives a task that was just queued some time to finish, then leaves it to a background thread.
void see_off(TaskId task, bool patiently);

// Wakes every waiting thread of every process.
void ring_bell(void);
