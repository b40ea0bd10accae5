// What cuDNN finds in the planner in place of cuBLASLt and the driver.
//
// cuDNN drops its FFT and non-fused Winograd plans, the ones with the largest workspaces, unless it can create a
// cuBLASLt handle, and drops those that it compiles at run time unless the driver has the calls to load them.
// Ranking plans uses neither. As the driver this library has no gpu, so no real one is ever opened.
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

#define NO_GPU(name) \
    EXPORT int name(void) { return NO_DEVICE; }
NO_GPU(cuCtxGetCurrent)
NO_GPU(cuCtxGetLimit)
NO_GPU(cuCtxPopCurrent)
NO_GPU(cuCtxPushCurrent)
NO_GPU(cuDeviceGet)
NO_GPU(cuDeviceGetCount)
NO_GPU(cuGetErrorName)
NO_GPU(cuGetErrorString)
NO_GPU(cuKernelGetAttribute)
NO_GPU(cuKernelSetAttribute)
NO_GPU(cuLaunchCooperativeKernel)
NO_GPU(cuLaunchKernel)
NO_GPU(cuLaunchKernelEx)
NO_GPU(cuLibraryGetKernel)
NO_GPU(cuLibraryLoadData)
NO_GPU(cuLibraryLoadFromFile)
NO_GPU(cuLibraryUnload)
NO_GPU(cuLinkAddData)
NO_GPU(cuLinkComplete)
NO_GPU(cuLinkCreate)
NO_GPU(cuLinkDestroy)
NO_GPU(cuOccupancyMaxPotentialClusterSize)
NO_GPU(cuStreamGetCtx)
