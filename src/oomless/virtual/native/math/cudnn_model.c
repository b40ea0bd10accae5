// A model of cuDNN's convolution algorithms: the workspace that each needs, and where each is the fastest.
// It answers when the real library cannot. `benchmarks/accuracy/workspaces.py` compares the two.
#include "cudnn.h"

// The sizes that the algorithms care about.
struct shape {
    size_t batch, inputs, outputs, groups;  // inputs and outputs count channels
    size_t taps;                            // of one filter on one channel
    size_t element;
    bool strided, dilated;
};

static struct shape shape_of(const struct convolution *c) {
    struct shape shape = {.batch = (size_t)c->x.sizes[0], .inputs = (size_t)c->x.sizes[1],
                          .outputs = (size_t)c->y.sizes[1], .groups = (size_t)(c->x.sizes[1] / c->w.sizes[1]),
                          .taps = spatial_size(&c->w), .element = element_bytes(c->x.type)};
    for (int i = 0; i < c->x.rank - 2; i++) {
        shape.strided |= c->window.stride[i] > 1;
        shape.dilated |= c->window.dilation[i] > 1;
    }
    return shape;
}

// Implicit GEMM on tensor cores

// Tensor cores load 16 bytes of channels at a time. Images have kernels of their own, which load four channels.
static size_t padded_channels(const struct tensor *tensor) {
    size_t channels = (size_t)tensor->sizes[1];
    return round_up(channels, channels <= 4 ? 4 : 16 / element_bytes(tensor->type));
}

// Tensor cores work on channels last, so any other operand is transposed or padded through the workspace.
static size_t staged_copy(const struct tensor *tensor, bool always) {
    size_t channels = padded_channels(tensor);
    if (!always && is_channels_last(tensor) && channels == (size_t)tensor->sizes[1]) return 0;
    return (size_t)tensor->sizes[0] * channels * spatial_size(tensor) * element_bytes(tensor->type);
}

// A weight gradient has few output tiles and a long sum. The sum is split until every multiprocessor has a tile,
// and each part keeps a float32 copy of the filter.
static size_t split_sums(const struct question *question) {
    enum { TILE = 128 * 128 };
    size_t weights = element_count(&question->convolution.w);
    size_t parts = (size_t)question->multiprocessors / divide_up(weights, TILE);
    return parts > 1 ? parts * weights * sizeof(float) : 0;
}

static size_t tensor_core_workspace(const struct question *question) {
    const struct convolution *c = &question->convolution;
    // Ampere and Ada round what they read to TF32 in a pass of its own, and their forward kernels write either layout.
    bool rounds = c->x.type == TYPE_FLOAT && question->capability < 90;
    size_t x = staged_copy(&c->x, rounds && c->pass != DATA_GRADIENT);
    size_t w = staged_copy(&c->w, rounds && c->pass != WEIGHT_GRADIENT);
    size_t y = rounds && c->pass == FORWARD ? 0 : staged_copy(&c->y, rounds);
    return x + w + y + (c->pass == WEIGHT_GRADIENT ? split_sums(question) : 0);
}

static bool has_tensor_cores(const struct question *question) {
    int type = question->convolution.x.type;
    return type != TYPE_DOUBLE && question->capability >= (type == TYPE_HALF ? 70 : 80);
}

// Whether tensor cores repay the copies. A pointwise convolution is already a matrix product in either layout,
// and narrow layers leave the cores idle. TF32 gains less than 16-bit types, so it needs more to be worth it.
static bool tensor_cores_pay(const struct convolution *c, struct shape shape) {
    enum { NARROW = 16 };
    if (shape.taps == 1 && !shape.strided) return false;
    if (c->x.type != TYPE_FLOAT) return true;
    return shape.taps > 1 && shape.groups == 1 && smaller(shape.inputs, shape.outputs) > NARROW;
}

// Winograd and FFT, which transform inputs, filters and outputs, and multiply them point by point

static bool transforms_apply(const struct convolution *c, struct shape shape) {
    return c->x.rank == 4 && shape.groups == 1 && shape.taps > 1 && !shape.strided && !shape.dilated &&
           c->x.type != TYPE_DOUBLE;
}

// The side of the output tile: 4 for 3x3 filters and 9 for 5x5. Winograd has no kernel for any other.
static size_t winograd_tile(const struct tensor *filter) {
    if (filter->sizes[2] != filter->sizes[3]) return 0;
    return filter->sizes[2] == 3 ? 4 : filter->sizes[2] == 5 ? 9 : 0;
}

// The non-fused form keeps every transformed tile at once.
static size_t winograd_workspace(const struct convolution *c, struct shape shape) {
    size_t tile = winograd_tile(&c->w), side = tile + (size_t)c->w.sizes[2] - 1;
    size_t tiles = shape.batch * divide_up((size_t)c->y.sizes[2], tile) * divide_up((size_t)c->y.sizes[3], tile);
    return side * side * (tiles * (shape.inputs + shape.outputs) + shape.inputs * shape.outputs) * shape.element;
}

// It saves work on each pair of channels, and pays for a transform on each channel.
static bool winograd_pays(struct shape shape) {
    enum { PAIRS_PER_TRANSFORM = 32 };
    return shape.inputs * shape.outputs >= PAIRS_PER_TRANSFORM * (shape.inputs + shape.outputs);
}

// Whole planes are padded to a power of two and kept as half spectra, and the largest operand is staged once more.
// Larger planes are cut into tiles, which are transformed one at a time.
static size_t fft_workspace(const struct convolution *c, struct shape shape) {
    enum { LARGEST = 64, TILE = 32 };
    size_t side = next_power_of_two(larger((size_t)(c->x.sizes[2] + 2 * c->window.padding[0]),
                                           (size_t)(c->x.sizes[3] + 2 * c->window.padding[1])));
    if (side > LARGEST) side = TILE;
    size_t x = shape.batch * shape.inputs, w = shape.inputs * shape.outputs, y = shape.batch * shape.outputs;
    return side * (side / 2 + 1) * 2 * sizeof(float) * (x + w + y + larger(w, larger(x, y)));
}

// Implicit GEMM on ordinary cores reads through a table of offsets, one for each output pixel and each filter tap.
static size_t offset_table(const struct convolution *c, struct shape shape) {
    return (spatial_size(&c->y) + shape.taps * (size_t)c->w.sizes[1]) * sizeof(int32_t);
}

struct plans modelled_plans(const struct question *question) {
    const struct convolution *c = &question->convolution;
    struct shape shape = shape_of(c);
    struct plans plans = {0};
    bool transforms = transforms_apply(c, shape), winograd = transforms && winograd_tile(&c->w) > 0;
    if (has_tensor_cores(question) && tensor_cores_pay(c, shape))
        propose(&plans, (struct plan){.workspace = tensor_core_workspace(question), .tensor_cores = true});
    if (winograd && winograd_pays(shape)) propose(&plans, (struct plan){.workspace = winograd_workspace(c, shape)});
    propose(&plans, (struct plan){.workspace = offset_table(c, shape)});
    // Seldom the fastest, but `cudnn.benchmark` makes room to try them.
    size_t other_layout = staged_copy(&c->x, true) + staged_copy(&c->w, true) + staged_copy(&c->y, true);
    propose(&plans, (struct plan){.workspace = other_layout});
    if (winograd && c->x.type == TYPE_FLOAT) propose(&plans, (struct plan){.workspace = fft_workspace(c, shape)});
    return plans;
}
