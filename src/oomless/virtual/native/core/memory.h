// Device memory is host memory that stays untouched, and so costs no RAM, until something small is copied into it.
#pragma once

#include "core/cuda.h"

#define PAGE ((size_t)4096)
#define GRANULE (2 * MIB)  // the unit in which a gpu hands out memory

typedef enum { ALLOCATED, POOLED, MAPPED, IMPORTED, MANAGED, PINNED, REGISTERED } RegionKind;

// Names the file behind memory that is shared with other processes. Zero while it is private.
typedef uint64_t ShareId;

typedef struct {
    char *base;
    size_t size;
    RegionKind kind;
    int device;
    ShareId share;
    void *owner;  // of MAPPED memory: its physical allocation
} Region;

static inline bool is_host(const Region *region) { return region->kind >= PINNED; }

// regions.c: every range of addresses that CUDA knows.
bool add_region(Region region);
bool find_region(const void *address, Region *region);
bool take_region(const void *base, Region *region);
void set_region_share(const void *base, ShareId id);

// memory.c
void *map_untouched(void *fixed_address, size_t size);
void make_resident(void *address, size_t size);  // as pinning does to the job's own memory
Status allocate(void **address, size_t size, RegionKind kind);
Status deallocate(void *address);
Status memory_info(size_t *available, size_t *total);

// runtime/pool.c: the stream-ordered allocator's account of each device.
Status pool_take(int device, size_t size);
void pool_give_back(int device, size_t size);

// copy.c. These wait for the stream, and skip what is above the copy limit.
Status copy_on_stream(void *target, const void *source, size_t size, void *stream);
Status fill_on_stream(void *target, uint32_t value, size_t width, size_t count, void *stream);
void copy_sparsely(void *target, const void *source, size_t size);

// share.c
Status share_region(const void *base, ShareId *id);
int open_share(ShareId id);
void *map_share(void *fixed_address, size_t size, int descriptor);
void remove_share(ShareId id);
