// Copies and fills. Small ones are really done, and large ones are skipped.
#include <stdlib.h>
#include <string.h>

#include "core/device.h"
#include "core/memory.h"

static _Atomic size_t limit = MIB;

__attribute__((constructor)) static void read_limit(void) {
    const char *text = getenv("OOMLESS_COPY_LIMIT");
    if (text && *text) limit = strtoull(text, NULL, 10);
}

size_t copy_limit(void) { return limit; }
EXPORT void oomless_set_copy_limit(size_t bytes) { limit = bytes; }

static const char ZEROS[PAGE];

static size_t rest_of_page(const char *address, size_t size) {
    size_t rest = PAGE - (uintptr_t)address % PAGE;
    return rest < size ? rest : size;
}

// Reading an untouched page costs no RAM and writing it does, so zeros are not written over zeros.
static void write_within_page(char *target, const char *source, size_t size) {
    if (memcmp(source, ZEROS, size) != 0 || memcmp(target, ZEROS, size) != 0) memcpy(target, source, size);
}

void copy_sparsely(void *target, const void *source, size_t size) {
    char *to = target;
    const char *from = source;
    if (to < from + size && from < to + size) {
        if (to != from) memmove(to, from, size);
        return;
    }
    for (size_t done = 0, step; done < size; done += step) {
        step = rest_of_page(to + done, size - done);
        write_within_page(to + done, from + done, step);
    }
}

static bool is_on_device(const void *address) {
    Region region;
    return find_region(address, &region) && !is_host(&region);
}

Status copy_on_stream(void *target, const void *source, size_t size, void *stream) {
    TRY(begin_work(stream));
    if (size == 0) return SUCCESS;
    if (!target || !source) return INVALID_VALUE;
    if (size <= limit || !(is_on_device(target) || is_on_device(source))) copy_sparsely(target, source, size);
    return SUCCESS;
}

Status fill_on_stream(void *target, uint32_t value, size_t width, size_t count, void *stream) {
    TRY(begin_work(stream));
    char *to = target;
    size_t size = width * count;
    if (size == 0 || size > limit) return SUCCESS;
    if (!target) return INVALID_VALUE;
    if (value == 0) {
        for (size_t done = 0, step; done < size; done += step) {
            step = rest_of_page(to + done, size - done);
            write_within_page(to + done, ZEROS, step);
        }
    } else if (width == 1) {
        memset(to, value, size);
    } else {
        for (size_t done = 0; done < size; done += width) memcpy(to + done, &value, width);
    }
    return SUCCESS;
}
