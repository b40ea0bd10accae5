// cuBLASLt. PyTorch sizes its workspace itself, so every product has one algorithm that needs nothing more.
// Descriptors stay with the real library, which keeps them on the host (see host_side.txt).
#include "mathlib.h"

enum { ALLOC_FAILED = 3 };

// cublasLtMatmulHeuristicResult_t
struct heuristic_result {
    uint64_t algorithm[8];
    size_t workspace;
    int status;
    float waves;
    int reserved[4];
};

CREATES_HANDLE(cublasLtCreate, ALLOC_FAILED)
DESTROYS(cublasLtDestroy)
SUCCEED(cublasLtMatmul)
SUCCEED(cublasLtMatrixTransform)
SUCCEED(cublasLtMatmulAlgoInit)
SUCCEED(cublasLtMatmulAlgoConfigSetAttribute)

EXPORT int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                          void *preference, int wanted, struct heuristic_result *results, int *found) {
    *found = wanted > 0;
    if (*found) results[0] = (struct heuristic_result){.waves = 1};
    return 0;
}

EXPORT int cublasLtMatmulAlgoCheck(void *handle, void *product, void *a, void *b, void *c, void *d, void *algorithm,
                                   struct heuristic_result *result) {
    *result = (struct heuristic_result){.waves = 1};
    return 0;
}

EXPORT int cublasLtMatmulAlgoConfigGetAttribute(void *algorithm, int name, void *value, size_t bytes, size_t *written) {
    if (value) memset(value, 0, bytes);
    if (written) *written = bytes;
    return 0;
}
