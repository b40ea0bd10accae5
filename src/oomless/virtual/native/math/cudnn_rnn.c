// cuDNN's recurrent layers and their dropout state.
//
// PyTorch asks where each weight lies in the flat buffer and makes its parameters views of those places,
// so the layout is the real one: every layer's matrices, then every layer's biases.
#include "cudnn.h"

enum { CELL_LSTM = 2, CELL_GRU = 3 };         // cudnnRNNMode_t; the others are plain RNNs
enum { NO_BIAS = 0, DOUBLE_BIAS = 2 };        // cudnnRNNBiasMode_t; the others have one bias a gate
enum { SKIP_INPUT = 1, TRAINING = 1 };

struct dropout {
    float probability;
};

struct rnn {
    int cell, type;
    size_t gates, biases;  // biases for each gate
    size_t inputs, hidden, outputs;  // `outputs` is the projection's size, or `hidden` without one
    size_t layers, directions;
    bool skips_input, drops;
};

struct sequences {
    size_t steps;  // of all sequences together
};

CREATES(cudnnCreateDropoutDescriptor, sizeof(struct dropout), CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyDropoutDescriptor)
CREATES(cudnnCreateRNNDescriptor, sizeof(struct rnn), CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyRNNDescriptor)
CREATES(cudnnCreateRNNDataDescriptor, sizeof(struct sequences), CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyRNNDataDescriptor)
SUCCEED(cudnnRNNForward)
SUCCEED(cudnnRNNBackwardData_v8)
SUCCEED(cudnnRNNBackwardWeights_v8)

// One generator, of six words, for each thread that can be resident on the gpu.
EXPORT int cudnnDropoutGetStatesSize(void *handle, size_t *bytes) {
    size_t threads = (size_t)(current_multiprocessors() * threads_per_multiprocessor(current_capability()));
    return answer_size(bytes, threads * 6 * sizeof(uint32_t));
}

EXPORT int cudnnSetDropoutDescriptor(struct dropout *dropout, void *handle, float probability) {
    dropout->probability = probability;
    return 0;
}

EXPORT int cudnnRestoreDropoutDescriptor(struct dropout *dropout, void *handle, float probability) {
    return cudnnSetDropoutDescriptor(dropout, handle, probability);
}

EXPORT int cudnnSetRNNDescriptor_v8(struct rnn *rnn, int algorithm, int cell, int bias, int bidirectional,
                                    int input_mode, int type, int math_type, int math, int inputs, int hidden,
                                    int outputs, int layers, const struct dropout *dropout) {
    *rnn = (struct rnn){.cell = cell, .type = type, .gates = cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1,
                        .biases = bias == NO_BIAS ? 0 : bias == DOUBLE_BIAS ? 2 : 1,
                        .inputs = (size_t)inputs, .hidden = (size_t)hidden,
                        .outputs = (size_t)(outputs > 0 ? outputs : hidden), .layers = (size_t)layers,
                        .directions = bidirectional ? 2 : 1, .skips_input = input_mode == SKIP_INPUT,
                        .drops = dropout && dropout->probability > 0};
    return 0;
}

EXPORT int cudnnSetRNNDataDescriptor(struct sequences *sequences, int type, int layout, int longest, int batch,
                                     int features, const int *lengths) {
    enum { PACKED = 1 };
    sequences->steps = 0;
    for (int i = 0; i < batch; i++) sequences->steps += (size_t)(layout == PACKED ? lengths[i] : longest);
    return 0;
}

// Weights. A "pass" is one direction of one layer. Its matrices are numbered: each gate's on the input,
// each gate's on the previous output, and last the projection.

static bool projects(const struct rnn *rnn) { return rnn->outputs != rnn->hidden; }

static size_t matrix_rows(const struct rnn *rnn, size_t matrix) {
    return matrix < 2 * rnn->gates ? rnn->hidden : projects(rnn) ? rnn->outputs : 0;
}

