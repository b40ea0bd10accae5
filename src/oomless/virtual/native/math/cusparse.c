// cuSPARSE: descriptors that remember shapes, and buffers sized from them.
#include <limits.h>

#include "mathlib.h"

enum { ALLOC_FAILED = 2 };

CREATES_HANDLE(cusparseCreate, ALLOC_FAILED)
DESTROYS(cusparseDestroy)
REMEMBERS(cusparseSetStream, cusparseGetStream, void *, stream)
REMEMBERS(cusparseSetPointerMode, cusparseGetPointerMode, int, pointer_mode)

#define SETTINGS(create, destroy) CREATES(cusparse##create, OPAQUE_BYTES, ALLOC_FAILED) DESTROYS(cusparse##destroy)
SETTINGS(CreateMatDescr, DestroyMatDescr)
SETTINGS(CreateBsrsm2Info, DestroyBsrsm2Info)
SETTINGS(CreateBsrsv2Info, DestroyBsrsv2Info)
SETTINGS(SpGEMM_createDescr, SpGEMM_destroyDescr)
SETTINGS(SpSM_createDescr, SpSM_destroyDescr)
SETTINGS(SpSV_createDescr, SpSV_destroyDescr)
SUCCEED(cusparseSetMatDiagType)
SUCCEED(cusparseSetMatFillMode)
SUCCEED(cusparseSetMatIndexBase)
SUCCEED(cusparseSetMatType)

// Matrices and vectors

struct matrix {
    int64_t rows, columns, entries;
};

static int create_matrix(struct matrix **matrix, int64_t rows, int64_t columns, int64_t entries) {
    if (!(*matrix = malloc(sizeof **matrix))) return ALLOC_FAILED;
    **matrix = (struct matrix){rows, columns, entries};
    return 0;
}

#define SPARSE_FORMAT(name)                                                                                    \
    EXPORT int cusparseCreate##name(struct matrix **matrix, int64_t rows, int64_t columns, int64_t entries) {  \
        return create_matrix(matrix, rows, columns, entries);                                                  \
    }
SPARSE_FORMAT(Coo)
SPARSE_FORMAT(Csr)
SPARSE_FORMAT(Csc)

EXPORT int cusparseCreateDnMat(struct matrix **matrix, int64_t rows, int64_t columns) {
    return create_matrix(matrix, rows, columns, rows * columns);
}

EXPORT int cusparseCreateDnVec(struct matrix **vector, int64_t length) {
    return create_matrix(vector, length, 1, length);
}

EXPORT int cusparseSpMatGetSize(const struct matrix *matrix, int64_t *rows, int64_t *columns, int64_t *entries) {
    *rows = matrix->rows;
    *columns = matrix->columns;
    *entries = matrix->entries;
    return 0;
}

DESTROYS(cusparseDestroySpMat)
DESTROYS(cusparseDestroyDnMat)
DESTROYS(cusparseDestroyDnVec)
SUCCEED(cusparseCsrSetPointers)
SUCCEED(cusparseCsrSetStridedBatch)
SUCCEED(cusparseDnMatSetStridedBatch)
SUCCEED(cusparseSpMatSetAttribute)

// Products with dense operands split the entries evenly among warps, and note the row at which each warp starts.
static size_t row_partition(const struct matrix *sparse) {
    enum { WARP = 32 };
    return divide_up((size_t)sparse->entries + 1, WARP) * sizeof(int64_t);
}

// Triangular solves keep the order in which rows depend on each other, and a copy of the right-hand side.
static size_t dependencies(int64_t rows, int64_t entries, int64_t right_hand_bytes) {
    return (size_t)(rows + entries) * 2 * sizeof(int) + (size_t)right_hand_bytes;
}

typedef const struct matrix *operand;
#define PRODUCT int a_mode, void *alpha, operand a, operand b, void *beta, operand c, int type, int algorithm
#define SOLVE int a_mode, void *alpha, operand a, operand b, operand c, int type, int algorithm, void *analysis
#define SOLVE_BYTES dependencies(a->rows, a->entries, b->entries * (int64_t)cuda_type_bytes(type))
#define BUFFER(name, size, ...) \
    EXPORT int cusparse##name(void *handle, __VA_ARGS__, size_t *bytes) { return answer_size(bytes, size); }

BUFFER(SpMV_bufferSize, row_partition(a), PRODUCT)
BUFFER(SpMM_bufferSize, row_partition(a), int b_mode, PRODUCT)
BUFFER(SDDMM_bufferSize, row_partition(c), int b_mode, PRODUCT)
BUFFER(SpSV_bufferSize, SOLVE_BYTES, SOLVE)
BUFFER(SpSM_bufferSize, SOLVE_BYTES, int b_mode, SOLVE)
SUCCEED(cusparseSpMV)
SUCCEED(cusparseSpMM)
SUCCEED(cusparseSDDMM)
SUCCEED(cusparseSDDMM_preprocess)
SUCCEED(cusparseSpSV_analysis)
SUCCEED(cusparseSpSV_solve)
SUCCEED(cusparseSpSM_analysis)
SUCCEED(cusparseSpSM_solve)

