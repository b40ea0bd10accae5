// The planner: asks the real cuDNN, named on the command line, how it would run convolutions on a described gpu.
// Standard input is a socket that brings one `struct question` and takes back one `struct plans`, until it closes.
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "math/cudnn.h"
#include "math/cudnn_names.h"

enum { CROSS_CORRELATION = 1, INSTANT_HEURISTICS = 0, MAX_CONFIGS = 128, MAX_NOTES = 32 };

static struct {
    int (*create)(int type, void **descriptor);
    int (*destroy)(void *descriptor);
    int (*finalize)(void *descriptor);
    int (*set)(void *descriptor, int name, int type, int64_t count, const void *values);
    int (*get)(void *descriptor, int name, int type, int64_t room, int64_t *count, void *values);
} cudnn;

// The descriptors of the question in hand: a few for the graph, and a configuration and an engine for each plan.
static struct {
    void *all[2 * MAX_CONFIGS + 16];
    size_t count;
} descriptors;

struct attribute {
    int name, type;
    int64_t count;
    const void *values;
};

static void *blank(int type) {
    void *descriptor = NULL;
    if (cudnn.create(type, &descriptor) != 0) return NULL;
    return descriptors.all[descriptors.count++] = descriptor;
}

// Null on failure, which cuDNN in turn refuses as an attribute, so only the last descriptor needs checking.
static void *describe(int type, const struct attribute *attributes, size_t count) {
    void *descriptor = blank(type);
    for (const struct attribute *a = attributes; descriptor && a < attributes + count; a++)
        if (cudnn.set(descriptor, a->name, a->type, a->count, a->values) != 0) return NULL;
    return descriptor && cudnn.finalize(descriptor) == 0 ? descriptor : NULL;
}
#define DESCRIBE(type, ...) \
    describe(type, (struct attribute[]){__VA_ARGS__}, COUNT(((struct attribute[]){__VA_ARGS__})))

static int shared_memory_kib(int capability) {
    if (capability < 70) return 48;
    if (capability < 80) return capability == 75 ? 64 : 96;
    if (capability == 80 || capability == 87) return 163;
    return capability >= 90 && capability < 120 ? 227 : 99;
}

// The ranking follows the compute capability. Clocks, cache and capacity must be present, and do not change it.
static void *describe_device(const struct question *question) {
    char json[1024];
    int capability = question->capability, threads = threads_per_multiprocessor(capability);
    int length = snprintf(
        json, sizeof json,
        "{\"deviceVer\":%d,\"multiProcessorCount\":%d,\"maxSharedMemoryPerBlockOptin\":%d,"
        "\"reservedSharedMemoryPerBlock\":%d,\"maxSharedMemoryPerBlock\":49152,\"oversizedSharedMemoryPerBlock\":0,"
        "\"maxThreadsPerSM\":%d,\"maxCtasPerSM\":%d,\"maxRegistersPerSM\":65536,\"regsPerBlock\":65536,"
        "\"warpSize\":32,\"maxThreadsPerBlock\":1024,\"maxBlockSize\":[1024,1024,64],"
        "\"maxGridSize\":[2147483647,65535,65535],\"supportCoopLaunch\":1,\"totalGlobalMem\":25769803776,"
        "\"smClockRateKHz\":1500000,\"memClockRateKHz\":5000000,\"l2CacheSize\":6291456,\"pciDeviceId\":0,"
        "\"isTccDriver\":0,\"cudaDeviceId\":0,\"driverVer\":13000,\"deviceName\":\"virtual\"}",
        capability * 10, question->multiprocessors, shared_memory_kib(capability) * 1024, capability >= 80 ? 1024 : 0,
        threads, threads == 2048 ? 32 : 16);
    return DESCRIBE(DEVICE, {DEVICE_JSON, AS_CHAR, length + 1, json});
}

static void *describe_tensor(const struct tensor *tensor, int64_t id) {
    int64_t alignment = tensor->alignment;
    return DESCRIBE(TENSOR, {TENSOR_ID, AS_INT64, 1, &id}, {TENSOR_ALIGNMENT, AS_INT64, 1, &alignment},
                    {TENSOR_TYPE, AS_DATA_TYPE, 1, &tensor->type},
                    {TENSOR_SIZES, AS_INT64, tensor->rank, tensor->sizes},
                    {TENSOR_STRIDES, AS_INT64, tensor->rank, tensor->strides});
}

static void *describe_window(const struct convolution *convolution) {
    const struct window *window = &convolution->window;
    int64_t rank = convolution->x.rank - 2;
    int accumulator = convolution->x.type == TYPE_DOUBLE ? TYPE_DOUBLE : TYPE_FLOAT, mode = CROSS_CORRELATION;
    return DESCRIBE(WINDOW, {WINDOW_TYPE, AS_DATA_TYPE, 1, &accumulator}, {WINDOW_MODE, AS_WINDOW_MODE, 1, &mode},
                    {WINDOW_RANK, AS_INT64, 1, &rank}, {WINDOW_DILATIONS, AS_INT64, rank, window->dilation},
                    {WINDOW_STRIDES, AS_INT64, rank, window->stride},
                    {WINDOW_PADDINGS, AS_INT64, rank, window->padding},
                    {WINDOW_END_PADDINGS, AS_INT64, rank, window->padding});
}

