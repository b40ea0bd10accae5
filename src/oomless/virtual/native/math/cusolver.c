// cuSOLVER's dense routines. Every factorisation reports success, and asks for the workspace that its algorithm needs.
#include <limits.h>

#include "mathlib.h"

enum { ALLOC_FAILED = 2 };

CREATES_HANDLE(cusolverDnCreate, ALLOC_FAILED)
DESTROYS(cusolverDnDestroy)
REMEMBERS(cusolverDnSetStream, cusolverDnGetStream, void *, stream)

#define SETTINGS(name) CREATES(cusolverDnCreate##name, OPAQUE_BYTES, ALLOC_FAILED) DESTROYS(cusolverDnDestroy##name)
SETTINGS(Params)
SETTINGS(GesvdjInfo)
SETTINGS(SyevjInfo)
SUCCEED(cusolverDnXgesvdjSetMaxSweeps)
SUCCEED(cusolverDnXgesvdjSetSortEig)
SUCCEED(cusolverDnXgesvdjSetTolerance)
SUCCEED(cusolverDnXsyevjSetSortEig)

// Workspaces, in elements

// Blocked Cholesky, QR and LDL keep one panel of columns.
static size_t panel(int64_t rows) {
    enum { BLOCK = 256 };
    return (size_t)rows * smaller((size_t)rows, BLOCK);
}

// LU pivots rows in a transposed copy.
static size_t matrix(int64_t rows, int64_t columns) { return (size_t)rows * (size_t)columns; }

// Eigensolvers keep the reduced matrix, and two more to merge or accumulate its vectors.
static size_t eigensolver(int64_t n) { return 3 * matrix(n, n); }

// An SVD works on a copy, and on a square factor of the shorter side with its two sets of vectors.
static size_t svd(int64_t m, int64_t n) { return matrix(m, n) + eigensolver(m < n ? m : n); }

static int answer_elements(int *answer, size_t elements) {
    *answer = (int)smaller(larger(elements, 1), INT_MAX);
    return 0;
}

// The typed API. A routine is a pair: a query for its workspace, and the work, which writes `info` for each matrix.
// Their parameters follow the handle. Only those that matter here have telling names.
#define LIST(...) __VA_ARGS__
#define QUERY(name, parameters, elements) \
    EXPORT int cusolverDn##name##_bufferSize(void *handle, LIST parameters) { return answer_elements(size, elements); }
#define WORK(name, parameters, matrices) \
    EXPORT int cusolverDn##name(void *handle, LIST parameters) { return report_factorised(info, matrices); }

#define A void *a, int lda
#define B void *b, int ldb
#define SCRATCH void *work, int work_size
#define SINGULAR void *s, void *u, int ldu, void *v, int ldv
#define STRIDED_SVD                                                                                              \
    int job, int rank, int m, int n, A, int64_t a_step, void *s, int64_t s_step, void *u, int ldu, int64_t u_step, \
        void *v, int ldv, int64_t v_step

