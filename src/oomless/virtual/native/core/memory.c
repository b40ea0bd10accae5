// Allocates and frees memory of every kind, and keeps the ledger in step.
#include "core/memory.h"

#include <sys/mman.h>

#include "core/device.h"

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif
#ifndef MADV_POPULATE_WRITE  // Linux 5.14
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

void *map_untouched(void *fixed_address, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (fixed_address ? MAP_FIXED : 0);
    void *address = mmap(fixed_address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (address == MAP_FAILED) {
        refuse("cudaMalloc", "the host gave no address space; see `ulimit -v` and vm.overcommit_memory");
        return NULL;
    }
    madvise(address, size, MADV_NOHUGEPAGE);  // or one touched byte would cost 2 MiB
    madvise(address, size, MADV_DONTDUMP);
    // A forked loader worker then inherits no pages. virtual/touched.py knows device memory by this flag.
    madvise(address, size, MADV_WIPEONFORK);
    return address;
}

// CUDA locks every page at once, so pinned memory takes its whole size in RAM, whether or not the job writes to it.
static void *map_pinned(size_t size) {
    char *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return NULL;
    madvise(address, size, MADV_HUGEPAGE);  // far fewer faults
    for (size_t offset = 0; offset < size; offset += PAGE) ((volatile char *)address)[offset] = 0;
    return address;
}

void make_resident(void *address, size_t size) {
    size_t before = (uintptr_t)address % PAGE;
    char *start = (char *)address - before;
    if (madvise(start, before + size, MADV_POPULATE_WRITE)) madvise(start, before + size, MADV_POPULATE_READ);
}

// Large allocations take whole granules. Small ones share them.
static size_t footprint(size_t size) { return round_up(size, size > MIB ? GRANULE : 512); }

static Status account_for(const Region *region) {
    if (region->kind == POOLED) return pool_take(region->device, region->size);
    if (region->kind != ALLOCATED) return SUCCESS;
    return charge(devices[region->device].gpu, ALLOCATOR, footprint(region->size)) ? SUCCESS : OUT_OF_MEMORY;
}

static void release(const Region *region) {
    if (region->base) munmap(region->base, region->size);
    if (region->share) remove_share(region->share);
    if (region->kind == POOLED) pool_give_back(region->device, region->size);
    if (region->kind == ALLOCATED) discharge(devices[region->device].gpu, ALLOCATOR, footprint(region->size));
}

Status allocate(void **address, size_t size, RegionKind kind) {
    TRY(enter());
    *address = NULL;
    if (size == 0) return SUCCESS;
    if (size > SIZE_MAX / 2) return OUT_OF_MEMORY;
    Region region = {.size = size, .kind = kind, .device = current_device};
    TRY(account_for(&region));
    region.base = kind == PINNED ? map_pinned(size) : map_untouched(NULL, size);
    if (!region.base || !add_region(region)) {
        release(&region);
        return OUT_OF_MEMORY;
    }
    *address = region.base;
    return SUCCESS;
}

Status deallocate(void *address) {
    if (!address) return enter();
    TRY(initialise());
    Region region;
    if (!find_region(address, &region) || region.kind == MAPPED || region.kind == REGISTERED) return INVALID_VALUE;
    wait_for_device(region.device);  // a pending collective may still write there
    if (!take_region(address, &region)) return INVALID_VALUE;
    release(&region);
    return SUCCESS;
}

Status memory_info(size_t *available, size_t *total) {
    TRY(enter());
    if (available) *available = available_bytes(devices[current_device].gpu);
    if (total) *total = gpu_of(current_device)->capacity;
    return SUCCESS;
}
