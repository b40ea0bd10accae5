// Looks into the real NVIDIA libraries that the process has loaded beside the stand-in.
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "core/cuda.h"

typedef struct {
    const char *paths[64];
    size_t count;
} Libraries;

static int collect(struct dl_phdr_info *object, size_t size, void *data) {
    Libraries *libraries = data;
    const char *name = basename(object->dlpi_name);
    bool is_nvidia = strncmp(name, "libcu", 5) == 0 || strncmp(name, "libnccl", 7) == 0;
    if (is_nvidia && strncmp(name, "libcuda.", 8) != 0) libraries->paths[libraries->count++] = object->dlpi_name;
    return libraries->count == COUNT(libraries->paths);
}

// RTLD_NEXT would miss the libraries that Python loads outside the global scope.
void *real_symbol(const char *name) {
    Libraries libraries = {0};
    dl_iterate_phdr(collect, &libraries);
    Dl_info own, found;
    dladdr(real_symbol, &own);
    for (size_t i = 0; i < libraries.count; i++) {
        void *library = dlopen(libraries.paths[i], RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        void *symbol = dlsym(library, name);
        dlclose(library);
        if (symbol && dladdr(symbol, &found) && found.dli_fbase != own.dli_fbase) return symbol;
    }
    return NULL;
}

int runtime_version(void) {
    static _Atomic int known;
    if (known) return known;
    int version = 0;
    Status (*real)(int *) = real_symbol("cudaRuntimeGetVersion");
    if (!real || real(&version) != SUCCESS) return DRIVER_VERSION;
    return known = version;
}
