// Driver calls that are looked up by name, and the way out for real NVIDIA code that reaches the driver.
#include <dlfcn.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/cuda.h"

// Programs look up hundreds of calls that they never make, so an unknown name is refused only when it is called.
// Each such name takes one of these functions, which knows the name by its own number.
#define TEN(each, n) \
    each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7) each(n##8) each(n##9)
#define HUNDRED(each, n) \
    TEN(each, n##0) TEN(each, n##1) TEN(each, n##2) TEN(each, n##3) TEN(each, n##4) \
    TEN(each, n##5) TEN(each, n##6) TEN(each, n##7) TEN(each, n##8) TEN(each, n##9)
#define FROM_100_TO_899(each) \
    HUNDRED(each, 1) HUNDRED(each, 2) HUNDRED(each, 3) HUNDRED(each, 4) \
    HUNDRED(each, 5) HUNDRED(each, 6) HUNDRED(each, 7) HUNDRED(each, 8)

static char *_Atomic unknown_names[800];

static __attribute__((noinline)) Status refuse_unknown(size_t slot) {
    refuse(unknown_names[slot], "the virtual GPU has no answer for this driver call");
    return NOT_SUPPORTED;
}

#define DEFINE_REFUSAL(n) \
    static Status refusal_##n(void) { return refuse_unknown(n - 100); }
#define NAME_REFUSAL(n) refusal_##n,
FROM_100_TO_899(DEFINE_REFUSAL)
static Status (*const REFUSALS[])(void) = {FROM_100_TO_899(NAME_REFUSAL)};

static void *refusal_for(const char *name) {
    for (size_t slot = 0; slot < COUNT(REFUSALS); slot++) {
        char *vacant = NULL, *copy = unknown_names[slot] ? NULL : strdup(name);
        if (copy && !atomic_compare_exchange_strong(&unknown_names[slot], &vacant, copy)) free(copy);
        if (unknown_names[slot] && strcmp(unknown_names[slot], name) == 0) return REFUSALS[slot];
    }
    return NULL;
}

// Callers give a name without its version. The plain name comes first, as its signature is the older one.
static void *look_up(const char *name) {
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!self) return NULL;
    char versioned[128];
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    void *function = dlsym(self, name);
    if (!function) function = dlsym(self, versioned);
    dlerror();
    dlclose(self);
    return function ? function : refusal_for(name);
}

EXPORT Status cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *missing) {
    bool wants_itself = strcmp(name, "cuGetProcAddress") == 0 && version >= 12000;
    *function = wants_itself ? (void *)cuGetProcAddress_v2 : look_up(name);
    if (missing) *missing = !*function;
    return SUCCESS;
}

EXPORT Status cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    return cuGetProcAddress_v2(name, function, version, flags, NULL);
}

EXPORT Status cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *missing) {
    return cuGetProcAddress_v2(name, function, runtime_version(), flags, missing);
}

ALIAS(cudaGetDriverEntryPointByVersion, cuGetProcAddress_v2)

static bool is_cuda_call(const char *symbol) {
    return symbol &&
           (strncmp(symbol, "cu", 2) == 0 || strncmp(symbol, "nv", 2) == 0 || strncmp(symbol, "nccl", 4) == 0);
}

// NVIDIA's own libraries talk to the driver through private tables. So this is where a call that the stand-in does not
// replace ends up, and any call into a statically linked runtime. The stack tells which it was.
EXPORT Status cuGetExportTable(const void **table, const void *id) {
    void *frames[32];
    const char *symbol = __func__, *file = NULL;
    int count = backtrace(frames, COUNT(frames));
    for (int i = 1; i < count; i++) {
        Dl_info place;
        if (!dladdr(frames[i], &place)) continue;
        if (!file || is_cuda_call(place.dli_sname)) file = place.dli_fname;
        if (is_cuda_call(place.dli_sname)) symbol = place.dli_sname;
    }
    char reason[512];
    snprintf(reason, sizeof reason, "%s runs NVIDIA's own CUDA runtime, which needs a real driver",
             file ? basename(file) : "a library");
    refuse(symbol, reason);
    *table = NULL;
    return NOT_SUPPORTED;
}
