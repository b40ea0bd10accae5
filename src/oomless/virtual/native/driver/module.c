// Kernels that are compiled at run time, by NVRTC, Triton or Inductor. They load, and launching them does nothing.
#include "core/device.h"

EXPORT Status cuModuleLoad(void **handle) {
    *handle = fresh_handle();
    return enter();
}

ALIAS(cuKernelGetFunction, cuModuleLoad)
ALIAS(cuLibraryGetKernel, cuModuleLoad)
ALIAS(cuLibraryGetModule, cuModuleLoad)
ALIAS(cuLibraryLoadData, cuModuleLoad)
ALIAS(cuModuleGetFunction, cuModuleLoad)
ALIAS(cuModuleLoadData, cuModuleLoad)
ALIAS(cuModuleLoadDataEx, cuModuleLoad)
ALIAS(cuModuleLoadFatBinary, cuModuleLoad)

EXPORT Status cuLinkCreate_v2(unsigned count, void *options, void *values, void **link) { return cuModuleLoad(link); }

EXPORT Status cuLinkComplete(void *link, const void **image, size_t *size) {
    *image = "";
    if (size) *size = 1;
    return SUCCESS;
}

// CUfunction_attribute
enum { MAX_THREADS = 0, REGISTERS = 4, PTX_VERSION = 5, BINARY_VERSION = 6, MAX_DYNAMIC_SHARED_BYTES = 8 };

EXPORT Status cuFuncGetAttribute(int *value, int attribute, void *function) {
    switch (attribute) {
        case MAX_THREADS: *value = 1024; break;
        case REGISTERS: *value = 32; break;
        case PTX_VERSION:
        case BINARY_VERSION: *value = current_capability(); break;
        case MAX_DYNAMIC_SHARED_BYTES: *value = 48 * KIB; break;
        default: *value = 0;
    }
    return SUCCESS;
}

REFUSE(cuFuncGetParamInfo, NOT_SUPPORTED, "the virtual GPU does not read compiled kernels")

EXPORT Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads, size_t shared) {
    TRY(enter());
    *blocks = resident_blocks(threads, shared);
    return SUCCESS;
}

EXPORT Status cuOccupancyMaxActiveClusters(int *clusters) {
    *clusters = current_multiprocessors();
    return enter();
}

EXPORT Status cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared, void *stream) {
    return launch_kernel(stream);
}

ALIAS(cuLaunchCooperativeKernel, cuLaunchKernel)

// How CUlaunchConfig begins.
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
} LaunchConfiguration;

EXPORT Status cuLaunchKernelEx(const LaunchConfiguration *configuration) { return launch_kernel(configuration->stream); }

SUCCEED(cuFuncSetAttribute)
SUCCEED(cuFuncSetCacheConfig)
SUCCEED(cuKernelSetAttribute)
SUCCEED(cuLibraryUnload)
SUCCEED(cuLinkAddData_v2)
SUCCEED(cuLinkDestroy)
SUCCEED(cuModuleUnload)
SUCCEED(cuTensorMapEncodeIm2col)
SUCCEED(cuTensorMapEncodeTiled)
