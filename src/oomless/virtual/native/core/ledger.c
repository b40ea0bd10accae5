// Finds and reads the ledger.
#include "core/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

Ledger *ledger;
static int descriptor = -1;  // never closed: closing any descriptor of a file drops the process's locks on it
static char folder[PATH_MAX / 2];

// Read at start-up, because a script may clear its environment.
__attribute__((constructor)) static void find_folder(void) {
    const char *value = getenv("OOMLESS_VIRTUAL");
    if (value && strlen(value) < sizeof folder) strcpy(folder, value);
}

char *machine_file(char path[PATH_MAX], const char *format, ...) {
    path[0] = '\0';
    if (!folder[0]) return path;
    int length = snprintf(path, PATH_MAX, "%s/", folder);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path + length, PATH_MAX - length, format, arguments);
    va_end(arguments);
    return path;
}

static void map_ledger(void) {
    char path[PATH_MAX];
    descriptor = open(machine_file(path, "ledger"), O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return;
    void *memory = mmap(NULL, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory != MAP_FAILED) ledger = memory;
}

bool open_ledger(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_ledger);
    return ledger;
}

static struct flock lock_of(const void *byte, short type) {
    return (struct flock){.l_type = type, .l_start = (const char *)byte - (const char *)ledger, .l_len = 1};
}

bool lock_ledger_byte(const void *byte, short type) {
    struct flock lock = lock_of(byte, type);
    while (fcntl(descriptor, F_SETLKW, &lock) != 0) {
        if (errno != EINTR) return false;
    }
    return true;
}

bool is_live(const Holding *holding) {
    if (!holding->pid) return false;
    if (holding->pid == getpid()) return true;  // a process is not told of its own locks
    struct flock lock = lock_of(holding, F_WRLCK);
    return fcntl(descriptor, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

uint64_t held_bytes(const Holding *holding) {
    return holding->bytes[CONTEXT] + holding->bytes[LIBRARY] + holding->bytes[ALLOCATOR];
}

uint64_t used_bytes(int gpu) {
    uint64_t used = 0;
    for (uint32_t i = 0; i < ledger->holding_count; i++) {
        const Holding *holding = &ledger->holdings[i];
        if (holding->gpu == gpu && is_live(holding)) used += held_bytes(holding);
    }
    return used;
}

uint64_t free_bytes(int gpu) {
    uint64_t used = used_bytes(gpu), capacity = ledger->gpus[gpu].capacity;
    return used < capacity ? capacity - used : 0;
}

// The first bytes differ between gpus, since CUDA_VISIBLE_DEVICES accepts any unique prefix.
void gpu_uuid(int gpu, unsigned char uuid[16]) {
    uint32_t scrambled = (uint32_t)(gpu + 1) * 0x9e3779b1u;
    for (int i = 0; i < 4; i++) uuid[i] = scrambled >> (24 - 8 * i);
    memcpy(uuid + 4, "oomless-card", 12);
}

void gpu_uuid_text(int gpu, char text[41]) {
    unsigned char uuid[16];
    gpu_uuid(gpu, uuid);
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) *text++ = '-';
        text += sprintf(text, "%02x", uuid[i]);
    }
}

int gpu_at_pci_address(const char *address) {
    unsigned domain, bus, device;
    if (sscanf(address, "%x:%x:%x", &domain, &bus, &device) != 3) return -1;
    for (int gpu = 0; gpu < (int)ledger->gpu_count; gpu++) {
        if ((unsigned)pci_domain(gpu) == domain && (unsigned)pci_bus(gpu) == bus) return gpu;
    }
    return -1;
}
