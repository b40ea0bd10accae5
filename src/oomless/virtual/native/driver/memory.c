// The driver's calls that allocate, copy and describe memory.
#include "core/memory.h"

#include "core/device.h"

EXPORT Status cuMemAlloc_v2(void **address, size_t size) { return allocate(address, size, ALLOCATED); }
EXPORT Status cuMemFree_v2(void *address) { return deallocate(address); }
// Only PyTorch itself is told of an overdraft, and it asks the runtime.
EXPORT Status cuMemGetInfo_v2(size_t *available, size_t *total) {
    TRY(memory_info(NULL, total));
    if (available) *available = free_bytes(devices[current_device].gpu);
    return SUCCESS;
}

EXPORT Status cuMemcpy(void *target, const void *source, size_t size) {
    return copy_on_stream(target, source, size, NULL);
}
ALIAS(cuMemcpyDtoD_v2, cuMemcpy)
ALIAS(cuMemcpyDtoH_v2, cuMemcpy)
ALIAS(cuMemcpyHtoD_v2, cuMemcpy)

EXPORT Status cuMemcpyAsync(void *target, const void *source, size_t size, void *stream) {
    return copy_on_stream(target, source, size, stream);
}

ALIAS(cuMemcpyDtoDAsync_v2, cuMemcpyAsync)
ALIAS(cuMemcpyDtoHAsync_v2, cuMemcpyAsync)
ALIAS(cuMemcpyHtoDAsync_v2, cuMemcpyAsync)

EXPORT Status cuMemsetD8Async(void *target, unsigned char value, size_t count, void *stream) {
    return fill_on_stream(target, value, 1, count, stream);
}

EXPORT Status cuMemsetD32Async(void *target, uint32_t value, size_t count, void *stream) {
    return fill_on_stream(target, value, sizeof value, count, stream);
}

EXPORT Status cuStreamWriteValue32_v2(void *stream, void *target, uint32_t value, unsigned flags) {
    return fill_on_stream(target, value, sizeof value, 1, stream);
}

// Torch 2.6 and 2.7 look this name up whenever they run out of memory, and fail without it.
ALIAS(cuStreamWriteValue32, cuStreamWriteValue32_v2)

EXPORT Status cuMemGetAddressRange_v2(void **base, size_t *size, const void *address) {
    TRY(initialise());
    Region region;
    if (!find_region(address, &region)) return NOT_FOUND;
    if (base) *base = region.base;
    if (size) *size = region.size;
    return SUCCESS;
}

// CUpointer_attribute
enum {
    CONTEXT_OF = 1,
    MEMORY_TYPE = 2,
    DEVICE_POINTER = 3,
    HOST_POINTER = 4,
    IS_MANAGED = 8,
    DEVICE_ORDINAL = 9,
    RANGE_START = 11,
    RANGE_SIZE = 12,
};

// Memory that CUDA does not know has an empty region, and so null attributes.
static Status describe(void *value, int attribute, char *address, const Region *region) {
    bool known = region->base;
    switch (attribute) {
        case CONTEXT_OF: *(Device **)value = known ? &devices[region->device] : NULL; break;
        case MEMORY_TYPE: *(unsigned *)value = !known ? 0 : is_host(region) ? 1 : 2; break;
        case DEVICE_POINTER: *(char **)value = known ? address : NULL; break;
        case HOST_POINTER: *(char **)value = is_host(region) ? address : NULL; break;
        case IS_MANAGED: *(unsigned *)value = region->kind == MANAGED; break;
        case DEVICE_ORDINAL: *(int *)value = known ? region->device : -2; break;
        case RANGE_START: *(char **)value = region->base; break;
        case RANGE_SIZE: *(size_t *)value = region->size; break;
        default: refuse("cuPointerGetAttribute", "the virtual GPU does not keep that attribute"); return NOT_SUPPORTED;
    }
    return SUCCESS;
}

EXPORT Status cuPointerGetAttribute(void *value, int attribute, char *address) {
    TRY(initialise());
    Region region;
    return find_region(address, &region) ? describe(value, attribute, address, &region) : INVALID_VALUE;
}

EXPORT Status cuPointerGetAttributes(unsigned count, const int *attributes, void **values, char *address) {
    TRY(initialise());
    Region region = {0};
    find_region(address, &region);
    for (unsigned i = 0; i < count; i++) TRY(describe(values[i], attributes[i], address, &region));
    return SUCCESS;
}
