// What NVML and nvidia-smi both report.
#pragma once

#include <stdio.h>
#include <string.h>

#include "core/ledger.h"

#define DRIVER_RELEASE "580.65.06"  // the first driver for CUDA 13.0

static inline void card_pci_address(int card, char text[32]) {
    snprintf(text, 32, "%08X:%02X:00.0", pci_domain(card), pci_bus(card));
}

// The card with this UUID, or -1.
static inline int card_with_uuid(const char *text) {
    for (int card = 0; card < (int)ledger->card_count; card++) {
        char uuid[41];
        card_uuid_text(card, uuid);
        if (strcmp(uuid, text) == 0) return card;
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
