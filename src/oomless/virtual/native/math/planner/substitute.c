// What cuDNN finds in the planner in place of cuBLASLt and the driver.
//
// cuDNN drops its FFT and non-fused Winograd plans, the ones with the largest workspaces, unless it can create a
// cuBLASLt handle, and drops those that it compiles at run time unless the driver has the calls to load them.
// Ranking plans uses neither. As the driver this library has no card, so no real one is ever opened.
#include "math/mathlib.h"

enum { ALLOC_FAILED = 3, NO_DEVICE = 100, MINOR = 9 };

EXPORT size_t cublasLtGetVersion(void) { return MAJOR * 10000 + MINOR * 100; }

EXPORT int cublasLtGetProperty(int part, int *value) {
    *value = part == 0 ? MAJOR : part == 1 ? MINOR : 0;
    return 0;
}

#define OBJECT(name) \
    CREATES(name##Create, OPAQUE_BYTES, ALLOC_FAILED) DESTROYS(name##Destroy) SUCCEED(name##SetAttribute)
OBJECT(cublasLtMatmulDesc)
OBJECT(cublasLtMatmulPreference)
OBJECT(cublasLtMatrixLayout)

bool open_current_context(void) { return true; }  // for the handles of cublaslt.c, which is linked in

EXPORT int cuDriverGetVersion(int *version) {
    *version = MAJOR * 1000;
    return 0;
}

#define NO_CARD(name) \
    EXPORT int name(void) { return NO_DEVICE; }
NO_CARD(cuCtxGetCurrent)
NO_CARD(cuCtxGetLimit)
NO_CARD(cuCtxPopCurrent)
NO_CARD(cuCtxPushCurrent)
NO_CARD(cuDeviceGet)
NO_CARD(cuDeviceGetCount)
NO_CARD(cuGetErrorName)
NO_CARD(cuGetErrorString)
NO_CARD(cuKernelGetAttribute)
NO_CARD(cuKernelSetAttribute)
NO_CARD(cuLaunchCooperativeKernel)
NO_CARD(cuLaunchKernel)
NO_CARD(cuLaunchKernelEx)
NO_CARD(cuLibraryGetKernel)
NO_CARD(cuLibraryLoadData)
NO_CARD(cuLibraryLoadFromFile)
NO_CARD(cuLibraryUnload)
NO_CARD(cuLinkAddData)
NO_CARD(cuLinkComplete)
NO_CARD(cuLinkCreate)
NO_CARD(cuLinkDestroy)
NO_CARD(cuOccupancyMaxPotentialClusterSize)
NO_CARD(cuStreamGetCtx)
