// Addresses and physical memory, managed apart. Expandable segments are built on these calls.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/device.h"
#include "core/memory.h"

enum { ON_DEVICE = 1 };          // CUmemLocationType
enum { DESCRIPTOR_HANDLE = 1 };  // CUmemAllocationHandleType

// CUmemAllocationProp
typedef struct {
    int type, handle_types, location_type, device;
    void *windows_only;
    unsigned char flags[8];
} Properties;

// Physical memory lives until its handle is released and it is mapped nowhere.
typedef struct {
    _Atomic int references;
    Properties properties;
    size_t charged;
    char *mapped_at;
    int descriptor;  // of memory imported from another process, and otherwise -1
} Physical;

EXPORT Status cuMemGetAllocationGranularity(size_t *granularity) {
    *granularity = GRANULE;
    return SUCCESS;
}

EXPORT Status cuMemAddressReserve(void **address, size_t size) {
    TRY(initialise());
    *address = map_untouched(NULL, size);
    return *address ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT Status cuMemAddressFree(void *address, size_t size) { return munmap(address, size) ? INVALID_VALUE : SUCCESS; }

static Status new_physical(Physical **handle, const Properties *properties, size_t charged, int descriptor) {
    Physical *physical = malloc(sizeof *physical);
    if (!physical || (charged && !charge(devices[properties->device].gpu, ALLOCATOR, charged))) {
        free(physical);
        return OUT_OF_MEMORY;
    }
    *physical = (Physical){1, *properties, charged, NULL, descriptor};
    *handle = physical;
    return SUCCESS;
}

EXPORT Status cuMemCreate(Physical **handle, size_t size, const Properties *properties, unsigned long long flags) {
    bool on_device = properties->location_type == ON_DEVICE;
    TRY(on_device ? check_device(properties->device) : initialise());
    if (size == 0 || size % GRANULE) return INVALID_VALUE;
    return new_physical(handle, properties, on_device ? size : 0, -1);
}

EXPORT Status cuMemRelease(Physical *physical) {
    TRY(initialise());
    if (--physical->references) return SUCCESS;
    if (physical->charged) discharge(devices[physical->properties.device].gpu, ALLOCATOR, physical->charged);
    if (physical->descriptor >= 0) close(physical->descriptor);
    free(physical);
    return SUCCESS;
}

EXPORT Status cuMemMap(char *address, size_t size, size_t offset, Physical *physical, unsigned long long flags) {
    TRY(initialise());
    Region region = {address, size, MAPPED, physical->properties.device, 0, physical};
    if (physical->descriptor >= 0 && !map_share(address, size, physical->descriptor)) return INVALID_VALUE;
    if (!add_region(region)) return INVALID_VALUE;
    physical->references++;
    physical->mapped_at = address;
    return SUCCESS;
}

EXPORT Status cuMemUnmap(char *address, size_t size) {
    TRY(initialise());
    Region region;
    for (char *next = address; next < address + size; next += region.size) {
        if (!find_region(next, &region) || region.kind != MAPPED || !take_region(next, &region)) return INVALID_VALUE;
        if (region.share) remove_share(region.share);
        ((Physical *)region.owner)->mapped_at = NULL;
        cuMemRelease(region.owner);
    }
    return map_untouched(address, size) ? SUCCESS : OUT_OF_MEMORY;
}

SUCCEED(cuMemSetAccess)

EXPORT Status cuMemRetainAllocationHandle(Physical **handle, void *address) {
    Region region;
    if (!find_region(address, &region) || region.kind != MAPPED) return INVALID_VALUE;
    *handle = region.owner;
    (*handle)->references++;
    return SUCCESS;
}

EXPORT Status cuMemGetAllocationPropertiesFromHandle(Properties *properties, Physical *physical) {
    *properties = physical->properties;
    return SUCCESS;
}

EXPORT Status cuMemExportToShareableHandle(int *descriptor, Physical *physical, int type, unsigned long long flags) {
    if (type != DESCRIPTOR_HANDLE || !physical->mapped_at) {
        refuse(__func__, "the virtual GPU shares only mapped memory, and only as a file descriptor");
        return NOT_SUPPORTED;
    }
    ShareId id;
    TRY(share_region(physical->mapped_at, &id));
    *descriptor = open_share(id);
    return *descriptor < 0 ? INVALID_VALUE : SUCCESS;
}

EXPORT Status cuMemImportFromShareableHandle(Physical **handle, intptr_t descriptor, int type) {
    TRY(initialise());
    int own = type == DESCRIPTOR_HANDLE ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    Properties properties = {.type = 1, .handle_types = type, .location_type = ON_DEVICE, .device = current_device};
    return own < 0 ? INVALID_VALUE : new_physical(handle, &properties, 0, own);
}

#define NO_MULTICAST "the virtual GPU has no NVLink multicast"
REFUSE(cuMulticastAddDevice, NOT_SUPPORTED, NO_MULTICAST)
REFUSE(cuMulticastBindMem, NOT_SUPPORTED, NO_MULTICAST)
REFUSE(cuMulticastCreate, NOT_SUPPORTED, NO_MULTICAST)
REFUSE(cuMulticastUnbind, NOT_SUPPORTED, NO_MULTICAST)
