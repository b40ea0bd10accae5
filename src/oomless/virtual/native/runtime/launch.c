// Kernels: their registration at start-up, their attributes, and launches that do nothing.
#include <pthread.h>
#include <stdlib.h>

#include "core/device.h"

typedef struct {
    unsigned x, y, z;
} Dim3;

// A fat binary holds one image of a source file's kernels for each architecture that it was built for.
typedef struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
} FatBinary;

typedef struct {
    uint32_t kind, header_size;
    uint64_t size;
    uint32_t unused[3], architecture;
} Image;

typedef struct {
    uint32_t magic, version;
    const FatBinary *binary;
} Module;

#define MODULE_MAGIC 0x466243b1
#define FAT_BINARY_MAGIC 0xba55ed50

typedef struct {
    const void *function;
    const Module *module;
} Kernel;

static Kernel *kernels;
static size_t kernel_count, kernel_room;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

EXPORT const Module *__cudaRegisterFatBinary(const Module *module) { return module; }

EXPORT void __cudaRegisterFunction(const Module *module, const void *function) {
    pthread_mutex_lock(&mutex);
    if (kernel_count == kernel_room) {
        kernel_room = 2 * kernel_room + 1024;
        if (!(kernels = realloc(kernels, kernel_room * sizeof *kernels))) abort();
    }
    kernels[kernel_count++] = (Kernel){function, module};
    pthread_mutex_unlock(&mutex);
}

EXPORT void __cudaRegisterManagedVar(void *module, void **variable, char *address, const char *name, int external,
                                     size_t size) {
    *variable = calloc(1, size);
}

EXPORT char __cudaInitModule(void) { return 1; }
SUCCEED(__cudaRegisterFatBinaryEnd)
SUCCEED(__cudaRegisterVar)
SUCCEED(__cudaUnregisterFatBinary)

static const Module *module_of(const void *function) {
    static Kernel recent[256];  // torch registers tens of thousands of kernels, and asks about a few again and again
    pthread_mutex_lock(&mutex);
    Kernel *slot = &recent[(uintptr_t)function / 16 % COUNT(recent)];
    for (size_t i = kernel_count; i > 0 && slot->function != function; i--) {
        if (kernels[i - 1].function == function) *slot = kernels[i - 1];
    }
    const Module *module = slot->function == function ? slot->module : NULL;
    pthread_mutex_unlock(&mutex);
    return module;
}

// The newest architecture that the kernel was built for and the gpu can run, or else the oldest that it was built for.
// CUB sizes its scratch space by this, and fails unless it is one of those that it was built for.
static int architecture_of(const void *function) {
    const Module *module = module_of(function);
    uint32_t capability = current_capability(), best = 0, oldest = 0;
    if (!module || module->magic != MODULE_MAGIC || module->binary->magic != FAT_BINARY_MAGIC) return capability;
    const char *start = (const char *)module->binary + module->binary->header_size;
    for (uint64_t offset = 0; offset + sizeof(Image) <= module->binary->size;) {
        const Image *image = (const Image *)(start + offset);
        if (image->header_size < sizeof(Image)) break;
        if (image->architecture <= capability && image->architecture > best) best = image->architecture;
        if (!oldest || image->architecture < oldest) oldest = image->architecture;
        offset += image->header_size + image->size;
    }
    return best ? best : oldest ? oldest : capability;
}

// How cudaFuncAttributes begins.
typedef struct {
    size_t shared_bytes, constant_bytes, local_bytes;
    int max_threads, registers, ptx_version, binary_version, cache_mode, max_dynamic_shared_bytes, carveout;
    int cluster_required;
} FunctionAttributes;

EXPORT Status cudaFuncGetAttributes(FunctionAttributes *attributes, const void *function) {
    TRY(noted(enter()));
    int architecture = architecture_of(function);
    *attributes = (FunctionAttributes){.max_threads = 1024,
                                       .registers = 32,
                                       .ptx_version = architecture,
                                       .binary_version = architecture,
                                       .max_dynamic_shared_bytes = 48 * KIB};
    return SUCCESS;
}

EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function, int threads,
                                                            size_t shared) {
    TRY(noted(enter()));
    *blocks = resident_blocks(threads, shared);
    return SUCCESS;
}

EXPORT Status cudaOccupancyMaxActiveClusters(int *clusters) {
    *clusters = current_multiprocessors();
    return noted(enter());
}

EXPORT Status cudaFuncSetAttribute(void) { return noted(enter()); }
ALIAS(cudaFuncSetCacheConfig, cudaFuncSetAttribute)
ALIAS(cudaKernelSetAttributeForDevice, cudaFuncSetAttribute)
ALIAS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cudaOccupancyMaxActiveBlocksPerMultiprocessor)

// `kernel<<<...>>>(...)` pushes its configuration, and the kernel's host stub pops it.
static PER_THREAD void *configured_stream;

EXPORT Status __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, void *stream) {
    configured_stream = stream;
    return SUCCESS;
}

EXPORT Status __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared, void **stream) {
    *grid = *block = (Dim3){1, 1, 1};
    *shared = 0;
    *stream = configured_stream;
    return SUCCESS;
}

EXPORT Status cudaLaunchKernel(const void *function, Dim3 grid, Dim3 block, void **arguments, size_t shared,
                               void *stream) {
    return noted(launch_kernel(stream));
}

typedef struct {
    Dim3 grid, block;
    size_t shared_bytes;
    void *stream;
} LaunchConfiguration;

EXPORT Status cudaLaunchKernelExC(const LaunchConfiguration *configuration) {
    return noted(launch_kernel(configuration->stream));
}

EXPORT Status cudaGetKernel(const void **kernel, const void *function) {
    *kernel = function;
    return SUCCESS;
}

EXPORT Status cudaLibraryLoadData(void **handle) {
    *handle = fresh_handle();
    return noted(initialise());
}

ALIAS(__cudaGetKernel, cudaGetKernel)
ALIAS(cudaGetFuncBySymbol, cudaGetKernel)
ALIAS(__cudaLaunchKernel, cudaLaunchKernel)
ALIAS(__cudaLaunchKernel_ptsz, cudaLaunchKernel)
ALIAS(cudaLaunchKernel_ptsz, cudaLaunchKernel)
ALIAS(cudaLaunchCooperativeKernel, cudaLaunchKernel)
ALIAS(cudaLaunchKernelExC_ptsz, cudaLaunchKernelExC)
ALIAS(cudaLibraryGetKernel, cudaLibraryLoadData)
SUCCEED(cudaLibraryUnload)
