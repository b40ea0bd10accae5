// Counts what is launched, so that the estimate of time knows of kernels that no operator accounts for.
#include "core/device.h"

static PER_THREAD uint64_t by_this_thread;
static _Atomic uint64_t kernels, graphs;

Status launch_kernel(void *stream) {
    by_this_thread++;
    kernels++;
    return begin_work(stream);
}

Status launch_graph(void *stream) {
    graphs++;
    return begin_work(stream);
}

EXPORT uint64_t oomless_thread_launches(void) { return by_this_thread; }
EXPORT uint64_t oomless_kernel_launches(void) { return kernels; }
EXPORT uint64_t oomless_graph_launches(void) { return graphs; }
