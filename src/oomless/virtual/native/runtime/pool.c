// The stream-ordered allocator behind `backend:cudaMallocAsync`. The real one remaps pages, so it does not fragment.
#include <pthread.h>

#include "core/device.h"
#include "core/memory.h"

#define CHUNK (32 * MIB)  // the step by which a pool grows

enum { RELEASE_THRESHOLD = 4, RESERVED, RESERVED_PEAK, USED, USED_PEAK, POOL_ATTRIBUTES };

// Indexed by cudaMemPoolAttr. The attributes before the threshold are ints that tune reuse.
typedef uint64_t Pool[POOL_ATTRIBUTES];

static Pool pools[MAX_GPUS];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void trim(int device, uint64_t keep) {
    uint64_t *pool = pools[device];
    if (keep >= pool[RESERVED]) return;
    uint64_t needed = round_up(keep > pool[USED] ? keep : pool[USED], CHUNK);
    if (needed < pool[RESERVED]) discharge(devices[device].gpu, ALLOCATOR, pool[RESERVED] - needed);
    pool[RESERVED] = needed;
}

Status pool_take(int device, size_t size) {
    uint64_t *pool = pools[device];
    pthread_mutex_lock(&mutex);
    uint64_t needed = round_up(pool[USED] + size, CHUNK);
    bool fits = needed <= pool[RESERVED] || charge(devices[device].gpu, ALLOCATOR, needed - pool[RESERVED]);
    if (fits) {
        pool[USED] += size;
        if (needed > pool[RESERVED]) pool[RESERVED] = needed;
        if (pool[USED] > pool[USED_PEAK]) pool[USED_PEAK] = pool[USED];
        if (pool[RESERVED] > pool[RESERVED_PEAK]) pool[RESERVED_PEAK] = pool[RESERVED];
    }
    pthread_mutex_unlock(&mutex);
    return fits ? SUCCESS : OUT_OF_MEMORY;
}

void pool_give_back(int device, size_t size) {
    pthread_mutex_lock(&mutex);
    pools[device][USED] -= size;
    trim(device, pools[device][RELEASE_THRESHOLD]);
    pthread_mutex_unlock(&mutex);
}

EXPORT Status cudaMallocAsync(void **address, size_t size, void *stream) {
    int selected = current_device;
    current_device = stream_of(stream)->device;
    Status status = allocate(address, size, POOLED);
    current_device = selected;
    return noted(status);
}

EXPORT Status cudaFreeAsync(void *address, void *stream) { return noted(deallocate(address)); }

EXPORT Status cudaDeviceGetDefaultMemPool(Pool **pool, int device) {
    TRY(noted(check_device(device)));
    *pool = &pools[device];
    return SUCCESS;
}

ALIAS(cudaDeviceGetMemPool, cudaDeviceGetDefaultMemPool)

EXPORT Status cudaMemPoolTrimTo(Pool *pool, size_t keep) {
    TRY(noted(initialise()));
    pthread_mutex_lock(&mutex);
    trim(pool - pools, keep);
    pthread_mutex_unlock(&mutex);
    return SUCCESS;
}

EXPORT Status cudaMemPoolGetAttribute(Pool *pool, unsigned attribute, void *value) {
    if (attribute >= POOL_ATTRIBUTES) return noted(INVALID_VALUE);
    if (attribute < RELEASE_THRESHOLD) *(int *)value = 1;
    else *(uint64_t *)value = (*pool)[attribute];
    return SUCCESS;
}

EXPORT Status cudaMemPoolSetAttribute(Pool *pool, unsigned attribute, const uint64_t *value) {
    if (attribute == RELEASE_THRESHOLD) (*pool)[attribute] = *value;
    if (attribute == RESERVED_PEAK || attribute == USED_PEAK) (*pool)[attribute] = (*pool)[attribute - 1];
    return SUCCESS;
}

SUCCEED(cudaMemPoolSetAccess)
