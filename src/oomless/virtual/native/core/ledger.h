// The ledger: a file, mapped by every process of the job, that says who holds how much of each gpu.
// virtual/ledger.py creates and reads the same layout.
//
// A process owns a holding for as long as it keeps a POSIX lock on the holding's first byte. The kernel drops that lock
// when the process dies, however it dies and before it is reaped, and a forked child does not inherit it.
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "core/cuda.h"

#define MAX_GPUS 4096
#define MAX_HOLDINGS 16384

typedef struct {
    char name[64];
    uint64_t capacity, context, peak_used, peak_overhead;
    int32_t capability, multiprocessors;
    uint32_t has_nvlink;
    uint32_t peak_communicators;  // of NCCL: the most that one process has had connected
} Gpu;

typedef enum { CONTEXT, LIBRARY, ALLOCATOR, ACCOUNTS } Account;

// What one process holds on one gpu. A free entry has no pid.
typedef struct {
    int32_t pid, gpu;
    uint64_t bytes[ACCOUNTS];
} Holding;

typedef struct {
    uint32_t gpu_count, holding_count;
    _Atomic uint32_t bell;  // a futex, rung when a process may have unblocked another
    uint32_t was_measured;  // NVML or nvidia-smi has told the job of a gpu's memory
    Gpu gpus[MAX_GPUS];
    Holding holdings[MAX_HOLDINGS];
} Ledger;

extern Ledger *ledger;

// Maps the ledger on first use. False outside a virtual machine.
bool open_ledger(void);

// Writes the path of a file in the machine's folder to `path`.
__attribute__((format(printf, 2, 3))) char *machine_file(char path[PATH_MAX], const char *format, ...);

// Takes, waits for or drops (`type` as for fcntl) the lock on one byte of the ledger.
bool lock_ledger_byte(const void *byte, short type);

bool is_live(const Holding *holding);
uint64_t held_bytes(const Holding *holding);
uint64_t used_bytes(int gpu);
uint64_t free_bytes(int gpu);

void gpu_uuid(int gpu, unsigned char uuid[16]);
void gpu_uuid_text(int gpu, char text[41]);
static inline int pci_domain(int gpu) { return gpu / 128; }
static inline int pci_bus(int gpu) { return gpu % 128 + 1; }
int gpu_at_pci_address(const char *address);  // -1 when there is none

// charge.c. A charge that does not fit changes nothing, and is logged as a denial unless it is the allocator's.
bool charge(int gpu, Account account, size_t bytes);
size_t available_bytes(int gpu);  // to this process, with its overdraft
void discharge(int gpu, Account account, size_t bytes);
void count_communicators(int gpu, int change);

// log.c
void log_denial(int gpu, const char *what, size_t requested, size_t available);
const char *last_refusal(void);
