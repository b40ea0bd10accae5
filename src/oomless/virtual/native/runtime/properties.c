// cudaDeviceProp, whose layout changed in CUDA 13. tests/integration/virtual/test_abi.py holds these offsets to the headers.
#include <string.h>

#include "core/attributes.h"
#include "core/device.h"

typedef enum { CUDA_12, CUDA_13 } Layout;

static const size_t SIZES[] = {[CUDA_12] = 1032, [CUDA_13] = 1008};

// How both layouts begin.
typedef struct {
    char name[256];
    unsigned char uuid[16], luid[8];
    unsigned luid_node_mask;
    size_t total_bytes;
} Properties;

// An offset of zero means that the layout lacks the field. Writing an int fills a zeroed size_t too.
static const struct {
    int attribute;
    unsigned short offsets[2];
} FIELDS[] = {
    {SHARED_PER_BLOCK, {296, 296}},              // sharedMemPerBlock
    {REGISTERS_PER_BLOCK, {304, 304}},           // regsPerBlock
    {WARP_SIZE, {308, 308}},                     // warpSize
    {PITCH, {312, 312}},                         // memPitch
    {THREADS_PER_BLOCK, {320, 320}},             // maxThreadsPerBlock
    {BLOCK_X, {324, 324}},                       // maxThreadsDim[0]
    {BLOCK_Y, {328, 328}},                       // maxThreadsDim[1]
    {BLOCK_Z, {332, 332}},                       // maxThreadsDim[2]
    {GRID_X, {336, 336}},                        // maxGridSize[0]
    {GRID_Y, {340, 340}},                        // maxGridSize[1]
    {GRID_Z, {344, 344}},                        // maxGridSize[2]
    {CLOCK_KHZ, {348, 0}},                       // clockRate
    {CONSTANT_BYTES, {352, 352}},                // totalConstMem
    {CAPABILITY_MAJOR, {360, 360}},              // major
    {CAPABILITY_MINOR, {364, 364}},              // minor
    {TEXTURE_ALIGNMENT, {368, 368}},             // textureAlignment
    {TEXTURE_PITCH_ALIGNMENT, {376, 376}},       // texturePitchAlignment
    {MULTIPROCESSORS, {388, 384}},               // multiProcessorCount
    {MAPS_HOST_MEMORY, {400, 392}},              // canMapHostMemory
    {CONCURRENT_KERNELS, {576, 560}},            // concurrentKernels
    {PCI_BUS, {584, 568}},                       // pciBusID
    {PCI_DOMAIN, {592, 576}},                    // pciDomainID
    {COPY_ENGINES, {600, 584}},                  // asyncEngineCount
    {UNIFIED_ADDRESSING, {604, 588}},            // unifiedAddressing
    {MEMORY_CLOCK_KHZ, {608, 0}},                // memoryClockRate
    {MEMORY_BUS_BITS, {612, 592}},               // memoryBusWidth
    {L2_BYTES, {616, 596}},                      // l2CacheSize
    {THREADS_PER_MULTIPROCESSOR, {624, 604}},    // maxThreadsPerMultiProcessor
    {STREAM_PRIORITIES, {628, 608}},             // streamPrioritiesSupported
    {SHARED_PER_MULTIPROCESSOR, {640, 624}},     // sharedMemPerMultiprocessor
    {REGISTERS_PER_MULTIPROCESSOR, {648, 632}},  // regsPerMultiprocessor
    {MANAGED_MEMORY, {652, 636}},                // managedMemory
    {CONCURRENT_MANAGED_ACCESS, {676, 656}},     // concurrentManagedAccess
    {COOPERATIVE_LAUNCH, {688, 668}},            // cooperativeLaunch
    {SHARED_PER_BLOCK_OPT_IN, {696, 672}},       // sharedMemPerBlockOptin
    {BLOCKS_PER_MULTIPROCESSOR, {712, 688}},     // maxBlocksPerMultiProcessor
    {SHARED_RESERVED_PER_BLOCK, {720, 696}},     // reservedSharedMemPerBlock
    {HOST_REGISTER, {728, 704}},                 // hostRegisterSupported
    {MEMORY_POOLS, {744, 720}},                  // memoryPoolsSupported
    {IPC_EVENTS, {768, 744}},                    // ipcEventSupported
    {CLUSTER_LAUNCH, {772, 748}},                // clusterLaunch
};

static Status describe(Properties *properties, int device, Layout layout) {
    TRY(noted(check_device(device)));
    memset(properties, 0, SIZES[layout]);
    strcpy(properties->name, gpu_of(device)->name);
    gpu_uuid(devices[device].gpu, properties->uuid);
    properties->total_bytes = gpu_of(device)->capacity;
    for (size_t i = 0; i < COUNT(FIELDS); i++) {
        int value = device_attribute(FIELDS[i].attribute, device), offset = FIELDS[i].offsets[layout];
        if (offset) memcpy((char *)properties + offset, &value, sizeof value);
    }
    return SUCCESS;
}

EXPORT Status cudaGetDeviceProperties_v2(Properties *properties, int device) {
    return describe(properties, device, CUDA_12);
}

// CUDA 11 gave this name to a third layout.
EXPORT Status cudaGetDeviceProperties(Properties *properties, int device) {
    if (runtime_version() >= 12000) return describe(properties, device, CUDA_13);
    refuse(__func__, "the virtual GPU needs a build for CUDA 12 or 13");
    return noted(NOT_SUPPORTED);
}
