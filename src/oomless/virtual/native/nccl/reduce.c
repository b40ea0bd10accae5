// The arithmetic of reductions. Every rank adds in the same order, in double precision, and rounds once.
#include <math.h>

#include "nccl/nccl.h"

// A float narrower than 32 bits.
typedef struct {
    int exponent_bits, fraction_bits;
} Format;

typedef union {
    uint32_t bits;
    float real;
} Single;

static const Format FORMATS[TYPES] = {[FLOAT16] = {5, 10}, [BFLOAT16] = {8, 7}, [E4M3] = {4, 3}, [E5M2] = {5, 2}};

size_t width_of(Type type) {
    static const size_t WIDTHS[TYPES] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return WIDTHS[type];
}

static bool is_real(Type type) { return type >= FLOAT16; }
static bool is_signed(Type type) { return type == INT8 || type == INT32 || type == INT64; }
static double power_of_two(int exponent) { return (Number){.whole = (uint64_t)(exponent + 1023) << 52}.real; }

static double widen(unsigned bits, Type type) {
    int fraction_bits = FORMATS[type].fraction_bits, top = (1 << FORMATS[type].exponent_bits) - 1,
        one = 1 << fraction_bits;
    int exponent = bits >> fraction_bits & top, fraction = bits & (one - 1);
    double magnitude = (exponent ? one + fraction : 2 * fraction) * power_of_two(exponent - top / 2 - fraction_bits);
    if (exponent == top && type != E4M3) magnitude = fraction ? NAN : INFINITY;
    if (exponent == top && type == E4M3 && fraction == one - 1) magnitude = NAN;  // it has no infinity
    return bits >> (8 * width_of(type) - 1) ? -magnitude : magnitude;
}

static unsigned narrow(double value, Type type) {
    int fraction_bits = FORMATS[type].fraction_bits, top = (1 << FORMATS[type].exponent_bits) - 1, bias = top / 2;
    unsigned sign_bit = 1u << (8 * width_of(type) - 1), sign = signbit(value) ? sign_bit : 0;
    unsigned largest = type == E4M3 ? sign_bit - 2 : (unsigned)top << fraction_bits;
    if (isnan(value)) return sign_bit - 1;
    Number magnitude = {.real = sign ? -value : value};
    int exponent = (int)(magnitude.whole >> 52) - 1023;
    if (exponent > bias + 1) return sign | largest;
    if (exponent < 1 - bias) exponent = 1 - bias;
    double steps = magnitude.real * power_of_two(fraction_bits - exponent) + 0x1p52 - 0x1p52;  // rounds to even
    unsigned bits = ((unsigned)(exponent + bias - 1) << fraction_bits) + (unsigned)steps;
    return sign | (bits < largest ? bits : largest);
}

static inline Number load(const void *data, size_t i, Type type) {
    switch (type) {
        case INT8: return (Number){.whole = ((const int8_t *)data)[i]};
        case UINT8: return (Number){.whole = ((const uint8_t *)data)[i]};
        case INT32: return (Number){.whole = ((const int32_t *)data)[i]};
        case UINT32: return (Number){.whole = ((const uint32_t *)data)[i]};
        case FLOAT32: return (Number){.real = ((const float *)data)[i]};
        case FLOAT16: return (Number){.real = widen(((const uint16_t *)data)[i], FLOAT16)};
        case BFLOAT16: return (Number){.real = (Single){.bits = (uint32_t)((const uint16_t *)data)[i] << 16}.real};
        case E4M3:
        case E5M2: return (Number){.real = widen(((const uint8_t *)data)[i], type)};
        default: return ((const Number *)data)[i];
    }
}

