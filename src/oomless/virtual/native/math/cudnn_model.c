// How much workspace cuDNN's convolution algorithms need, and the order in which it proposes them.
#include "cudnn.h"

static bool has_tensor_cores(int type) {
    return current_capability() >= (type == TYPE_HALF ? 70 : 80) && type != TYPE_DOUBLE;
}

static size_t channels_last_copy(const struct tensor *tensor) {
    size_t element = element_bytes(tensor->type), channels = (size_t)tensor->sizes[1];
    size_t padded = round_up(channels, channels <= 4 ? 4 : 16 / element);
    if (is_channels_last(tensor) && padded == channels) return 0;
    return (size_t)tensor->sizes[0] * padded * spatial_size(tensor) * element;
}

struct plans modelled_plans(const struct question *q) {
    const struct convolution *c = &q->convolution;
    struct plans plans = {0};
    if (has_tensor_cores(c->x.type) && c->w.sizes[1] > (c->x.type == TYPE_FLOAT ? 4 : 1))
        plans.ranked[plans.count++] =
            (struct plan){channels_last_copy(&c->x) + channels_last_copy(&c->w) + channels_last_copy(&c->y), true, false};
    plans.ranked[plans.count++] = (struct plan){0};
    return plans;
}