static size_t matrix_columns(const struct rnn *rnn, size_t pass, size_t matrix) {
    if (matrix >= rnn->gates) return matrix < 2 * rnn->gates ? rnn->outputs : rnn->hidden;
    if (pass >= rnn->directions) return rnn->directions * rnn->outputs;
    return rnn->skips_input ? 0 : rnn->inputs;
}

static size_t elements_before(const struct rnn *rnn, size_t pass, size_t matrix) {
    size_t per_pass = 2 * rnn->gates + 1, elements = 0;
    for (size_t i = 0; i < pass * per_pass + matrix; i++)
        elements += matrix_rows(rnn, i % per_pass) * matrix_columns(rnn, i / per_pass, i % per_pass);
    return elements;
}

static size_t elements_before_bias(const struct rnn *rnn, size_t pass, size_t bias) {
    size_t matrices = elements_before(rnn, rnn->layers * rnn->directions, 0);
    return matrices + (pass * rnn->gates * rnn->biases + bias) * rnn->hidden;
}

static size_t weight_bytes(const struct rnn *rnn) {
    return elements_before_bias(rnn, rnn->layers * rnn->directions, 0) * element_bytes(rnn->type);
}

EXPORT int cudnnGetRNNWeightSpaceSize(void *handle, const struct rnn *rnn, size_t *bytes) {
    return answer_size(bytes, weight_bytes(rnn));
}

// A weight that the layer lacks has no dimensions and no address.
static void locate(const struct rnn *rnn, size_t rows, size_t columns, char *start, size_t offset,
                   struct tensor *tensor, void **address) {
    bool present = rows * columns > 0;
    if (address) *address = present ? start + offset * element_bytes(rnn->type) : NULL;
    if (tensor)
        *tensor = (struct tensor){.type = rnn->type, .rank = present ? 3 : 0,
                                  .sizes = {1, (int64_t)rows, (int64_t)columns},
                                  .strides = {(int64_t)(rows * columns), (int64_t)columns, 1}};
}

EXPORT int cudnnGetRNNWeightParams(void *handle, const struct rnn *rnn, int pass, size_t bytes, char *weights,
                                   int number, struct tensor *matrix, void **matrix_address, struct tensor *bias,
                                   void **bias_address) {
    size_t p = (size_t)pass, n = (size_t)number;
    if (p >= rnn->layers * rnn->directions || n > 2 * rnn->gates) return CUDNN_BAD_PARAM;
    locate(rnn, matrix_rows(rnn, n), matrix_columns(rnn, p, n), weights, elements_before(rnn, p, n), matrix,
           matrix_address);
    locate(rnn, n < rnn->gates * rnn->biases ? rnn->hidden : 0, 1, weights, elements_before_bias(rnn, p, n), bias,
           bias_address);
    return 0;
}

// Spaces

// What backward needs of each step: an LSTM's four gates and cell state (and both sides of a projection), a GRU's
// three gates on the input and on the state, or a plain RNN's activation. Between layers it also keeps the outputs,
// and one bit for each where there is dropout.
static size_t reserve_bytes(const struct rnn *rnn, size_t steps) {
    size_t kept = (rnn->cell == CELL_LSTM ? 5 : rnn->cell == CELL_GRU ? 6 : 1) * rnn->hidden;
    if (projects(rnn)) kept += rnn->hidden + rnn->outputs;
    size_t between = steps * rnn->directions * (rnn->layers - 1) * rnn->hidden;
    size_t elements = steps * rnn->directions * rnn->layers * kept + between;
    return elements * element_bytes(rnn->type) + (rnn->drops ? divide_up(between, 8) : 0);
}

// A transposed copy of the weights, and buffers that span the sequence. One direction lets the layers run as a
// wavefront, which needs only the input and two outputs. Two directions run layer by layer, with every gate's input
// product computed ahead. The weight gradient gathers each layer's input and output and stages their transposes.
static size_t workspace_bytes(const struct rnn *rnn, size_t steps, bool training) {
    size_t forward = rnn->inputs + (rnn->directions == 1 ? 2 : 2 * (rnn->gates + 3)) * rnn->hidden;
    size_t gradient = training ? rnn->directions * (3 * rnn->inputs + 4 * rnn->hidden) : 0;
    return weight_bytes(rnn) + steps * larger(forward, gradient) * element_bytes(rnn->type);
}

