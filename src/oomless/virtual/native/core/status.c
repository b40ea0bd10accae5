// The words for each error. PyTorch and scripts look for phrases such as "out of memory" in them.
#include <stdio.h>

#include "core/ledger.h"

typedef struct {
    Status status;
    const char *name, *text;
} Wording;

static const Wording WORDINGS[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {INITIALIZATION_ERROR, "cudaErrorInitializationError", "initialization error"},
    {NO_DEVICE, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {INVALID_HANDLE, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {ILLEGAL_STATE, "cudaErrorIllegalState", "the operation cannot be performed in the present state"},
    {NOT_FOUND, "cudaErrorSymbolNotFound", "named symbol not found"},
    {NOT_READY, "cudaErrorNotReady", "device not ready"},
    {ALREADY_REGISTERED, "cudaErrorHostMemoryAlreadyRegistered", "the memory range is already mapped"},
    {NOT_REGISTERED, "cudaErrorHostMemoryNotRegistered", "pointer does not correspond to a registered memory region"},
    {NOT_SUPPORTED, "cudaErrorNotSupported", "operation not supported"},
};

static const Wording *wording_of(Status status) {
    static const Wording unknown = {0, "cudaErrorUnknown", "unknown error"};
    for (size_t i = 0; i < COUNT(WORDINGS); i++) {
        if (WORDINGS[i].status == status) return &WORDINGS[i];
    }
    return &unknown;
}

const char *status_name(Status status) { return wording_of(status)->name; }

const char *status_text(Status status) {
    static char text[256];
    if (status != NOT_SUPPORTED || !last_refusal()) return wording_of(status)->text;
    snprintf(text, sizeof text, "operation not supported (the virtual GPU refused %s)", last_refusal());
    return text;
}
