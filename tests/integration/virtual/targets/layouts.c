// Built against the real CUDA headers. Prints each field that the stand-in puts somewhere else than they do.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

#define EXPECT(condition) \
    if (!(condition)) puts(#condition)

#define FIELD(field, name)                               \
    cudaDeviceGetAttribute(&value, cudaDevAttr##name, 1); \
    if (value == 0 || (size_t)value != (size_t)p->field) puts(#field)

static void check_properties(void) {
    struct {
        struct cudaDeviceProp properties;
        char after;
    } guarded;
    memset(&guarded, 7, sizeof guarded);
    struct cudaDeviceProp *p = &guarded.properties;
    int value;
    EXPECT(cudaGetDeviceProperties(p, 1) == cudaSuccess);
    EXPECT(guarded.after == 7 && (&guarded.after)[-1] == 0);
    EXPECT(strcmp(p->name, "NVIDIA H100 80GB HBM3") == 0 && p->totalGlobalMem == (size_t)81009 << 20);
    EXPECT(p->major == 9 && p->minor == 0 && p->multiProcessorCount == 132 && p->sharedMemPerBlockOptin == 232448);
    FIELD(sharedMemPerBlock, MaxSharedMemoryPerBlock);
    FIELD(regsPerBlock, MaxRegistersPerBlock);
    FIELD(warpSize, WarpSize);
    FIELD(memPitch, MaxPitch);
    FIELD(maxThreadsPerBlock, MaxThreadsPerBlock);
    FIELD(maxThreadsDim[0], MaxBlockDimX);
    FIELD(maxThreadsDim[1], MaxBlockDimY);
    FIELD(maxThreadsDim[2], MaxBlockDimZ);
    FIELD(maxGridSize[0], MaxGridDimX);
    FIELD(maxGridSize[1], MaxGridDimY);
    FIELD(maxGridSize[2], MaxGridDimZ);
    FIELD(totalConstMem, TotalConstantMemory);
    FIELD(textureAlignment, TextureAlignment);
    FIELD(texturePitchAlignment, TexturePitchAlignment);
    FIELD(canMapHostMemory, CanMapHostMemory);
    FIELD(concurrentKernels, ConcurrentKernels);
    FIELD(pciBusID, PciBusId);
    FIELD(asyncEngineCount, AsyncEngineCount);
    FIELD(unifiedAddressing, UnifiedAddressing);
    FIELD(memoryBusWidth, GlobalMemoryBusWidth);
    FIELD(l2CacheSize, L2CacheSize);
    FIELD(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    FIELD(streamPrioritiesSupported, StreamPrioritiesSupported);
    FIELD(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
    FIELD(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
    FIELD(managedMemory, ManagedMemory);
    FIELD(concurrentManagedAccess, ConcurrentManagedAccess);
    FIELD(cooperativeLaunch, CooperativeLaunch);
    FIELD(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
    FIELD(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
    FIELD(hostRegisterSupported, HostRegisterSupported);
    FIELD(memoryPoolsSupported, MemoryPoolsSupported);
    FIELD(ipcEventSupported, IpcEventSupport);
    FIELD(clusterLaunch, ClusterLaunch);
#if CUDART_VERSION < 13000
    FIELD(clockRate, ClockRate);
    FIELD(memoryClockRate, MemoryClockRate);
#endif
}

static void check_other_structures(void) {
    void *address;
    struct cudaPointerAttributes pointer;
    EXPECT(cudaSetDevice(1) == cudaSuccess && cudaMalloc(&address, 1000) == cudaSuccess);
    EXPECT(cudaPointerGetAttributes(&pointer, (char *)address + 999) == cudaSuccess);
    EXPECT(pointer.type == cudaMemoryTypeDevice && pointer.device == 1 && !pointer.hostPointer);

    struct cudaFuncAttributes function;
    EXPECT(cudaFuncGetAttributes(&function, &function) == cudaSuccess);
    EXPECT(function.binaryVersion == 90 && function.ptxVersion == 90 && function.maxThreadsPerBlock == 1024);

    CUmemGenericAllocationHandle physical;
    CUmemAllocationProp where = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    EXPECT(cuMemCreate(&physical, (size_t)20 << 30, &where, 0) == CUDA_ERROR_OUT_OF_MEMORY);
    where.location.id = 1;
    EXPECT(cuMemCreate(&physical, (size_t)20 << 30, &where, 0) == CUDA_SUCCESS);

    EXPECT(sizeof(cudaIpcMemHandle_t) == 64 && sizeof(cudaIpcEventHandle_t) == 64);
    EXPECT(offsetof(cudaLaunchConfig_t, stream) == 32 && offsetof(CUlaunchConfig, hStream) == 32);
}

int main(void) {
    check_properties();
    check_other_structures();
    puts("checked");
}
