// The few CUDA types and constants that the stand-in needs. The runtime and the driver number their errors alike.
#pragma once

#include "stub.h"

typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INITIALIZATION_ERROR = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    NOT_SUPPORTED = 801,
} Status;

#define DRIVER_VERSION 13000

// Returns from the calling function when `call` fails.
#define TRY(call)                  \
    do {                           \
        Status failure = (call);   \
        if (failure) return failure; \
    } while (0)

// Exports `target`, defined in the same file, under a second name.
#define ALIAS(name, target) EXPORT extern __typeof__(target) name __attribute__((alias(#target)));

// The library is loaded at start-up, so its thread-local variables need no look-up.
#define PER_THREAD _Thread_local __attribute__((tls_model("initial-exec")))

// Keeps a failure for cudaGetLastError, as every runtime call must and no driver call may.
Status noted(Status status);

const char *status_name(Status status);
const char *status_text(Status status);
