// What every part of the stand-in shares. Nothing declared here is visible outside the library.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// A call whose only duty is to succeed: a kernel, or a setting that cannot change memory use.
// Callers pass arguments, and the C calling convention lets a callee ignore them.
#define SUCCEED(name) \
    EXPORT int name(void) { return 0; }

// A call that the stand-in cannot honour. It is logged by name, and returns the library's own `status`.
#define REFUSE(name, status, reason) \
    EXPORT int name(void) {          \
        refuse(#name, reason);       \
        return status;               \
    }

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

// Logs a refusal to the machine's folder and to stderr, once per symbol and process, since scripts swallow errors.
// `reason` continues the sentence "SYMBOL was refused: ".
void refuse(const char *symbol, const char *reason);

// The gpu that the calling thread has selected.
int current_capability(void);  // 86 for compute capability 8.6
int current_multiprocessors(void);

// Opens the context on the calling thread's gpu, as creating a library handle does. False when it does not fit.
bool open_current_context(void);

// A non-null value that no earlier call returned. It must not be dereferenced.
void *fresh_handle(void);

// Copies, fills and collectives of more bytes than this are skipped, so that device pages stay untouched.
size_t copy_limit(void);

// Memory that a library holds on the calling thread's gpu, outside PyTorch's allocator. Charging opens the context.
// It returns the gpu to pass to `release_library`, or -1 after logging a denial when the memory does not fit.
int charge_library(size_t bytes);
void release_library(int gpu, size_t bytes);

// The CUDA release that the process was built for, such as 12010 or 13000.
int runtime_version(void);

// The definition of `name` in the real library that the process loaded, for host-side calls. Null when there is none.
void *real_symbol(const char *name);

// Events measure a virtual clock, so that whatever ranks kernels by timing them chooses the same one in every run.
// This moves the calling thread's clock on.
void standin_spend(double milliseconds);
