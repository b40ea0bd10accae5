// cuSPARSELt, for 2:4 structured sparsity. Callers allocate its descriptors, each far larger than what is kept here.
#include "mathlib.h"

struct structured_matrix {
    size_t elements;
    size_t element_bytes;
};

SUCCEED(cusparseLtInit)
SUCCEED(cusparseLtDestroy)
SUCCEED(cusparseLtDenseDescriptorInit)
SUCCEED(cusparseLtMatDescriptorDestroy)
SUCCEED(cusparseLtMatmulDescriptorInit)
SUCCEED(cusparseLtMatmulDescSetAttribute)
SUCCEED(cusparseLtMatmulAlgSelectionInit)
SUCCEED(cusparseLtMatmulAlgSetAttribute)
SUCCEED(cusparseLtMatmulPlanInit)
SUCCEED(cusparseLtMatmulPlanDestroy)
SUCCEED(cusparseLtMatmulSearch)
SUCCEED(cusparseLtMatmul)
SUCCEED(cusparseLtSpMMACompress2)

EXPORT int cusparseLtStructuredDescriptorInit(void *handle, struct structured_matrix *matrix, int64_t rows,
                                              int64_t columns, int64_t leading, uint32_t alignment, int type) {
    *matrix = (struct structured_matrix){(size_t)(rows * columns), cuda_type_bytes(type)};
    return 0;
}

// Half of the elements remain, each with two bits that say where in its group of four it was.
// Compressing needs a buffer for those bits before they are reordered.
EXPORT int cusparseLtSpMMACompressedSize2(void *handle, const struct structured_matrix *matrix, size_t *compressed,
                                          size_t *buffer) {
    size_t kept = matrix->elements / 2, positions = kept * 2 / 8;
    *compressed = kept * matrix->element_bytes + positions;
    return answer_size(buffer, positions);
}

EXPORT int cusparseLtMatmulGetWorkspace(void *handle, void *plan, size_t *bytes) { return answer_size(bytes, 0); }

// There is one algorithm, number 0, and it does not split its sums.
EXPORT int cusparseLtMatmulAlgGetAttribute(void *handle, void *selection, int name, void *value, size_t bytes) {
    enum { ALGORITHM_COUNT = 1, SPLIT_K = 3 };
    memset(value, 0, bytes);
    if (name == ALGORITHM_COUNT || name == SPLIT_K) *(int *)value = 1;
    return 0;
}