// Sparse times sparse. How many pairs of entries meet depends on the patterns, so this takes them to be spread evenly.
static size_t meeting_pairs(operand a, operand b) {
    return (size_t)((double)a->entries * (double)b->entries / (double)larger((size_t)a->columns, 1)) + 1;
}

BUFFER(SpGEMM_workEstimation, (size_t)(a->rows + a->entries) * sizeof(int), int b_mode, PRODUCT, void *state)
SUCCEED(cusparseSpGEMM_copy)

// The script goes on with the estimate, and the refusal keeps the verdict from being "ok".
EXPORT int cusparseSpGEMM_compute(void *handle, int a_mode, int b_mode, void *alpha, operand a, operand b, void *beta,
                                  struct matrix *c, int type, int algorithm, void *state, size_t *bytes) {
    refuse("cusparseSpGEMM_compute", "the size of a product of two sparse matrices depends on their patterns, "
                                     "so the run went on with an estimate");
    size_t pairs = meeting_pairs(a, b);
    c->entries = (int64_t)smaller(pairs, (size_t)(c->rows * c->columns));
    return answer_size(bytes, pairs * (2 * sizeof(int) + cuda_type_bytes(type)));
}

// Sparse plus sparse, sized as if no entries coincide
#define ADDEND(name) void *name##_settings, int name##_entries, void *name##_rows, void *name##_columns
EXPORT int cusparseXcsrgeam2Nnz(void *handle, int m, int n, ADDEND(a), ADDEND(b), void *c_settings, int *c_rows,
                                int *entries) {
    *entries = (int)smaller(smaller((size_t)a_entries + (size_t)b_entries, (size_t)m * (size_t)n), INT_MAX);
    return 0;
}

// Sorting is a radix sort, with a second copy of the keys and of the permutation.
#define SORT int m, int n, int entries, void *rows, void *columns
BUFFER(Xcoosort_bufferSizeExt, (size_t)entries * 4 * sizeof(int), SORT)
BUFFER(Xcsrsort_bufferSizeExt, (size_t)entries * 4 * sizeof(int), SORT)
SUCCEED(cusparseXcoosortByRow)
SUCCEED(cusparseXcsrsort)
SUCCEED(cusparseXcoo2csr)
SUCCEED(cusparseCreateIdentityPermutation)

// The typed API: sums, and blocked matrices
#define BLOCKS void *settings, void *values, void *rows, void *columns, int block, void *analysis
#define TYPED_API(T)                                                                                                  \
    BUFFER(T##csrgeam2_bufferSizeExt, (size_t)(m + 1) * sizeof(int), int m, int n, void *alpha, ADDEND(a),           \
           void *a_values, void *beta, ADDEND(b), void *b_values, void *c_settings, void *c_values, void *c_rows,     \
           void *c_columns)                                                                                           \
    EXPORT int cusparse##T##bsrsv2_bufferSize(void *handle, int order, int mode, int m, int entries, BLOCKS,          \
                                              int *bytes) {                                                           \
        *bytes = (int)smaller(dependencies(m, entries, 0), INT_MAX);                                                  \
        return 0;                                                                                                     \
    }                                                                                                                 \
    EXPORT int cusparse##T##bsrsm2_bufferSize(void *handle, int order, int mode, int x_mode, int m, int n,            \
                                              int entries, BLOCKS, int *bytes) {                                      \
        return cusparse##T##bsrsv2_bufferSize(handle, order, mode, m, entries, settings, values, rows, columns,       \
                                              block, analysis, bytes);                                                \
    }
TYPED_API(S)
TYPED_API(D)
TYPED_API(C)
TYPED_API(Z)
SUCCEED_TYPED(cusparse, csrgeam2)
SUCCEED_TYPED(cusparse, bsrmm)
SUCCEED_TYPED(cusparse, bsrmv)
SUCCEED_TYPED(cusparse, bsrsm2_analysis)
SUCCEED_TYPED(cusparse, bsrsm2_solve)
SUCCEED_TYPED(cusparse, bsrsv2_analysis)
SUCCEED_TYPED(cusparse, bsrsv2_solve)

#define FINDS_NO_ZERO_PIVOT(name)                                                       \
    EXPORT int cusparseX##name##_zeroPivot(void *handle, void *analysis, int *position) { \
        *position = -1;                                                                 \
        return 0;                                                                       \
    }
FINDS_NO_ZERO_PIVOT(bsrsm2)
FINDS_NO_ZERO_PIVOT(bsrsv2)
