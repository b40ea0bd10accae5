// The runtime's calls that allocate, copy, describe and share memory.
#include "core/memory.h"

#include <string.h>
#include <unistd.h>

#include "core/device.h"

EXPORT Status cudaMalloc(void **address, size_t size) { return noted(allocate(address, size, ALLOCATED)); }
EXPORT Status cudaFree(void *address) { return noted(deallocate(address)); }
EXPORT Status cudaMemGetInfo(size_t *available, size_t *total) { return noted(memory_info(available, total)); }

// Managed memory pages out to the host under pressure, so it never counts against the gpu.
EXPORT Status cudaMallocManaged(void **address, size_t size) { return noted(allocate(address, size, MANAGED)); }
SUCCEED(cudaMemAdvise)
SUCCEED(cudaMemPrefetchAsync)

EXPORT Status cudaHostAlloc(void **address, size_t size) { return noted(allocate(address, size, PINNED)); }
ALIAS(cudaMallocHost, cudaHostAlloc)
ALIAS(cudaFreeHost, cudaFree)

EXPORT Status cudaHostRegister(void *address, size_t size, unsigned flags) {
    TRY(noted(enter()));
    if (!address || !size) return noted(INVALID_VALUE);
    Region region = {.base = address, .size = size, .kind = REGISTERED, .device = current_device};
    if (!add_region(region)) return noted(ALREADY_REGISTERED);
    make_resident(address, size);
    return SUCCESS;
}

EXPORT Status cudaHostUnregister(void *address) {
    TRY(noted(enter()));
    Region region;
    bool removed = find_region(address, &region) && region.kind == REGISTERED && take_region(address, &region);
    return noted(removed ? SUCCESS : NOT_REGISTERED);
}

EXPORT Status cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned flags) {
    *on_device = on_host;
    return noted(enter());
}

// How cudaPointerAttributes begins. CUDA 13 adds reserved space.
typedef struct {
    enum { UNREGISTERED_MEMORY, HOST_MEMORY, DEVICE_MEMORY, MANAGED_MEMORY } type;
    int device;
    const void *on_device, *on_host;
} PointerAttributes;

EXPORT Status cudaPointerGetAttributes(PointerAttributes *attributes, const void *address) {
    TRY(noted(enter()));
    Region region;
    if (!find_region(address, &region)) *attributes = (PointerAttributes){UNREGISTERED_MEMORY, -2, NULL, address};
    else if (is_host(&region)) *attributes = (PointerAttributes){HOST_MEMORY, region.device, address, address};
    else if (region.kind == MANAGED) *attributes = (PointerAttributes){MANAGED_MEMORY, region.device, address, address};
    else *attributes = (PointerAttributes){DEVICE_MEMORY, region.device, address, NULL};
    return SUCCESS;
}

EXPORT Status cudaMemcpyAsync(void *target, const void *source, size_t size, int kind, void *stream) {
    return noted(copy_on_stream(target, source, size, stream));
}

EXPORT Status cudaMemcpy(void *target, const void *source, size_t size, int kind) {
    return cudaMemcpyAsync(target, source, size, kind, NULL);
}

EXPORT Status cudaMemcpyPeerAsync(void *target, int to, const void *source, int from, size_t size, void *stream) {
    TRY(noted(open_context(to)));
    TRY(noted(open_context(from)));
    return noted(copy_on_stream(target, source, size, stream));
}

EXPORT Status cudaMemcpyPeer(void *target, int to, const void *source, int from, size_t size) {
    return cudaMemcpyPeerAsync(target, to, source, from, size, NULL);
}

EXPORT Status cudaMemcpy2DAsync(char *target, size_t target_pitch, const char *source, size_t source_pitch,
                                size_t width, size_t height, int kind, void *stream) {
    TRY(noted(begin_work(stream)));
    if (width * height > copy_limit()) return SUCCESS;
    for (size_t row = 0; row < height; row++)
        copy_sparsely(target + row * target_pitch, source + row * source_pitch, width);
    return SUCCESS;
}

EXPORT Status cudaMemcpy2D(char *target, size_t target_pitch, const char *source, size_t source_pitch, size_t width,
                           size_t height, int kind) {
    return cudaMemcpy2DAsync(target, target_pitch, source, source_pitch, width, height, kind, NULL);
}

EXPORT Status cudaMemsetAsync(void *target, int value, size_t size, void *stream) {
    return noted(fill_on_stream(target, value, 1, size, stream));
}

EXPORT Status cudaMemset(void *target, int value, size_t size) { return cudaMemsetAsync(target, value, size, NULL); }

// The compiler gives each __device__ variable a twin of the same size on the host, which serves as its storage.
EXPORT Status cudaGetSymbolAddress(void **address, void *symbol) {
    *address = symbol;
    return noted(enter());
}

EXPORT Status cudaMemcpyToSymbol(char *symbol, const void *source, size_t size, size_t offset) {
    return noted(copy_on_stream(symbol + offset, source, size, NULL));
}

EXPORT Status cudaMemcpyFromSymbol(void *target, const char *symbol, size_t size, size_t offset) {
    return noted(copy_on_stream(target, symbol + offset, size, NULL));
}

ALIAS(cudaMemcpyToSymbolAsync, cudaMemcpyToSymbol)
ALIAS(cudaMemcpyFromSymbolAsync, cudaMemcpyFromSymbol)

// What code built with `--default-stream per-thread` calls.
ALIAS(cudaMemcpy_ptds, cudaMemcpy)
ALIAS(cudaMemset_ptds, cudaMemset)
ALIAS(cudaMemcpyAsync_ptsz, cudaMemcpyAsync)
ALIAS(cudaMemsetAsync_ptsz, cudaMemsetAsync)

typedef struct {
    ShareId share;
    size_t size;
    char unused[48];
} IpcHandle;

EXPORT Status cudaIpcGetMemHandle(IpcHandle *handle, void *address) {
    TRY(noted(enter()));
    Region region;
    if (!find_region(address, &region)) return noted(INVALID_VALUE);
    *handle = (IpcHandle){.size = region.size};
    return noted(share_region(region.base, &handle->share));
}

// The memory stays on its owner's account. The process that opens it pays for a context.
EXPORT Status cudaIpcOpenMemHandle(void **address, IpcHandle handle, unsigned flags) {
    TRY(noted(enter()));
    int descriptor = open_share(handle.share);
    if (descriptor < 0) return noted(INVALID_HANDLE);
    *address = map_share(NULL, handle.size, descriptor);
    close(descriptor);
    Region region = {.base = *address, .size = handle.size, .kind = IMPORTED, .device = current_device};
    return noted(*address && add_region(region) ? SUCCESS : OUT_OF_MEMORY);
}

ALIAS(cudaIpcCloseMemHandle, cudaFree)