static void store(void *data, size_t i, Type type, Number number) {
    switch (type) {
        case INT8:
        case UINT8: ((uint8_t *)data)[i] = number.whole; break;
        case INT32:
        case UINT32: ((uint32_t *)data)[i] = number.whole; break;
        case FLOAT32: ((float *)data)[i] = number.real; break;
        case FLOAT16:
        case BFLOAT16: ((uint16_t *)data)[i] = narrow(number.real, type); break;
        case E4M3:
        case E5M2: ((uint8_t *)data)[i] = narrow(number.real, type); break;
        default: ((Number *)data)[i] = number;
    }
}

static bool is_less(Number a, Number b, Type type) {
    if (is_real(type)) return a.real < b.real;
    return is_signed(type) ? (int64_t)a.whole < (int64_t)b.whole : a.whole < b.whole;
}

static Number combine(Number a, Number b, Type type, Reduction reduction) {
    if (reduction == MAXIMUM) return is_less(a, b, type) ? b : a;
    if (reduction == MINIMUM) return is_less(b, a, type) ? b : a;
    if (is_real(type)) return (Number){.real = reduction == PRODUCT ? a.real * b.real : a.real + b.real};
    return (Number){.whole = reduction == PRODUCT ? a.whole * b.whole : a.whole + b.whole};
}

// The reduction of `copies` equal numbers.
static Number repeat(Number number, Type type, Reduction reduction, int copies, double scale) {
    if (reduction == MAXIMUM || reduction == MINIMUM) return number;
    Number result = number;
    if (reduction == PRODUCT) {
        while (--copies) result = combine(result, number, type, PRODUCT);
    } else if (is_real(type)) {
        result.real *= copies * scale;
    } else {
        result.whole *= copies * (int64_t)scale;
    }
    return result;
}

void accumulate(Number *totals, const void *data, const Operation *operation, bool is_first, int copies, double scale) {
    Type type = operation->type;
    for (size_t i = 0; i < operation->count; i++) {
        Number number = repeat(load(data, i, type), type, operation->reduction, copies, scale);
        totals[i] = is_first ? number : combine(totals[i], number, type, operation->reduction);
    }
}

static Number divide(Number number, Type type, int divisor) {
    if (is_real(type)) return (Number){.real = number.real / divisor};
    return (Number){.whole = is_signed(type) ? (uint64_t)((int64_t)number.whole / divisor) : number.whole / divisor};
}

void store_totals(void *data, const Number *totals, const Operation *operation) {
    Type type = operation->type;
    for (size_t i = 0; i < operation->count; i++) {
        store(data, i, type,
              operation->reduction == AVERAGE ? divide(totals[i], type, operation->communicator->size) : totals[i]);
    }
}

// The factors of the scaled sums in use. PyTorch makes one for each call, and destroys it straight after.
static struct {
    _Atomic bool in_use;
    double factor;
} scaled_sums[256];

bool is_reduction(Reduction reduction) { return reduction < FIRST_SCALED_SUM + COUNT(scaled_sums); }

double scale_of(Reduction reduction) {
    return reduction < FIRST_SCALED_SUM ? 1 : scaled_sums[reduction - FIRST_SCALED_SUM].factor;
}

EXPORT Result ncclRedOpCreatePreMulSum(Reduction *reduction, const void *factor, Type type) {
    for (size_t i = 0; i < COUNT(scaled_sums) && type < TYPES; i++) {
        if (atomic_exchange(&scaled_sums[i].in_use, true)) continue;
        Number number = load(factor, 0, type);
        scaled_sums[i].factor = is_real(type) ? number.real : (double)(int64_t)number.whole;
        *reduction = FIRST_SCALED_SUM + i;
        return NCCL_SUCCESS;
    }
    return nccl_failure(NCCL_INVALID_ARGUMENT, "invalid type, or too many scaled sums at once");
}

EXPORT Result ncclRedOpDestroy(Reduction reduction) {
    if (reduction < FIRST_SCALED_SUM || !is_reduction(reduction)) return NCCL_INVALID_ARGUMENT;
    scaled_sums[reduction - FIRST_SCALED_SUM].in_use = false;
    return NCCL_SUCCESS;
}
