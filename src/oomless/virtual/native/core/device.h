// The gpus as this process sees them, and its contexts on them.
// A "device" is an index after CUDA_VISIBLE_DEVICES. A "gpu" is an index into the ledger.
#pragma once

#include "core/ledger.h"
#include "core/queue.h"

typedef struct {
    int gpu;
    _Atomic bool has_context;
    Stream default_stream;
} Device;

extern Device devices[MAX_GPUS];
extern int device_count;
extern PER_THREAD int current_device;
extern PER_THREAD bool context_is_bound;  // whether the driver would name a current context for this thread

// What cuInit does: fixes the visible devices. Fails in a child forked after it.
Status initialise(void);
Status check_device(int device);
Status open_context(int device);

// What almost every runtime call does first: opens the current device's context and binds it to the thread.
Status enter(void);

static inline Gpu *gpu_of(int device) { return &ledger->gpus[devices[device].gpu]; }

// launches.c
Status launch_kernel(void *stream);
Status launch_graph(void *stream);

// attributes.c. The runtime and the driver number attributes alike.
int device_attribute(int attribute, int device);
int resident_blocks(int threads, size_t shared_bytes);
