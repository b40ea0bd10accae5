// The memory that NCCL holds on a gpu, outside PyTorch's allocator. It connects at first use, and so is charged then.
#include "core/memory.h"
#include "nccl/nccl.h"

// On A100s, which use 24 channels, a communicator was seen to take 544 MB for two ranks and 688 MB for more
// (NVIDIA/nccl issue 964). Gpus on PCIe use fewer channels; 8 is an estimate on the high side.
#define NVLINK_CHANNELS 24
#define PCIE_CHANNELS 8
#define PAIR_CHANNEL_BYTES (544 * MIB / NVLINK_CHANNELS)
#define GROUP_CHANNEL_BYTES (688 * MIB / NVLINK_CHANNELS)

// A connection to one peer takes a buffer for each of NCCL's three protocols on each channel. Peers beyond the eight
// gpus of one machine share the network's buffers.
#define PEER_CHANNEL_BYTES (10 * MIB)
#define LOCAL_PEERS 7

static Result take(Communicator *communicator, size_t bytes_per_channel) {
    int channels = gpu_of(communicator->device)->has_nvlink ? NVLINK_CHANNELS : PCIE_CHANNELS;
    size_t bytes = round_up(channels * bytes_per_channel, GRANULE);
    if (bytes && !charge(devices[communicator->device].gpu, LIBRARY, bytes)) {
        return nccl_failure(NCCL_CUDA_ERROR, "Cuda failure 2 'out of memory'");
    }
    if (bytes && !atomic_fetch_add(&communicator->charged, bytes)) {
        count_communicators(devices[communicator->device].gpu, 1);
    }
    return NCCL_SUCCESS;
}

static Result connect_peers(Communicator *communicator, int wanted) {
    if (wanted > LOCAL_PEERS) wanted = LOCAL_PEERS;
    if (wanted > communicator->size - 1) wanted = communicator->size - 1;
    if (wanted <= communicator->connected_peers) return NCCL_SUCCESS;
    Result result = take(communicator, (wanted - communicator->connected_peers) * PEER_CHANNEL_BYTES);
    if (!result) communicator->connected_peers = wanted;
    return result;
}

static Result connect_rings(Communicator *communicator) {
    if (communicator->has_rings || communicator->size == 1) return NCCL_SUCCESS;
    Result result = take(communicator, communicator->size == 2 ? PAIR_CHANNEL_BYTES : GROUP_CHANNEL_BYTES);
    communicator->has_rings = !result;
    return result;
}

Result connect_for(const Operation *operation) {
    Communicator *communicator = operation->communicator;
    bool is_root = operation->root == communicator->rank;
    switch (operation->kind) {
        case JOIN:
        case SPLIT: return NCCL_SUCCESS;
        case ALL_TO_ALL: return connect_peers(communicator, LOCAL_PEERS);
        case GATHER:
        case SCATTER: return connect_peers(communicator, is_root ? LOCAL_PEERS : 1);
        case SEND:
        case RECEIVE: {
            const Peer *peer = &communicator->peers[operation->root];
            bool is_new = !is_root && !peer->sent && !peer->received;
            return connect_peers(communicator, communicator->connected_peers + is_new);
        }
        default: return connect_rings(communicator);
    }
}

void release_buffers(Communicator *communicator) {
    int gpu = devices[communicator->device].gpu;
    size_t bytes = atomic_exchange(&communicator->charged, 0);
    release_library(gpu, bytes);
    if (bytes) count_communicators(gpu, -1);
}

EXPORT Result ncclMemAlloc(void **address, size_t size) {
    return allocate(address, size, ALLOCATED) ? NCCL_CUDA_ERROR : NCCL_SUCCESS;
}

EXPORT Result ncclMemFree(void *address) { return deallocate(address) ? NCCL_CUDA_ERROR : NCCL_SUCCESS; }

EXPORT Result ncclCommRegister(Communicator *communicator, void *address, size_t size, void **handle) {
    *handle = fresh_handle();
    return NCCL_SUCCESS;
}

ALIAS(ncclCommWindowRegister, ncclCommRegister)
SUCCEED(ncclCommDeregister)
SUCCEED(ncclCommWindowDeregister)
