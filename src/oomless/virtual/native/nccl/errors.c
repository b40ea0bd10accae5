// NCCL's errors, and the calls that are refused.
#include "nccl/nccl.h"

static const char *_Atomic last_detail = "";

Result nccl_failure(Result result, const char *detail) {
    last_detail = detail;
    return result;
}

EXPORT const char *ncclGetLastError(void) { return last_detail; }

EXPORT const char *ncclGetErrorString(Result result) {
    switch (result) {
        case NCCL_SUCCESS: return "no error";
        case NCCL_CUDA_ERROR: return "unhandled cuda error";
        case NCCL_SYSTEM_ERROR: return "unhandled system error";
        case NCCL_INVALID_ARGUMENT: return "invalid argument";
        case NCCL_INVALID_USAGE: return "invalid usage";
    }
    return "unknown result code";
}

// A rank whose peer has died waits for it, as it does within one real machine.
EXPORT Result ncclCommGetAsyncError(Communicator *communicator, Result *error) { return *error = NCCL_SUCCESS; }

#define REFUSE_NCCL(name, reason) REFUSE(name, nccl_failure(NCCL_INVALID_USAGE, #name " was refused: " reason), reason)
#define FIXED "a virtual communicator cannot be resized or suspended"
#define ONE_SIDED "the virtual GPU has no symmetric memory"

REFUSE_NCCL(ncclCommGetUniqueId, FIXED)
REFUSE_NCCL(ncclCommGrow, FIXED)
REFUSE_NCCL(ncclCommMemStats, FIXED)
REFUSE_NCCL(ncclCommResume, FIXED)
REFUSE_NCCL(ncclCommShrink, FIXED)
REFUSE_NCCL(ncclCommSuspend, FIXED)
REFUSE_NCCL(ncclDevCommCreate, ONE_SIDED)
REFUSE_NCCL(ncclDevCommDestroy, ONE_SIDED)
REFUSE_NCCL(ncclGetLsaMultimemDevicePointer, ONE_SIDED)
REFUSE_NCCL(ncclGetPeerDevicePointer, ONE_SIDED)
REFUSE_NCCL(ncclPutSignal, ONE_SIDED)
REFUSE_NCCL(ncclSignal, ONE_SIDED)
REFUSE_NCCL(ncclWaitSignal, ONE_SIDED)
REFUSE_NCCL(ncclWinGetUserPtr, ONE_SIDED)
REFUSE_NCCL(ncclGroupSimulateEnd, "the virtual GPU does not estimate times")
