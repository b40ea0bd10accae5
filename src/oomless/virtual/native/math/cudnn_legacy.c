// cuDNN's older convolution API, which PyTorch uses under TORCH_CUDNN_V8_API_DISABLED=1.
// It offers the same plans as the graph API, numbered by rank. In deterministic mode PyTorch insists on number 1 and
// has no fallback, so that number goes to the plan of last resort.
#include "cudnn.h"

enum { FMA_MATH = 3 };
enum { FEWEST_ALGORITHMS = 6 };  // that PyTorch has room for in any pass

struct settings {
    struct window window;
    int math;
};

// cudnnConvolutionFwdAlgoPerf_t, and its twins for the two gradients
struct performance {
    int algorithm;
    int status;
    float milliseconds;
    size_t workspace;
    int deterministic;
    int math;
    int reserved[3];
};

CREATES(cudnnCreateConvolutionDescriptor, sizeof(struct settings), CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyConvolutionDescriptor)
SUCCEED(cudnnSetConvolutionGroupCount)  // the filter's shape tells the groups
SUCCEED(cudnnConvolutionForward)
SUCCEED(cudnnConvolutionBiasActivationForward)
SUCCEED(cudnnConvolutionBackwardData)
SUCCEED(cudnnConvolutionBackwardFilter)

EXPORT int cudnnSetConvolutionNdDescriptor(struct settings *settings, int rank, const int *padding, const int *stride,
                                           const int *dilation) {
    if (rank > MAX_SPATIAL) return CUDNN_NOT_SUPPORTED;
    for (int i = 0; i < rank; i++) {
        settings->window.padding[i] = padding[i];
        settings->window.stride[i] = stride[i];
        settings->window.dilation[i] = dilation[i];
    }
    return 0;
}

EXPORT int cudnnSetConvolution2dDescriptor(struct settings *settings, int pad_h, int pad_w, int stride_h, int stride_w,
                                           int dilation_h, int dilation_w) {
    return cudnnSetConvolutionNdDescriptor(settings, 2, (int[]){pad_h, pad_w}, (int[]){stride_h, stride_w},
                                           (int[]){dilation_h, dilation_w});
}

EXPORT int cudnnSetConvolutionMathType(struct settings *settings, int math) {
    settings->math = math;
    return 0;
}

typedef const struct tensor *operand;

static struct plans allowed_plans(enum pass pass, operand x, operand w, operand y, const struct settings *settings) {
    struct plans all = convolution_plans(&(struct convolution){pass, *x, *w, *y, settings->window}), allowed = {0};
    for (int i = 0; i < all.count - 1 && allowed.count < FEWEST_ALGORITHMS - 1; i++)
        if (settings->math != FMA_MATH || !all.ranked[i].tensor_cores) propose(&allowed, all.ranked[i]);
    allowed.ranked[allowed.count++] = all.ranked[all.count - 1];
    return allowed;
}

// Turns a rank into an algorithm's number, and back.
static int swap_with_last(const struct plans *plans, int number) {
    if (number == 1) return plans->count - 1;
    return number == plans->count - 1 ? 1 : number;
}

static int workspace_of(struct plans plans, int algorithm, size_t *bytes) {
    int rank = swap_with_last(&plans, algorithm);
    return rank < plans.count ? answer_size(bytes, plans.ranked[rank].workspace) : CUDNN_NOT_SUPPORTED;
}

static int list_algorithms(struct plans plans, int math, size_t limit, int room, int *found, struct performance *list) {
    *found = 0;
    for (int rank = 0; rank < plans.count && *found < room; rank++) {
        if (plans.ranked[rank].workspace > limit) continue;
        list[(*found)++] = (struct performance){.algorithm = swap_with_last(&plans, rank),
                                                .milliseconds = (float)(rank + 1),
                                                .workspace = plans.ranked[rank].workspace,
                                                .deterministic = !plans.ranked[rank].nondeterministic,
                                                .math = math};
    }
    return 0;
}

// Each pass takes its operands in its own order: the two that it reads, then the one that it writes.
#define PASS(Name, pass, first, second, result)                                                                      \
    EXPORT int cudnnGetConvolution##Name##WorkspaceSize(void *handle, operand first, operand second,                 \
                                                        const struct settings *settings, operand result,             \
                                                        int algorithm, size_t *bytes) {                              \
        return workspace_of(allowed_plans(pass, x, w, y, settings), algorithm, bytes);                               \
    }                                                                                                                \
    EXPORT int cudnnGetConvolution##Name##Algorithm_v7(void *handle, operand first, operand second,                  \
                                                       const struct settings *settings, operand result, int room,    \
                                                       int *found, struct performance *list) {                       \
        return list_algorithms(allowed_plans(pass, x, w, y, settings), settings->math, SIZE_MAX, room, found, list); \
    }                                                                                                                \
    EXPORT int cudnnFindConvolution##Name##AlgorithmEx(                                                              \
        void *handle, operand first, void *first_data, operand second, void *second_data,                            \
        const struct settings *settings, operand result, void *result_data, int room, int *found,                    \
        struct performance *list, void *workspace, size_t limit) {                                                   \
        return list_algorithms(allowed_plans(pass, x, w, y, settings), settings->math, limit, room, found, list);    \
    }
PASS(Forward, FORWARD, x, w, y)
PASS(BackwardData, DATA_GRADIENT, w, y, x)
PASS(BackwardFilter, WEIGHT_GRADIENT, x, y, w)
