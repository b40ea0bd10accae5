// Shares device memory between processes, by moving it into a sparse file at the same address.
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/ledger.h"
#include "core/memory.h"

static char *share_path(char path[PATH_MAX], ShareId id) { return machine_file(path, "ipc-%" PRIx64, id); }

int open_share(ShareId id) {
    char path[PATH_MAX];
    return open(share_path(path, id), O_RDWR | O_CLOEXEC);
}

void remove_share(ShareId id) {
    char path[PATH_MAX];
    unlink(share_path(path, id));
}

void *map_share(void *fixed_address, size_t size, int descriptor) {
    int flags = MAP_SHARED | (fixed_address ? MAP_FIXED : 0);
    void *address = mmap(fixed_address, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (address == MAP_FAILED) return NULL;
    madvise(address, size, MADV_RANDOM);  // no read-ahead through the holes
    return address;
}

static bool save_touched_pages(const Region *region, int descriptor) {
    unsigned char resident[1024];
    size_t page = sysconf(_SC_PAGESIZE), window = sizeof resident * page;
    for (size_t start = 0; start < region->size; start += window) {
        size_t length = region->size - start < window ? region->size - start : window;
        if (mincore(region->base + start, length, resident) != 0) return false;
        for (size_t offset = start; offset < start + length; offset += page) {
            bool touched = resident[(offset - start) / page] & 1;
            if (touched && pwrite(descriptor, region->base + offset, page, offset) != (ssize_t)page) return false;
        }
    }
    return true;
}

static bool move_to_file(const Region *region, ShareId id) {
    char path[PATH_MAX];
    int descriptor = open(share_path(path, id), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (descriptor < 0) return false;
    bool moved = ftruncate(descriptor, region->size) == 0 && save_touched_pages(region, descriptor) &&
                 map_share(region->base, region->size, descriptor);
    close(descriptor);
    if (moved) set_region_share(region->base, id);
    else unlink(path);
    return moved;
}

Status share_region(const void *base, ShareId *id) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static uint32_t count;
    Region region;
    Status status = SUCCESS;
    pthread_mutex_lock(&mutex);
    if (!find_region(base, &region) || (region.kind != ALLOCATED && region.kind != MAPPED)) {
        status = INVALID_VALUE;
    } else {
        *id = region.share ? region.share : (ShareId)getpid() << 32 | ++count;
        if (!region.share && !move_to_file(&region, *id)) status = NOT_SUPPORTED;
    }
    pthread_mutex_unlock(&mutex);
    if (status == NOT_SUPPORTED) refuse("cudaIpcGetMemHandle", "its file could not be written to the scratch folder");
    return status;
}