static void *describe_graph(const struct convolution *convolution) {
    static const struct names { int type, alpha, beta, window, x, w, y; } of_pass[] = {
        [FORWARD] = {CONVOLUTION_FORWARD, FORWARD_ALPHA, FORWARD_BETA, FORWARD_WINDOW,
                     FORWARD_X, FORWARD_W, FORWARD_Y},
        [DATA_GRADIENT] = {CONVOLUTION_DATA_GRADIENT, DATA_ALPHA, DATA_BETA, DATA_WINDOW,
                           DATA_X, DATA_W, DATA_Y},
        [WEIGHT_GRADIENT] = {CONVOLUTION_WEIGHT_GRADIENT, WEIGHT_ALPHA, WEIGHT_BETA, WEIGHT_WINDOW,
                             WEIGHT_X, WEIGHT_W, WEIGHT_Y},
    };
    struct names names = of_pass[convolution->pass];
    void *window = describe_window(convolution), *x = describe_tensor(&convolution->x, 'x'),
         *w = describe_tensor(&convolution->w, 'w'), *y = describe_tensor(&convolution->y, 'y');
    // The result overwrites the output. Some engines are left out unless the scales have the accumulator's type.
    bool wide = convolution->x.type == TYPE_DOUBLE;
    int scale_type = wide ? AS_DOUBLE : AS_FLOAT;
    const void *one = wide ? (void *)&(double){1} : (void *)&(float){1}, *zero = &(double){0};
    void *operation = DESCRIBE(names.type, {names.alpha, scale_type, 1, one}, {names.beta, scale_type, 1, zero},
                               {names.window, AS_DESCRIPTOR, 1, &window}, {names.x, AS_DESCRIPTOR, 1, &x},
                               {names.w, AS_DESCRIPTOR, 1, &w}, {names.y, AS_DESCRIPTOR, 1, &y});
    return DESCRIBE(GRAPH, {GRAPH_OPERATIONS, AS_DESCRIPTOR, 1, &operation});
}

static void propose_config(struct plans *plans, void *config) {
    void *engine = blank(ENGINE);
    int64_t workspace, count;
    int notes[MAX_NOTES];
    if (cudnn.get(config, CONFIG_WORKSPACE, AS_INT64, 1, &count, &workspace) != 0 ||
        cudnn.get(config, CONFIG_ENGINE, AS_DESCRIPTOR, 1, &count, &engine) != 0 ||
        cudnn.get(engine, ENGINE_NUMERICAL_NOTES, AS_NUMERICAL_NOTE, MAX_NOTES, &count, notes) != 0)
        return;
    struct plan plan = {.workspace = (size_t)workspace};
    for (int64_t i = 0; i < count; i++) {
        if (notes[i] == NOTE_DOWN_CONVERTS) return;  // PyTorch never runs these
        plan.tensor_cores |= notes[i] == NOTE_TENSOR_CORE;
        plan.nondeterministic |= notes[i] == NOTE_NONDETERMINISTIC;
    }
    propose(plans, plan);
}

static struct plans rank_plans(const struct question *question) {
    struct plans plans = {0};
    int mode = INSTANT_HEURISTICS;
    void *device = describe_device(question), *graph = describe_graph(&question->convolution), *configs[MAX_CONFIGS];
    void *heuristics = DESCRIBE(HEURISTICS, {HEURISTICS_MODE, AS_HEURISTICS_MODE, 1, &mode},
                                {HEURISTICS_GRAPH, AS_DESCRIPTOR, 1, &graph},
                                {HEURISTICS_DEVICE, AS_DESCRIPTOR, 1, &device});
    int64_t count = 0;
    if (!heuristics || cudnn.get(heuristics, HEURISTICS_RESULTS, AS_DESCRIPTOR, 0, &count, NULL) != 0) return plans;
    int64_t room = count < MAX_CONFIGS ? count : MAX_CONFIGS;
    for (int64_t i = 0; i < room; i++) configs[i] = blank(CONFIG);
    if (cudnn.get(heuristics, HEURISTICS_RESULTS, AS_DESCRIPTOR, room, &count, configs) != 0) return plans;
    for (int64_t i = 0; i < count && i < room; i++) propose_config(&plans, configs[i]);
    return plans;
}

// cuDNN opens the driver and cuBLASLt by name. Loading the substitutes beside this program first makes it find them.
static bool load_cudnn(const char *path) {
    static const char *const substitutes[] = {"$ORIGIN/libcuda.so.1", "$ORIGIN/libcublasLt.so.12",
                                              "$ORIGIN/libcublasLt.so.13"};
    for (size_t i = 0; i < COUNT(substitutes); i++)
        if (!dlopen(substitutes[i], RTLD_NOW)) return false;
    void *library = dlopen(path, RTLD_NOW);
    return library && (cudnn.create = dlsym(library, "cudnnBackendCreateDescriptor")) &&
           (cudnn.destroy = dlsym(library, "cudnnBackendDestroyDescriptor")) &&
           (cudnn.finalize = dlsym(library, "cudnnBackendFinalize")) &&
           (cudnn.set = dlsym(library, "cudnnBackendSetAttribute")) &&
           (cudnn.get = dlsym(library, "cudnnBackendGetAttribute"));
}

int main(int argument_count, char **arguments) {
    signal(SIGINT, SIG_IGN);  // a script may catch Ctrl-C and go on
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    if (argument_count != 2 || !load_cudnn(arguments[1])) return 1;
    struct question question;
    while (read(STDIN_FILENO, &question, sizeof question) == sizeof question) {
        struct plans plans = rank_plans(&question);
        while (descriptors.count > 0) cudnn.destroy(descriptors.all[--descriptors.count]);
        if (write(STDIN_FILENO, &plans, sizeof plans) != sizeof plans) break;
    }
    _exit(0);  // cuDNN's own clean-up has nothing to save
}
