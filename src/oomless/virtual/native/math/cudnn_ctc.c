// cuDNN's CTC loss.
#include "cudnn.h"

struct ctc {
    int longest_label;
};

CREATES(cudnnCreateCTCLossDescriptor, sizeof(struct ctc), CUDNN_ALLOC_FAILED)
DESTROYS(cudnnDestroyCTCLossDescriptor)
SUCCEED(cudnnSetCTCLossDescriptorEx)
SUCCEED(cudnnCTCLoss)
SUCCEED(cudnnCTCLoss_v8)

EXPORT int cudnnSetCTCLossDescriptor_v9(struct ctc *ctc, int type, int normalisation, int gradients, int longest) {
    ctc->longest_label = longest;
    return 0;
}

// The softmax of the scores (time by batch by class), and the forward and backward tables,
// which have a column for each label and for each blank around the labels.
static size_t ctc_workspace(const struct tensor *scores, size_t longest_label) {
    size_t steps = (size_t)(scores->sizes[0] * scores->sizes[1]);
    return (element_count(scores) + 2 * steps * (2 * longest_label + 1)) * sizeof(float);
}

EXPORT int cudnnGetCTCLossWorkspaceSize(void *handle, const struct tensor *scores, void *gradients, const int *labels,
                                        const int *label_lengths, const int *input_lengths, int algorithm, void *ctc,
                                        size_t *bytes) {
    size_t longest = 0;
    for (int64_t i = 0; i < scores->sizes[1]; i++) longest = larger(longest, (size_t)label_lengths[i]);
    return answer_size(bytes, ctc_workspace(scores, longest));
}

EXPORT int cudnnGetCTCLossWorkspaceSize_v8(void *handle, int algorithm, const struct ctc *ctc,
                                           const struct tensor *scores, void *gradients, size_t *bytes) {
    return answer_size(bytes, ctc_workspace(scores, (size_t)ctc->longest_label));
}
