// The known ranges of addresses, sorted so that a look-up is a binary search.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/memory.h"

static Region *regions;
static size_t count, room;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// The index of the first region that ends after `address`.
static size_t position(const char *address) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle].base + regions[middle].size <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static bool make_room(void) {
    if (count < room) return true;
    Region *larger = realloc(regions, (2 * room + 64) * sizeof *larger);
    if (!larger) return false;
    regions = larger;
    room = 2 * room + 64;
    return true;
}

bool add_region(Region region) {
    pthread_mutex_lock(&mutex);
    size_t i = position(region.base);
    bool added = (i == count || regions[i].base >= region.base + region.size) && make_room();
    if (added) {
        memmove(&regions[i + 1], &regions[i], (count++ - i) * sizeof *regions);
        regions[i] = region;
    }
    pthread_mutex_unlock(&mutex);
    return added;
}

bool find_region(const void *address, Region *region) {
    pthread_mutex_lock(&mutex);
    size_t i = position(address);
    bool found = i < count && regions[i].base <= (const char *)address;
    if (found) *region = regions[i];
    pthread_mutex_unlock(&mutex);
    return found;
}

bool take_region(const void *base, Region *region) {
    pthread_mutex_lock(&mutex);
    size_t i = position(base);
    bool found = i < count && regions[i].base == base;
    if (found) {
        *region = regions[i];
        memmove(&regions[i], &regions[i + 1], (--count - i) * sizeof *regions);
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

void set_region_share(const void *base, ShareId id) {
    pthread_mutex_lock(&mutex);
    size_t i = position(base);
    if (i < count && regions[i].base == base) regions[i].share = id;
    pthread_mutex_unlock(&mutex);
}
