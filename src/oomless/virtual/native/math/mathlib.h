// What the stand-ins for the math libraries share. Every one of them reports success as 0.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "stub.h"

// One no-op for each of the four element types that BLAS and LAPACK names carry.
#define SUCCEED_REAL(prefix, name) SUCCEED(prefix##S##name) SUCCEED(prefix##D##name)
#define SUCCEED_COMPLEX(prefix, name) SUCCEED(prefix##C##name) SUCCEED(prefix##Z##name)
#define SUCCEED_TYPED(prefix, name) SUCCEED_REAL(prefix, name) SUCCEED_COMPLEX(prefix, name)

// The size of an object whose contents do not matter. It leaves room for what a real setter, called by an extension
// and lacking a stand-in, would write there.
enum { OPAQUE_BYTES = 1024 };

// A pair of calls that create and destroy a zeroed object of `bytes`.
#define CREATES(name, bytes, out_of_memory) \
    EXPORT int name(void **object) { return (*object = calloc(1, bytes)) ? 0 : out_of_memory; }
#define DESTROYS(name)              \
    EXPORT int name(void *object) { \
        free(object);               \
        return 0;                   \
    }

// A library's handle. Creating one opens the context, as the real call does.
// Should an extension pass it to a real function that has no stand-in, that function reads zeros
// and reports an uninitialised handle instead of crashing.
struct library_handle {
    char as_the_real_library_sees_it[8192];
    void *stream;
    int math_mode;
    int pointer_mode;
};

#define CREATES_HANDLE(name, out_of_memory)                                        \
    EXPORT int name(struct library_handle **handle) {                              \
        *handle = open_current_context() ? calloc(1, sizeof **handle) : NULL;      \
        return *handle ? 0 : out_of_memory;                                        \
    }

// A pair of calls that store and return one field of a handle.
#define REMEMBERS(setter, getter, type, field)                     \
    EXPORT int setter(struct library_handle *handle, type value) { \
        handle->field = value;                                     \
        return 0;                                                  \
    }                                                              \
    EXPORT int getter(struct library_handle *handle, type *value) { \
        *value = handle->field;                                    \
        return 0;                                                  \
    }

static inline size_t divide_up(size_t n, size_t unit) { return (n + unit - 1) / unit; }
static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static inline size_t next_power_of_two(size_t n) {
    size_t power = 1;
    while (power < n) power *= 2;
    return power;
}

// Answers a query for a size.
static inline int answer_size(size_t *answer, size_t bytes) {
    *answer = bytes;
    return 0;
}

// PyTorch reads LAPACK's `info` codes back from the gpu, and raises on any that is not zero.
static inline int report_factorised(int *info, int batch) {
    if (info) memset(info, 0, (size_t)batch * sizeof *info);
    return 0;
}

// Pivots that swap no rows, counted from 1, so that code which indexes with them stays in bounds.
static inline void write_identity_pivots(int *pivots, int rows, int batch) {
    size_t count = (size_t)rows * (size_t)batch;
    if (!pivots || count * sizeof *pivots > copy_limit()) return;
    for (size_t i = 0; i < count; i++) pivots[i] = (int)(i % (size_t)rows) + 1;
}

// Bytes in one element of a `cudaDataType`.
static inline size_t cuda_type_bytes(int type) {
    static const unsigned char bytes[] = {4, 8, 2, 1, 8, 16, 4, 2, 1, 2, 4, 8, 4, 8, 2, 4};
    return (size_t)type < COUNT(bytes) ? bytes[type] : 1;
}
