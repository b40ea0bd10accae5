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
    bool tensor_cores;  // PyTorch skips these plans for float32 when TF32 is off
};

// Plans from fastest to slowest. The last needs no workspace, so PyTorch always has one to fall back on.
enum { MAX_PLANS = 6 };
struct plans {
    int count;
    struct plan ranked[MAX_PLANS];
};

struct plans convolution_plans(const struct convolution *convolution);
