// cuFFT. PyTorch turns off its automatic allocation, and gives each transform the work area that the plan asks for.
#include "mathlib.h"

enum { ALLOC_FAILED = 2 };
enum { LARGEST_RADIX = 127 };
#define SHARED_MEMORY (32 * KIB)

SUCCEED(cufftDestroy)
SUCCEED(cufftSetAutoAllocation)
SUCCEED(cufftSetStream)
SUCCEED(cufftSetWorkArea)
SUCCEED(cufftXtExec)

// A plan is a number, and nothing needs remembering under it.
EXPORT int cufftCreate(int *plan) {
    *plan = 1;
    return open_current_context() ? 0 : ALLOC_FAILED;
}

static bool has_large_prime_factor(size_t n) {
    for (size_t radix = 2; radix <= LARGEST_RADIX && n > 1; radix++)
        while (n % radix == 0) n /= radix;
    return n > 1;
}

// A complex transform whose lines each fit in shared memory runs in place. Longer lines, and the packing of real
// data in several dimensions, go through one copy of the spectrum. A length with a large prime factor becomes a
// convolution (Bluestein's algorithm) at a power of two that is at least twice as long, with two such copies.
static size_t work_area(int rank, const long long *lengths, size_t batch, size_t complex_bytes, bool real) {
    size_t spectrum = batch * complex_bytes, bytes = 0;
    for (int i = 0; i < rank; i++) spectrum *= (size_t)(real && i == rank - 1 ? lengths[i] / 2 + 1 : lengths[i]);
    for (int i = 0; i < rank; i++) {
        size_t length = (size_t)lengths[i], stored = real && i == rank - 1 ? length / 2 + 1 : length;
        if (has_large_prime_factor(length))
            bytes = larger(bytes, 2 * spectrum / stored * next_power_of_two(2 * length - 1));
        else if (length * complex_bytes > SHARED_MEMORY || (real && rank > 1))
            bytes = larger(bytes, spectrum);
    }
    return bytes;
}

EXPORT int cufftXtMakePlanMany(int plan, int rank, const long long *lengths, void *input_embedding,
                               long long input_stride, long long input_distance, int input_type,
                               void *output_embedding, long long output_stride, long long output_distance,
                               int output_type, long long batch, size_t *bytes, int execution_type) {
    bool real = input_type != output_type;
    return answer_size(bytes, work_area(rank, lengths, (size_t)batch, cuda_type_bytes(execution_type), real));
}
