// cuBLAS. PyTorch gives each handle its workspace from its own allocator, so nothing here takes memory.
#include "mathlib.h"

enum { ALLOC_FAILED = 3 };

CREATES_HANDLE(cublasCreate_v2, ALLOC_FAILED)
DESTROYS(cublasDestroy_v2)
REMEMBERS(cublasSetStream_v2, cublasGetStream_v2, void *, stream)
REMEMBERS(cublasSetMathMode, cublasGetMathMode, int, math_mode)
REMEMBERS(cublasSetPointerMode_v2, cublasGetPointerMode_v2, int, pointer_mode)
SUCCEED(cublasSetWorkspace_v2)
SUCCEED(cublasSetSmCountTarget)
SUCCEED(cublasSetAtomicsMode)

// Level 1
SUCCEED_TYPED(cublas, axpy_v2)
SUCCEED_TYPED(cublas, copy_v2)
SUCCEED_TYPED(cublas, rot_v2)
SUCCEED_TYPED(cublas, rotg_v2)
SUCCEED_TYPED(cublas, scal_v2)
SUCCEED_TYPED(cublas, swap_v2)
SUCCEED_REAL(cublas, asum_v2)
SUCCEED_REAL(cublas, dot_v2)
SUCCEED_REAL(cublas, nrm2_v2)
SUCCEED_REAL(cublas, rotm_v2)
SUCCEED_REAL(cublas, rotmg_v2)
SUCCEED_COMPLEX(cublas, dotc_v2)
SUCCEED_COMPLEX(cublas, dotu_v2)
SUCCEED(cublasCsrot_v2)
SUCCEED(cublasZdrot_v2)
SUCCEED(cublasCsscal_v2)
SUCCEED(cublasZdscal_v2)
SUCCEED(cublasScasum_v2)
SUCCEED(cublasDzasum_v2)
SUCCEED(cublasScnrm2_v2)
SUCCEED(cublasDznrm2_v2)
SUCCEED(cublasAxpyEx)
SUCCEED(cublasDotEx)
SUCCEED(cublasNrm2Ex)
SUCCEED(cublasScalEx)

// MAGMA indexes with the result, so it names the first element.
#define FINDS_FIRST(name)                                                        \
    EXPORT int name(void *handle, int n, const void *x, int step, int *result) { \
        *result = n > 0;                                                         \
        return 0;                                                                \
    }
#define FINDS_EXTREMES(type) FINDS_FIRST(cublasI##type##amax_v2) FINDS_FIRST(cublasI##type##amin_v2)
FINDS_EXTREMES(s)
FINDS_EXTREMES(d)
FINDS_EXTREMES(c)
FINDS_EXTREMES(z)

// Level 2
SUCCEED_TYPED(cublas, gemv_v2)
SUCCEED_TYPED(cublas, symv_v2)
SUCCEED_TYPED(cublas, syr_v2)
SUCCEED_TYPED(cublas, syr2_v2)
SUCCEED_TYPED(cublas, trmv_v2)
SUCCEED_TYPED(cublas, trsv_v2)
SUCCEED_REAL(cublas, ger_v2)
SUCCEED_COMPLEX(cublas, gerc_v2)
SUCCEED_COMPLEX(cublas, geru_v2)
SUCCEED_COMPLEX(cublas, hemv_v2)
SUCCEED_COMPLEX(cublas, her_v2)
SUCCEED_COMPLEX(cublas, her2_v2)

// Level 3
SUCCEED_TYPED(cublas, dgmm)
SUCCEED_TYPED(cublas, geam)
SUCCEED_TYPED(cublas, gemm_v2)
SUCCEED_TYPED(cublas, gemmBatched)
SUCCEED_TYPED(cublas, gemmStridedBatched)
SUCCEED_TYPED(cublas, symm_v2)
SUCCEED_TYPED(cublas, syrk_v2)
SUCCEED_TYPED(cublas, syr2k_v2)
SUCCEED_TYPED(cublas, trmm_v2)
SUCCEED_TYPED(cublas, trsm_v2)
SUCCEED_TYPED(cublas, trsmBatched)
SUCCEED_COMPLEX(cublas, hemm_v2)
SUCCEED_COMPLEX(cublas, herk_v2)
SUCCEED_COMPLEX(cublas, her2k_v2)
SUCCEED(cublasGemmEx)
SUCCEED(cublasGemmBatchedEx)
SUCCEED(cublasGemmStridedBatchedEx)
SUCCEED(cublasHgemm)
SUCCEED(cublasHgemmBatched)
SUCCEED(cublasHgemmStridedBatched)
SUCCEED(cublasSgemmEx)

// Batched factorisations and solvers
#define BATCHED_LAPACK(type)                                                                                          \
    EXPORT int cublas##type##getrfBatched(void *handle, int n, void *a, int lda, int *pivots, int *info, int batch) { \
        write_identity_pivots(pivots, n, batch);                                                                      \
        return report_factorised(info, batch);                                                                        \
    }                                                                                                                 \
    EXPORT int cublas##type##getriBatched(void *handle, int n, void *a, int lda, int *pivots, void *c, int ldc,       \
                                          int *info, int batch) {                                                     \
        return report_factorised(info, batch);                                                                        \
    }                                                                                                                 \
    EXPORT int cublas##type##getrsBatched(void *handle, int transpose, int n, int columns, void *a, int lda,          \
                                          int *pivots, void *b, int ldb, int *info, int batch) {                      \
        return report_factorised(info, 1);                                                                            \
    }                                                                                                                 \
    EXPORT int cublas##type##geqrfBatched(void *handle, int m, int n, void *a, int lda, void *tau, int *info,         \
                                          int batch) {                                                                \
        return report_factorised(info, 1);                                                                            \
    }                                                                                                                 \
    EXPORT int cublas##type##gelsBatched(void *handle, int transpose, int m, int n, int columns, void *a, int lda,    \
                                         void *c, int ldc, int *info, int *info_of_each, int batch) {                 \
        report_factorised(info_of_each, batch);                                                                       \
        return report_factorised(info, 1);                                                                            \
    }
BATCHED_LAPACK(S)
BATCHED_LAPACK(D)
BATCHED_LAPACK(C)
BATCHED_LAPACK(Z)

// Strided copies between host and gpu, with which MAGMA hands panels to the host's LAPACK.
static int copy_columns(int rows, int columns, int element, const char *from, int from_step, char *to, int to_step) {
    size_t column_bytes = (size_t)rows * (size_t)element;
    if (rows <= 0 || columns <= 0 || column_bytes * (size_t)columns > copy_limit()) return 0;
    for (ptrdiff_t i = 0; i < columns; i++)
        memmove(to + i * to_step * element, from + i * from_step * element, column_bytes);
    return 0;
}

#define COPIES(way)                                                                                                  \
    EXPORT int cublas##way##MatrixAsync(int rows, int columns, int element, const void *from, int from_step,         \
                                        void *to, int to_step) {                                                     \
        return copy_columns(rows, columns, element, from, from_step, to, to_step);                                   \
    }                                                                                                                \
    EXPORT int cublas##way##VectorAsync(int n, int element, const void *from, int from_step, void *to, int to_step) { \
        return copy_columns(1, n, element, from, from_step, to, to_step);                                            \
    }
COPIES(Get)
COPIES(Set)
