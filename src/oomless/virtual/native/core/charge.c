// Changes the ledger. The lock on its first byte admits one process at a time.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "core/ledger.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Holding *mine[MAX_CARDS];
static bool denied[MAX_CARDS][ACCOUNTS];  // so that a loop that retries logs one denial

static void lock(void) {
    pthread_mutex_lock(&mutex);
    lock_ledger_byte(ledger, F_WRLCK);
}

static void unlock(void) {
    lock_ledger_byte(ledger, F_UNLCK);
    pthread_mutex_unlock(&mutex);
}

// Frees what dead processes held, or this one before an exec, and adds up the rest.
static Holding sweep(int card) {
    Holding total = {0};
    pid_t pid = getpid();
    for (uint32_t i = 0; i < ledger->holding_count; i++) {
        Holding *holding = &ledger->holdings[i];
        if (holding->card != card || !holding->pid) continue;
        if (holding->pid == pid ? holding != mine[card] : !is_live(holding)) *holding = (Holding){0};
        for (int account = 0; account < ACCOUNTS; account++) total.bytes[account] += holding->bytes[account];
    }
    return total;
}

static Holding *own_holding(int card) {
    for (uint32_t i = 0; i < MAX_HOLDINGS && !mine[card]; i++) {
        Holding *holding = &ledger->holdings[i];
        if (holding->pid) continue;
        if (!lock_ledger_byte(holding, F_WRLCK)) break;
        *holding = (Holding){.pid = getpid(), .card = card};
        if (i >= ledger->holding_count) ledger->holding_count = i + 1;
        mine[card] = holding;
    }
    if (!mine[card]) refuse("cuDevicePrimaryCtxRetain", "no entry of the ledger could be locked");
    return mine[card];
}

static void raise_peaks(Card *card, const Holding *total) {
    uint64_t used = held_bytes(total), overhead = used - total->bytes[ALLOCATOR];
    if (used > card->peak_used) card->peak_used = used;
    if (overhead > card->peak_overhead) card->peak_overhead = overhead;
}

bool charge(int card, Account account, size_t bytes) {
    lock();
    Holding total = sweep(card);
    uint64_t available = ledger->cards[card].capacity - held_bytes(&total);
    bool granted = bytes <= available && own_holding(card);
    if (granted) {
        mine[card]->bytes[account] += bytes;
        total.bytes[account] += bytes;
        raise_peaks(&ledger->cards[card], &total);
    } else if (account != ALLOCATOR && !denied[card][account]) {
        log_denial(card, account == CONTEXT ? "context" : "library", bytes, available);
    }
    denied[card][account] = !granted;
    unlock();
    return granted;
}

void discharge(int card, Account account, size_t bytes) {
    lock();
    if (mine[card]) mine[card]->bytes[account] -= bytes;
    unlock();
}
