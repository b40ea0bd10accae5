// cuDNN's handles, its tensor and filter descriptors, and the operations that need no workspace.
#include "cudnn.h"

enum { FORMAT_NHWC = 1, USUAL_ALIGNMENT = 16 };

CREATES_HANDLE(cudnnCreate, CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroy)
REMEMBERS(cudnnSetStream, cudnnGetStream, void *, stream)

size_t element_bytes(int type) {
    switch (type) {
    case TYPE_DOUBLE:
    case TYPE_INT64: return 8;
    case TYPE_FLOAT:
    case TYPE_INT32: return 4;
    case TYPE_HALF:
    case TYPE_BFLOAT16: return 2;
    default: return 1;
    }
}

size_t spatial_size(const struct tensor *tensor) {
    size_t size = 1;
    for (int i = 2; i < tensor->rank; i++) size *= (size_t)tensor->sizes[i];
    return size;
}

size_t element_count(const struct tensor *tensor) {
    return (size_t)(tensor->sizes[0] * tensor->sizes[1]) * spatial_size(tensor);
}

bool is_channels_last(const struct tensor *tensor) { return tensor->strides[1] == 1; }

CREATES(cudnnCreateTensorDescriptor, sizeof(struct tensor), CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyTensorDescriptor)
CREATES(cudnnCreateFilterDescriptor, sizeof(struct tensor), CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyFilterDescriptor)

EXPORT int cudnnSetTensorNdDescriptor(struct tensor *tensor, int type, int rank, const int *sizes, const int *strides) {
    if (rank < 0 || rank > MAX_RANK) return CUDNN_NOT_SUPPORTED;
    *tensor = (struct tensor){.type = type, .rank = rank, .alignment = USUAL_ALIGNMENT};
    for (int i = 0; i < rank; i++) {
        tensor->sizes[i] = sizes[i];
        tensor->strides[i] = strides[i];
    }
    return 0;
}

EXPORT int cudnnGetTensorNdDescriptor(const struct tensor *tensor, int wanted, int *type, int *rank, int *sizes,
                                      int *strides) {
    *type = tensor->type;
    *rank = tensor->rank;
    for (int i = 0; i < wanted && i < tensor->rank; i++) {
        sizes[i] = (int)tensor->sizes[i];
        if (strides) strides[i] = (int)tensor->strides[i];
    }
    return 0;
}

EXPORT int cudnnSetFilterNdDescriptor(struct tensor *filter, int type, int format, int rank, const int *sizes) {
    if (rank < 2 || rank > MAX_RANK) return CUDNN_NOT_SUPPORTED;
    int strides[MAX_RANK], step = format == FORMAT_NHWC ? sizes[1] : 1;
    for (int i = rank - 1; i > 1; step *= sizes[i--]) strides[i] = step;
    strides[1] = format == FORMAT_NHWC ? 1 : step;
    strides[0] = format == FORMAT_NHWC ? step : step * sizes[1];
    return cudnnSetTensorNdDescriptor(filter, type, rank, sizes, strides);
}

EXPORT int cudnnGetFilterNdDescriptor(const struct tensor *filter, int wanted, int *type, int *format, int *rank,
                                      int *sizes) {
    *format = is_channels_last(filter) ? FORMAT_NHWC : 0;
    return cudnnGetTensorNdDescriptor(filter, wanted, type, rank, sizes, NULL);
}

// Extensions prefer the four-dimensional forms.
EXPORT int cudnnSetFilter4dDescriptor(struct tensor *filter, int type, int format, int k, int c, int h, int w) {
    return cudnnSetFilterNdDescriptor(filter, type, format, 4, (int[]){k, c, h, w});
}

EXPORT int cudnnSetTensor4dDescriptor(struct tensor *tensor, int format, int type, int n, int c, int h, int w) {
    return cudnnSetFilter4dDescriptor(tensor, type, format, n, c, h, w);
}

CREATES(cudnnCreateActivationDescriptor, OPAQUE_BYTES, CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyActivationDescriptor)
SUCCEED(cudnnSetActivationDescriptor)

CREATES(cudnnCreatePoolingDescriptor, OPAQUE_BYTES, CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyPoolingDescriptor)
SUCCEED(cudnnSetPooling2dDescriptor)
SUCCEED(cudnnPoolingForward)

// grid_sample and affine_grid
CREATES(cudnnCreateSpatialTransformerDescriptor, OPAQUE_BYTES, CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroySpatialTransformerDescriptor)
SUCCEED(cudnnSetSpatialTransformerNdDescriptor)
SUCCEED(cudnnSpatialTfGridGeneratorForward)
SUCCEED(cudnnSpatialTfGridGeneratorBackward)
SUCCEED(cudnnSpatialTfSamplerForward)
SUCCEED(cudnnSpatialTfSamplerBackward)
