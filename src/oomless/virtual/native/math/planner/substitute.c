// What cuDNN finds in the planner in place of cuBLASLt and the driver.
//
// cuDNN drops its FFT and non-fused Winograd plans, the ones with the largest workspaces, unless it can create a
// cuBLASLt handle. As the driver, this library offers none of the driver's symbols, so no real card is ever opened.
#include "math/mathlib.h"

enum { OBJECT_BYTES = 64, ALLOC_FAILED = 3, MINOR = 9 };

EXPORT size_t cublasLtGetVersion(void) { return MAJOR * 10000 + MINOR * 100; }

EXPORT int cublasLtGetProperty(int part, int *value) {
    *value = part == 0 ? MAJOR : part == 1 ? MINOR : 0;
    return 0;
}

#define OBJECT(name) CREATES(name##Create, OBJECT_BYTES, ALLOC_FAILED) DESTROYS(name##Destroy) SUCCEED(name##SetAttribute)
OBJECT(cublasLtMatmulDesc)
OBJECT(cublasLtMatmulPreference)
OBJECT(cublasLtMatrixLayout)

bool open_current_context(void) { return true; }  // for the handles of cublaslt.c, which is linked in
