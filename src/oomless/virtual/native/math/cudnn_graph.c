// cuDNN's graph API, through which PyTorch runs convolutions and cuDNN attention.
//
// PyTorch describes a graph, asks for ranked plans, and allocates the workspace of the first that fits. So falling back
// on a smaller plan, the plan cache and `cudnn.benchmark` are all PyTorch's own.
//
// A descriptor copies what it needs from those that it is given: tensors into operations, operations into a graph,
// and the graph's plans into heuristics, engines, configurations and execution plans. None points to another.
#include "cudnn.h"
#include "cudnn_names.h"

struct descriptor {
    int type;
    union {
        struct tensor tensor;
        struct window window;
        struct convolution operation;  // a product of matrices is `x` times `w`, into `y`
        struct {
            struct plans plans;
            int64_t engine;  // an index into the plans
        };
    };
};

EXPORT int cudnnBackendCreateDescriptor(int type, struct descriptor **created) {
    if (!(*created = calloc(1, sizeof **created))) return CUDNN_ALLOC_FAILED;
    (*created)->type = type;
    return 0;
}

DESTROYS(cudnnBackendDestroyDescriptor)
SUCCEED(cudnnBackendFinalize)

// The backward pass of fused attention accumulates the queries' gradient in float32, and keeps one float32 sum of
// output times gradient for each query. Where heads share keys, each head writes its own gradients for keys and
// values, which are summed afterwards.
static size_t attention_accumulators(const struct tensor *q, const struct tensor *k) {
    size_t queries = element_count(q) / larger((size_t)q->sizes[q->rank - 1], 1);
    size_t bytes = (element_count(q) + queries) * sizeof(float);
    size_t sharing = (size_t)q->sizes[1] / larger((size_t)k->sizes[1], 1);
    return sharing > 1 ? bytes + 2 * sharing * element_count(k) * element_bytes(k->type) : bytes;
}

// A backward pass that is spelled out starts with queries times keys, and ends with the queries' gradient.
// If that is written directly (deterministic mode, or a bias with a gradient), every score's gradient is stored first.
// Otherwise it is accumulated, and recent callers add the accumulators to the workspace themselves.
static size_t spelled_out_backward(const struct convolution *scores, const struct tensor *query_gradient) {
    if (query_gradient->type != TYPE_FLOAT) return element_count(&scores->y) * element_bytes(scores->x.type);
    return query_gradient->is_virtual ? attention_accumulators(&scores->x, &scores->w) : 0;
}

static struct plans only_plan(size_t workspace) {
    return (struct plans){.count = 1, .ranked = {{.workspace = workspace}}};
}

static struct plans convolution_pass(struct convolution convolution, enum pass pass) {
    convolution.pass = pass;
    return convolution_plans(&convolution);
}

// Attention is either one operation, or spelled out with two products forward and five backward.
static struct plans graph_plans(struct descriptor *const *operations, int64_t count) {
    enum { FORWARD_PRODUCTS = 2 };
    const struct convolution *first = NULL, *last = NULL;
    int products = 0;
    for (int64_t i = 0; i < count; i++) {
        const struct convolution *operation = &operations[i]->operation;
        switch (operations[i]->type) {
        case CONVOLUTION_FORWARD: return convolution_pass(*operation, FORWARD);
        case CONVOLUTION_DATA_GRADIENT: return convolution_pass(*operation, DATA_GRADIENT);
        case CONVOLUTION_WEIGHT_GRADIENT: return convolution_pass(*operation, WEIGHT_GRADIENT);
        case ATTENTION_BACKWARD: return only_plan(attention_accumulators(&operation->x, &operation->w));
        case MATMUL:
            if (products++ == 0) first = operation;
            last = operation;
        }
    }
    return only_plan(products > FORWARD_PRODUCTS ? spelled_out_backward(first, &last->y) : 0);
}

static int copy_integers(int64_t *to, int64_t room, const void *from, int64_t count) {
    if (count < 0 || count > room) return CUDNN_NOT_SUPPORTED;
    memcpy(to, from, (size_t)count * sizeof *to);
    return 0;
}

static void inherit_plans(struct descriptor *to, const struct descriptor *from) {
    to->plans = from->plans;
    to->engine = from->engine;
}

