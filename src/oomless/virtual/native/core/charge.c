// Changes the ledger. The lock on its first byte admits one process at a time.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "core/ledger.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Holding *mine[MAX_GPUS];
static bool denied[MAX_GPUS][ACCOUNTS];  // so that a loop that retries logs one denial

static _Atomic size_t overdraft;

// Lets this process take more than a gpu has, to find out how much a job needs. The gpu still reports its own size.
EXPORT void oomless_allow_overdraft(size_t bytes) { overdraft = bytes; }

static size_t left_after(int gpu, uint64_t used) {
    uint64_t limit = ledger->gpus[gpu].capacity + overdraft;
    return used < limit ? limit - used : 0;
}

size_t available_bytes(int gpu) { return left_after(gpu, used_bytes(gpu)); }

static void lock(void) {
    pthread_mutex_lock(&mutex);
    lock_ledger_byte(ledger, F_WRLCK);
}

static void unlock(void) {
    lock_ledger_byte(ledger, F_UNLCK);
    pthread_mutex_unlock(&mutex);
}

// Frees what dead processes held, or this one before an exec, and adds up the rest.
static Holding sweep(int gpu) {
    Holding total = {0};
    pid_t pid = getpid();
    for (uint32_t i = 0; i < ledger->holding_count; i++) {
        Holding *holding = &ledger->holdings[i];
        if (holding->gpu != gpu || !holding->pid) continue;
        if (holding->pid == pid ? holding != mine[gpu] : !is_live(holding)) *holding = (Holding){0};
        for (int account = 0; account < ACCOUNTS; account++) total.bytes[account] += holding->bytes[account];
    }
    return total;
}

static Holding *own_holding(int gpu) {
    for (uint32_t i = 0; i < MAX_HOLDINGS && !mine[gpu]; i++) {
        Holding *holding = &ledger->holdings[i];
        if (holding->pid) continue;
        if (!lock_ledger_byte(holding, F_WRLCK)) break;
        *holding = (Holding){.pid = getpid(), .gpu = gpu};
        if (i >= ledger->holding_count) ledger->holding_count = i + 1;
        mine[gpu] = holding;
    }
    if (!mine[gpu]) refuse("cuDevicePrimaryCtxRetain", "no entry of the ledger could be locked");
    return mine[gpu];
}

static void raise_peaks(Gpu *gpu, const Holding *total) {
    uint64_t used = held_bytes(total), overhead = used - total->bytes[ALLOCATOR];
    if (used > gpu->peak_used) gpu->peak_used = used;
    if (overhead > gpu->peak_overhead) gpu->peak_overhead = overhead;
}

bool charge(int gpu, Account account, size_t bytes) {
    lock();
    Holding total = sweep(gpu);
    uint64_t available = left_after(gpu, held_bytes(&total));
    bool granted = bytes <= available && own_holding(gpu);
    if (granted) {
        mine[gpu]->bytes[account] += bytes;
        total.bytes[account] += bytes;
        raise_peaks(&ledger->gpus[gpu], &total);
    } else if (account != ALLOCATOR && !denied[gpu][account]) {
        log_denial(gpu, account == CONTEXT ? "context" : "library", bytes, available);
    }
    denied[gpu][account] = !granted;
    unlock();
    return granted;
}

void discharge(int gpu, Account account, size_t bytes) {
    lock();
    if (mine[gpu]) mine[gpu]->bytes[account] -= bytes;
    unlock();
}

void count_communicators(int gpu, int change) {
    static uint32_t connected[MAX_GPUS];
    lock();
    connected[gpu] += change;
    if (connected[gpu] > ledger->gpus[gpu].peak_communicators) ledger->gpus[gpu].peak_communicators = connected[gpu];
    unlock();
}
