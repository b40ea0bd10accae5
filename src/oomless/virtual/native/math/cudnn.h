// What the parts of the cuDNN stand-in share.
#pragma once

#include "mathlib.h"

// cudnnStatus_t, as numbered since cuDNN 9. Any value but 0 is a failure to cuDNN 8 too.
enum { CUDNN_BAD_PARAM = 2000, CUDNN_NOT_SUPPORTED = 3000, CUDNN_ALLOC_FAILED = 4003 };

// cudnnDataType_t
enum { TYPE_FLOAT = 0, TYPE_DOUBLE = 1, TYPE_HALF = 2, TYPE_INT32 = 4, TYPE_BFLOAT16 = 9, TYPE_INT64 = 10 };

enum { MAX_RANK = 8, MAX_SPATIAL = MAX_RANK - 2 };

// A tensor or a filter. Dimensions are in NCHW order whatever the layout.
struct tensor {
    int type;
    int rank;
    int alignment;    // of its address, in bytes
    bool is_virtual;  // it passes between a graph's operations, and the caller gives it no memory
    int64_t sizes[MAX_RANK];
    int64_t strides[MAX_RANK];
};

size_t element_bytes(int type);
size_t element_count(const struct tensor *tensor);
size_t spatial_size(const struct tensor *tensor);  // the product of the dimensions after the first two
bool is_channels_last(const struct tensor *tensor);

enum pass { FORWARD, DATA_GRADIENT, WEIGHT_GRADIENT };

// How a filter moves over its input.
struct window {
    int64_t padding[MAX_SPATIAL];
    int64_t stride[MAX_SPATIAL];
    int64_t dilation[MAX_SPATIAL];
};

// `x`, `w` and `y` name the forward pass's input, filter and output, in every pass.
struct convolution {
    enum pass pass;
    struct tensor x, w, y;
    struct window window;
};

// One way to run an operation.
struct plan {
    size_t workspace;
    bool tensor_cores;      // PyTorch skips these plans for float32 when TF32 is off
    bool nondeterministic;  // and these in deterministic mode
};

// Plans from fastest to slowest.
enum { MAX_PLANS = 32 };
struct plans {
    int count;
    struct plan ranked[MAX_PLANS];
};

// Adds a plan, unless one that PyTorch cannot tell from it is already there. The last place is kept free.
static inline void propose(struct plans *plans, struct plan plan) {
    for (const struct plan *old = plans->ranked; old < plans->ranked + plans->count; old++)
        if (old->workspace == plan.workspace && old->tensor_cores == plan.tensor_cores &&
            old->nondeterministic == plan.nondeterministic)
            return;
    if (plans->count < MAX_PLANS - 1) plans->ranked[plans->count++] = plan;
}

// A convolution on a kind of gpu. It is also the message that the planner answers with `struct plans`.
struct question {
    int capability;
    int multiprocessors;
    struct convolution convolution;
};

// The plans that follow from how cuDNN's algorithms work (cudnn_model.c).
struct plans modelled_plans(const struct question *question);

// The real library's plans where it can give them, and otherwise the modelled ones (cudnn_plans.c).
// The last needs no workspace, so a workspace that does not fit is never by itself a failure.
struct plans convolution_plans(const struct convolution *convolution);

static inline int threads_per_multiprocessor(int capability) {
    if (capability == 75) return 1024;
    return (capability > 80 && capability < 90) || capability >= 110 ? 1536 : 2048;
}
