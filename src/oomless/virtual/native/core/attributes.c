// The hardware limits that each compute capability implies. PyTorch picks kernels and sizes scratch space by them.
#include "core/attributes.h"

#include "core/device.h"

typedef struct {
    int capability, threads, blocks, shared_kib, opt_in_kib, l2_mib;
} Architecture;

// Per multiprocessor, from the CUDA programming guide. The L2 size is that of the generation's commonest gpu.
static const Architecture ARCHITECTURES[] = {
    {60, 2048, 32, 64, 48, 4},    {61, 2048, 32, 96, 48, 3},    {70, 2048, 32, 96, 96, 6},
    {75, 1024, 16, 64, 64, 4},    {80, 2048, 32, 164, 163, 40}, {86, 1536, 16, 100, 99, 6},
    {89, 1536, 24, 100, 99, 48},  {90, 2048, 32, 228, 227, 50}, {100, 2048, 32, 228, 227, 126},
    {120, 1536, 24, 100, 99, 96},
};

static const Architecture *architecture_of(const Gpu *gpu) {
    size_t i = COUNT(ARCHITECTURES) - 1;
    while (i > 0 && ARCHITECTURES[i].capability > gpu->capability) i--;
    return &ARCHITECTURES[i];
}

int device_attribute(int attribute, int device) {
    const Gpu *gpu = gpu_of(device);
    const Architecture *architecture = architecture_of(gpu);
    switch (attribute) {
        case CAPABILITY_MAJOR: return gpu->capability / 10;
        case CAPABILITY_MINOR: return gpu->capability % 10;
        case MULTIPROCESSORS: return gpu->multiprocessors;
        case PCI_BUS: return pci_bus(devices[device].gpu);
        case PCI_DOMAIN: return pci_domain(devices[device].gpu);
        case THREADS_PER_MULTIPROCESSOR: return architecture->threads;
        case BLOCKS_PER_MULTIPROCESSOR: return architecture->blocks;
        case SHARED_PER_MULTIPROCESSOR: return architecture->shared_kib * KIB;
        case SHARED_PER_BLOCK_OPT_IN: return architecture->opt_in_kib * KIB;
        case SHARED_RESERVED_PER_BLOCK: return gpu->capability >= 80 ? KIB : 0;
        case L2_BYTES: return architecture->l2_mib * MIB;
        case CLUSTER_LAUNCH: return gpu->capability >= 90;
        case SHARED_PER_BLOCK: return 48 * KIB;
        case THREADS_PER_BLOCK:
        case BLOCK_X:
        case BLOCK_Y: return 1024;
        case BLOCK_Z: return 64;
        case GRID_X:
        case PITCH: return INT32_MAX;
        case GRID_Y:
        case GRID_Z: return 65535;
        case CONSTANT_BYTES:
        case REGISTERS_PER_BLOCK:
        case REGISTERS_PER_MULTIPROCESSOR: return 65536;
        case WARP_SIZE:
        case TEXTURE_PITCH_ALIGNMENT: return 32;
        case TEXTURE_ALIGNMENT: return 512;
        case CLOCK_KHZ: return 1500000;  // speeds are nominal: callers divide by them
        case MEMORY_CLOCK_KHZ: return 9000000;
        case MEMORY_BUS_BITS: return 384;
        case COPY_ENGINES: return 2;
        case MAPS_HOST_MEMORY:
        case CONCURRENT_KERNELS:
        case UNIFIED_ADDRESSING:
        case STREAM_PRIORITIES:
        case MANAGED_MEMORY:
        case CONCURRENT_MANAGED_ACCESS:
        case COOPERATIVE_LAUNCH:
        case HOST_REGISTER:
        case VIRTUAL_MEMORY:
        case DESCRIPTOR_HANDLES:
        case MEMORY_POOLS:
        case IPC_EVENTS: return 1;
        default: return 0;  // a feature that the virtual gpu lacks
    }
}

// Occupancy by threads and shared memory. A kernel's use of registers is not known.
int resident_blocks(int threads, size_t shared_bytes) {
    const Architecture *architecture = architecture_of(gpu_of(current_device));
    size_t blocks = architecture->blocks, shared = architecture->shared_kib * KIB;
    if (threads > 0 && (size_t)(architecture->threads / threads) < blocks) blocks = architecture->threads / threads;
    if (shared_bytes && shared / shared_bytes < blocks) blocks = shared / shared_bytes;
    return blocks;
}