EXPORT int cudnnBackendSetAttribute(struct descriptor *self, int name, int type, int64_t count, const void *values) {
    struct descriptor *const *given = values;
    switch (name) {
    case TENSOR_ALIGNMENT: self->tensor.alignment = (int)*(const int64_t *)values; break;
    case TENSOR_IS_VIRTUAL: self->tensor.is_virtual = *(const bool *)values; break;
    case TENSOR_TYPE: self->tensor.type = *(const int *)values; break;
    case TENSOR_SIZES:
        self->tensor.rank = (int)smaller((size_t)count, MAX_RANK);
        return copy_integers(self->tensor.sizes, MAX_RANK, values, count);
    case TENSOR_STRIDES: return copy_integers(self->tensor.strides, MAX_RANK, values, count);
    case WINDOW_DILATIONS: return copy_integers(self->window.dilation, MAX_SPATIAL, values, count);
    case WINDOW_STRIDES: return copy_integers(self->window.stride, MAX_SPATIAL, values, count);
    case WINDOW_PADDINGS: return copy_integers(self->window.padding, MAX_SPATIAL, values, count);
    case FORWARD_WINDOW: case DATA_WINDOW: case WEIGHT_WINDOW:
        self->operation.window = given[0]->window;
        break;
    case FORWARD_X: case DATA_X: case WEIGHT_X: case MATMUL_A: case ATTENTION_BACKWARD_Q:
        self->operation.x = given[0]->tensor;
        break;
    case FORWARD_W: case DATA_W: case WEIGHT_W: case MATMUL_B: case ATTENTION_BACKWARD_K:
        self->operation.w = given[0]->tensor;
        break;
    case FORWARD_Y: case DATA_Y: case WEIGHT_Y: case MATMUL_C:
        self->operation.y = given[0]->tensor;
        break;
    case GRAPH_OPERATIONS: self->plans = graph_plans(given, count); break;
    case HEURISTICS_GRAPH: case ENGINE_GRAPH: self->plans = given[0]->plans; break;
    case CONFIG_ENGINE: case PLAN_CONFIG: inherit_plans(self, given[0]); break;
    case ENGINE_INDEX: self->engine = *(const int64_t *)values; break;
    case PLAN_JSON:
        refuse("cudnnBackendSetAttribute", "a serialised cuDNN plan does not say how much memory it needs");
        return CUDNN_NOT_SUPPORTED;
    }
    return 0;
}

// An engine that was chosen by its number in the real library stands for the plan of last resort.
static const struct plan *chosen_plan(const struct descriptor *self) {
    return &self->plans.ranked[smaller((size_t)self->engine, larger((size_t)self->plans.count, 1) - 1)];
}

static int64_t list_configurations(const struct descriptor *heuristics, int64_t room, struct descriptor **results) {
    if (!results || room == 0) return heuristics->plans.count;
    int64_t count = (int64_t)smaller((size_t)room, (size_t)heuristics->plans.count);
    for (int64_t i = 0; i < count; i++) {
        results[i]->plans = heuristics->plans;
        results[i]->engine = i;
    }
    return count;
}

static int64_t list_notes(const struct plan *plan, int64_t room, int *notes) {
    int found[2], count = 0;
    if (plan->tensor_cores) found[count++] = NOTE_TENSOR_CORE;
    if (plan->nondeterministic) found[count++] = NOTE_NONDETERMINISTIC;
    for (int i = 0; notes && i < count && i < room; i++) notes[i] = found[i];
    return count;
}

// Returns how many values the attribute has. Lists of knobs and of behaviour notes are empty.
static int64_t read_attribute(const struct descriptor *self, int name, int64_t room, void *values) {
    if (name == HEURISTICS_RESULTS) return list_configurations(self, room, values);
    if (name == ENGINE_NUMERICAL_NOTES) return list_notes(chosen_plan(self), room, values);
    union { int64_t wide; int narrow; struct descriptor *descriptor; } ignored = {0};
    bool wanted = values && room > 0;
    if (!wanted) values = &ignored;
    switch (name) {
    case CONFIG_ENGINE: case PLAN_CONFIG:
        if (wanted) inherit_plans(*(struct descriptor **)values, self);
        return 1;
    case CONFIG_WORKSPACE: case PLAN_WORKSPACE: *(int64_t *)values = (int64_t)chosen_plan(self)->workspace; return 1;
    case CONFIG_SHARED_MEMORY: *(int *)values = 0; return 1;
    case GRAPH_ENGINE_COUNT: *(int64_t *)values = self->plans.count; return 1;
    case ENGINE_INDEX: *(int64_t *)values = self->engine; return 1;
    default: return 0;
    }
}

EXPORT int cudnnBackendGetAttribute(const struct descriptor *self, int name, int type, int64_t room, int64_t *count,
                                    void *values) {
    int64_t found = read_attribute(self, name, room, values);
    if (count) *count = found;
    return 0;
}

// `cudnn.benchmark` times the plans, and finds them in the order of their ranks.
EXPORT int cudnnBackendExecute(void *handle, const struct descriptor *plan, void *arguments) {
    standin_spend((double)(plan->engine + 1) / 100);
    return 0;
}
