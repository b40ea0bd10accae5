// What NVML and nvidia-smi both report.
#pragma once

#include <stdio.h>
#include <string.h>

#include "core/ledger.h"

#define DRIVER_RELEASE "580.65.06"  // the first driver for CUDA 13.0

static inline void gpu_pci_address(int gpu, char text[32]) {
    snprintf(text, 32, "%08X:%02X:00.0", pci_domain(gpu), pci_bus(gpu));
}

// The gpu with this UUID, or -1.
static inline int gpu_with_uuid(const char *text) {
    for (int gpu = 0; gpu < (int)ledger->gpu_count; gpu++) {
        char uuid[41];
        gpu_uuid_text(gpu, uuid);
        if (strcmp(uuid, text) == 0) return gpu;
    }
    return -1;
}

static inline bool process_name(unsigned pid, char *text, unsigned size) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool found = fgets(text, size, file);
    fclose(file);
    return found;
}