#define FACTORISATIONS(T)                                                                                 \
    QUERY(T##getrf, (int m, int n, A, int *size), matrix(m, n))                                           \
    EXPORT int cusolverDn##T##getrf(void *handle, int m, int n, A, void *work, int *pivots, int *info) {  \
        write_identity_pivots(pivots, m < n ? m : n, 1);                                                  \
        return report_factorised(info, 1);                                                                \
    }                                                                                                     \
    QUERY(T##sytrf, (int n, A, int *size), panel(n))                                                      \
    EXPORT int cusolverDn##T##sytrf(void *handle, int side, int n, A, int *pivots, SCRATCH, int *info) {  \
        write_identity_pivots(pivots, n, 1);                                                              \
        return report_factorised(info, 1);                                                                \
    }                                                                                                     \
    WORK(T##getrs, (int transpose, int n, int columns, A, int *pivots, B, int *info), 1)                  \
    QUERY(T##potrf, (int side, int n, A, int *size), panel(n))                                            \
    WORK(T##potrf, (int side, int n, A, SCRATCH, int *info), 1)                                           \
    WORK(T##potrfBatched, (int side, int n, A, int *info, int batch), batch)                              \
    WORK(T##potrs, (int side, int n, int columns, A, B, int *info), 1)                                    \
    WORK(T##potrsBatched, (int side, int n, int columns, A, B, int *info, int batch), 1)                  \
    QUERY(T##geqrf, (int m, int n, A, int *size), panel(m > n ? m : n))                                   \
    WORK(T##geqrf, (int m, int n, A, void *tau, SCRATCH, int *info), 1)

#define SINGULAR_VALUES(T)                                                                                           \
    QUERY(T##gesvd, (int m, int n, int *size), svd(m, n))                                                            \
    WORK(T##gesvd, (int job_u, int job_v, int m, int n, A, SINGULAR, SCRATCH, void *real_work, int *info), 1)        \
    QUERY(T##gesvdj, (int job, int economy, int m, int n, A, SINGULAR, int *size), svd(m, n))                        \
    WORK(T##gesvdj, (int job, int economy, int m, int n, A, SINGULAR, SCRATCH, int *info), 1)                        \
    QUERY(T##gesvdjBatched, (int job, int m, int n, A, SINGULAR, int *size, void *settings, int batch),              \
          svd(m, n) * (size_t)batch)                                                                                 \
    WORK(T##gesvdjBatched, (int job, int m, int n, A, SINGULAR, SCRATCH, int *info, void *settings, int batch), batch) \
    QUERY(T##gesvdaStridedBatched, (STRIDED_SVD, int *size, int batch), svd(m, n) * (size_t)batch)                   \
    WORK(T##gesvdaStridedBatched, (STRIDED_SVD, SCRATCH, int *info, void *residuals, int batch), batch)

// `Q` is "or" (orthogonal) or "un" (unitary), and `E` is "sy" (symmetric) or "he" (Hermitian).
#define REFLECTIONS(T, Q)                                                                                           \
    QUERY(T##Q##gqr, (int m, int n, int k, A, void *tau, int *size), panel(m))                                      \
    WORK(T##Q##gqr, (int m, int n, int k, A, void *tau, SCRATCH, int *info), 1)                                     \
    QUERY(T##Q##mqr, (int side, int transpose, int m, int n, int k, A, void *tau, B, int *size), panel(m > n ? m : n)) \
    WORK(T##Q##mqr, (int side, int transpose, int m, int n, int k, A, void *tau, B, SCRATCH, int *info), 1)

#define EIGENPROBLEM int job, int side, int n, A, void *values
#define EIGENVALUES(T, E)                                                                                       \
    QUERY(T##E##evd, (EIGENPROBLEM, int *size), eigensolver(n))                                                 \
    WORK(T##E##evd, (EIGENPROBLEM, SCRATCH, int *info), 1)                                                      \
    QUERY(T##E##evj, (EIGENPROBLEM, int *size), eigensolver(n))                                                 \
    WORK(T##E##evj, (EIGENPROBLEM, SCRATCH, int *info), 1)                                                      \
    QUERY(T##E##evjBatched, (EIGENPROBLEM, int *size, void *settings, int batch), eigensolver(n) * (size_t)batch) \
    WORK(T##E##evjBatched, (EIGENPROBLEM, SCRATCH, int *info, void *settings, int batch), batch)

#define TYPED_API(T, Q, E) FACTORISATIONS(T) SINGULAR_VALUES(T) REFLECTIONS(T, Q) EIGENVALUES(T, E)
TYPED_API(S, or, sy)
TYPED_API(D, or, sy)
TYPED_API(C, un, he)
TYPED_API(Z, un, he)

// The 64-bit API, which names the element type and counts bytes, on the gpu and on the host.
#define A64 int type, void *a, int64_t lda
#define B64 int b_type, void *b, int64_t ldb
#define SCRATCH64 void *work, size_t work_size, void *host_work, size_t host_work_size
#define ROUTINE64(name, parameters, elements)                                                                \
    EXPORT int cusolverDnX##name##_bufferSize(void *handle, LIST parameters, size_t *size, size_t *on_host) { \
        *on_host = 0;                                                                                        \
        return answer_size(size, (elements) * cuda_type_bytes(type));                                        \
    }                                                                                                        \
    WORK(X##name, (LIST parameters, SCRATCH64, int *info), 1)

#define EIGENPROBLEM64 void *settings, int job, int side, int64_t n, A64, int values_type, void *values
ROUTINE64(potrf, (void *settings, int side, int64_t n, A64, int math), panel(n))
ROUTINE64(geqrf, (void *settings, int64_t m, int64_t n, A64, int tau_type, void *tau, int math), panel(m > n ? m : n))
ROUTINE64(sytrs, (int side, int64_t n, int64_t columns, A64, void *pivots, B64), matrix(n, columns))
ROUTINE64(syevd, (EIGENPROBLEM64, int math), eigensolver(n))
ROUTINE64(geev, (EIGENPROBLEM64, int left_type, void *left, int64_t ld_left, B64, int math), eigensolver(n))
WORK(Xpotrs, (void *settings, int side, int64_t n, int64_t columns, A64, B64, int *info), 1)
WORK(XsyevBatched, (EIGENPROBLEM64, int math, SCRATCH64, int *info, int64_t batch), (int)batch)

EXPORT int cusolverDnXsyevBatched_bufferSize(void *handle, EIGENPROBLEM64, int math, size_t *size, size_t *on_host,
                                             int64_t batch) {
    *on_host = 0;
    return answer_size(size, eigensolver(n) * (size_t)batch * cuda_type_bytes(type));
}
