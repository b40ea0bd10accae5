#include "core/device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// Loading every kernel at once took an A100's context from 481 to 942 MiB with torch 2.1 (stas00/ml-engineering).
#define EAGER_LOADING_BYTES (461 * MIB)

Device devices[MAX_GPUS];
int device_count;
PER_THREAD int current_device;
PER_THREAD bool context_is_bound;

static _Atomic bool ready;
static Status start_status;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// The gpu that one entry of CUDA_VISIBLE_DEVICES names, or -1.
static int named_gpu(const char *entry) {
    entry += strspn(entry, " ");
    if (strncmp(entry, "GPU-", 4) != 0) {
        char *end;
        long index = strtol(entry, &end, 10);
        return end != entry && index >= 0 && index < ledger->gpu_count ? index : -1;
    }
    int found = -1;
    for (int gpu = 0; gpu < (int)ledger->gpu_count; gpu++) {
        char uuid[41];
        gpu_uuid_text(gpu, uuid);
        if (strncmp(uuid, entry, strcspn(entry, ", ")) != 0) continue;
        if (found >= 0) return -1;
        found = gpu;
    }
    return found;
}

static void add_device(int gpu) {
    devices[device_count].gpu = gpu;
    devices[device_count].default_stream.device = device_count;
    device_count++;
}

// As in CUDA, the list ends at its first invalid entry, and a repeated entry spoils all of it.
static Status choose_devices(const char *list) {
    for (int gpu = 0; !list && gpu < (int)ledger->gpu_count; gpu++) add_device(gpu);
    while (list) {
        int gpu = named_gpu(list);
        if (gpu < 0) break;
        for (int device = 0; device < device_count; device++) {
            if (devices[device].gpu == gpu) return INVALID_DEVICE;
        }
        add_device(gpu);
        list = strchr(list, ',');
        if (list) list++;
    }
    return device_count ? SUCCESS : NO_DEVICE;
}

static void disown_after_fork(void) {
    ready = false;
    start_status = INITIALIZATION_ERROR;
}

static void start(void) {
    start_status = open_ledger() ? choose_devices(getenv("CUDA_VISIBLE_DEVICES")) : NO_DEVICE;
    if (start_status) return;
    pthread_atfork(NULL, NULL, disown_after_fork);
    ready = true;
}

Status initialise(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!ready) pthread_once(&once, start);
    return start_status;
}

Status check_device(int device) {
    TRY(initialise());
    return device >= 0 && device < device_count ? SUCCESS : INVALID_DEVICE;
}

static size_t context_bytes(int device) {
    const char *loading = getenv("CUDA_MODULE_LOADING");
    return gpu_of(device)->context + (loading && strcmp(loading, "EAGER") == 0 ? EAGER_LOADING_BYTES : 0);
}

Status open_context(int device) {
    TRY(check_device(device));
    Device *state = &devices[device];
    if (state->has_context) return SUCCESS;
    pthread_mutex_lock(&mutex);
    if (!state->has_context) state->has_context = charge(state->gpu, CONTEXT, context_bytes(device));
    pthread_mutex_unlock(&mutex);
    return state->has_context ? SUCCESS : OUT_OF_MEMORY;
}

Status enter(void) {
    if (!ready || !devices[current_device].has_context) TRY(open_context(current_device));
    context_is_bound = true;
    return SUCCESS;
}

bool open_current_context(void) { return enter() == SUCCESS; }
int current_capability(void) { return initialise() ? 0 : gpu_of(current_device)->capability; }
int current_multiprocessors(void) { return initialise() ? 0 : gpu_of(current_device)->multiprocessors; }

int charge_library(size_t bytes) {
    if (enter()) return -1;
    int gpu = devices[current_device].gpu;
    return charge(gpu, LIBRARY, bytes) ? gpu : -1;
}

void release_library(int gpu, size_t bytes) {
    if (ready && gpu >= 0) discharge(gpu, LIBRARY, bytes);
}

void *fresh_handle(void) {
    static _Atomic uintptr_t count = 0x1000;
    return (void *)(++count * 16);
}

// The gpu behind a visible device, or -1. Like any CUDA call, it fixes the visible devices.
EXPORT int oomless_gpu_index(int device) {
    initialise();
    return device >= 0 && device < device_count ? devices[device].gpu : -1;
}
