// cuDNN's batch normalisation.
#include "cudnn.h"

SUCCEED(cudnnBatchNormalizationForwardInference)
SUCCEED(cudnnBatchNormalizationForwardTrainingEx)
SUCCEED(cudnnBatchNormalizationBackwardEx)

// With channels first, one thread block reduces a whole channel and needs no workspace. With channels last, a channel
// is spread over tiles of pixels, each of which leaves two float sums for the final reduction.
static size_t partial_sums(const struct tensor *x) {
    enum { PIXELS_IN_TILE = 64, SUMS = 2 };
    if (!is_channels_last(x) || spatial_size(x) == 1) return 0;
    size_t tiles = divide_up((size_t)x->sizes[0] * spatial_size(x), PIXELS_IN_TILE);
    return tiles * (size_t)x->sizes[1] * SUMS * sizeof(float);
}

EXPORT int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void *handle, int mode, int fusion,
                                                                    const struct tensor *x, void *z, void *y,
                                                                    void *statistics, void *activation, size_t *bytes) {
    return answer_size(bytes, partial_sums(x));
}

EXPORT int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void *handle, int mode, int fusion, const struct tensor *x,
                                                             void *y, void *dy, void *dz, void *dx, void *statistics,
                                                             void *activation, size_t *bytes) {
    return answer_size(bytes, partial_sums(x));
}

// The reserve holds the mask of a fused activation, and PyTorch fuses none.
EXPORT int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void *handle, int mode, int fusion, void *activation,
                                                                void *x, size_t *bytes) {
    return answer_size(bytes, 0);
}