EXPORT int cudnnGetRNNTempSpaceSizes(void *handle, const struct rnn *rnn, int mode, const struct sequences *sequences,
                                     size_t *workspace, size_t *reserve) {
    if (reserve) *reserve = mode == TRAINING ? reserve_bytes(rnn, sequences->steps) : 0;
    return answer_size(workspace, workspace_bytes(rnn, sequences->steps, mode == TRAINING));
}

// The API of cuDNN 8, which PyTorch used until 2.2. It describes each time step with a tensor of its own,
// and only those tensors tell the input's size.

SUCCEED(cudnnSetRNNMatrixMathType)
SUCCEED(cudnnRNNForwardInference)
SUCCEED(cudnnRNNForwardTraining)
SUCCEED(cudnnRNNBackwardData)
SUCCEED(cudnnRNNBackwardWeights)

EXPORT int cudnnSetRNNDescriptor_v6(void *handle, struct rnn *rnn, int hidden, int layers,
                                    const struct dropout *dropout, int input_mode, int bidirectional, int cell,
                                    int algorithm, int type) {
    return cudnnSetRNNDescriptor_v8(rnn, algorithm, cell, DOUBLE_BIAS, bidirectional, input_mode, type, type, 0, 0,
                                    hidden, hidden, layers, dropout);
}

EXPORT int cudnnSetRNNProjectionLayers(void *handle, struct rnn *rnn, int outputs) {
    rnn->outputs = (size_t)outputs;
    return 0;
}

static struct rnn fed_with(const struct rnn *rnn, const struct tensor *step) {
    struct rnn fed = *rnn;
    fed.inputs = (size_t)step->sizes[1];
    fed.type = step->type;
    return fed;
}

static size_t count_steps(int length, const struct tensor *const *steps) {
    size_t count = 0;
    for (int i = 0; i < length; i++) count += (size_t)steps[i]->sizes[0];
    return count;
}

EXPORT int cudnnGetRNNParamsSize(void *handle, const struct rnn *rnn, const struct tensor *step, size_t *bytes) {
    struct rnn fed = fed_with(rnn, step);
    return answer_size(bytes, weight_bytes(&fed));
}

EXPORT int cudnnGetRNNLinLayerMatrixParams(void *handle, const struct rnn *rnn, int pass, const struct tensor *step,
                                           void *flat, char *weights, int number, struct tensor *matrix,
                                           void **address) {
    struct rnn fed = fed_with(rnn, step);
    return cudnnGetRNNWeightParams(handle, &fed, pass, 0, weights, number, matrix, address, NULL, NULL);
}

EXPORT int cudnnGetRNNLinLayerBiasParams(void *handle, const struct rnn *rnn, int pass, const struct tensor *step,
                                         void *flat, char *weights, int number, struct tensor *bias, void **address) {
    struct rnn fed = fed_with(rnn, step);
    return cudnnGetRNNWeightParams(handle, &fed, pass, 0, weights, number, NULL, NULL, bias, address);
}

EXPORT int cudnnGetRNNWorkspaceSize(void *handle, const struct rnn *rnn, int length, const struct tensor *const *steps,
                                    size_t *bytes) {
    struct rnn fed = fed_with(rnn, steps[0]);
    return answer_size(bytes, workspace_bytes(&fed, count_steps(length, steps), true));
}

EXPORT int cudnnGetRNNTrainingReserveSize(void *handle, const struct rnn *rnn, int length,
                                          const struct tensor *const *steps, size_t *bytes) {
    struct rnn fed = fed_with(rnn, steps[0]);
    return answer_size(bytes, reserve_bytes(&fed, count_steps(length, steps)));
}
