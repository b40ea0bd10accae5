// Collectives. Each rank writes its contribution to a file, and reads what it needs once every live rank has arrived.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/memory.h"
#include "nccl/nccl.h"

#define STRETCH 1024  // elements that are reduced at a time

static bool is_all_zero(const char *data, size_t bytes) { return !data[0] && memcmp(data, data + 1, bytes - 1) == 0; }

static size_t piece_bytes(const Operation *operation) { return operation->count * width_of(operation->type); }

static bool has_piece_for_each(Kind kind) { return kind == REDUCE_SCATTER || kind == SCATTER || kind == ALL_TO_ALL; }
static bool takes_piece_from_each(Kind kind) {
    return kind == GATHER || kind == ALL_GATHER || kind == ALL_TO_ALL || kind == SPLIT;
}

static bool is_carried(const Operation *operation) {
    bool is_wide = has_piece_for_each(operation->kind) || takes_piece_from_each(operation->kind);
    size_t largest = piece_bytes(operation) * (is_wide ? operation->communicator->size : 1);
    return largest > 0 && (largest <= copy_limit() || operation->kind == SPLIT);
}

// The seat on the board of the rank, or of the live rank that it mirrors.
static int seat_of(const Communicator *communicator, int rank) { return rank % communicator->live; }

static Entry *entry_at(const Operation *operation, int seat) {
    return &operation->communicator->board->seats[seat].entries[operation->ticket % 2];
}

static char *contribution_path(char path[PATH_MAX], const Operation *operation, int seat) {
    return machine_file(path, "nccl-%" PRIx64 "-%d-%d", operation->communicator->id, seat,
                        (int)(operation->ticket % 2));
}

// What this rank gives to the others, if anything.
static const char *contribution(const Operation *operation) {
    const Communicator *communicator = operation->communicator;
    bool is_root = operation->root == communicator->rank;
    bool mirrors_root = seat_of(communicator, operation->root) == seat_of(communicator, communicator->rank);
    if (operation->kind == SCATTER) return is_root ? operation->input : NULL;
    if (operation->kind == BROADCAST && !is_root) return mirrors_root ? operation->output : NULL;
    return operation->input;
}

static void post(Operation *operation) {
    Communicator *communicator = operation->communicator;
    int seat = seat_of(communicator, communicator->rank);
    size_t bytes = piece_bytes(operation) * (has_piece_for_each(operation->kind) ? communicator->size : 1);
    bool has_data = is_carried(operation) && contribution(operation);
    char path[PATH_MAX];
    const char *data = contribution(operation);
    bool is_zero = has_data && is_all_zero(data, bytes);
    if (has_data && !is_zero && communicator->live > 1) {
        has_data = write_file(contribution_path(path, operation, seat), 0, contribution(operation), bytes);
    }
    *entry_at(operation, seat) =
        (Entry){operation->kind, operation->root, piece_bytes(operation), has_data, is_zero, operation->scale};
    bool is_last = ++communicator->board->arrivals[operation->ticket % 2] % communicator->live == 0;
    if (is_last && communicator->live > 1) ring_bell();
}

// Reads the piece that a seat has for this rank.
static bool fetch(const Operation *operation, int seat, char *piece) {
    size_t bytes = piece_bytes(operation);
    size_t offset = has_piece_for_each(operation->kind) ? bytes * operation->communicator->rank : 0;
    char path[PATH_MAX];
    if (!entry_at(operation, seat)->has_data) return false;
    if (entry_at(operation, seat)->is_zero) return memset(piece, 0, bytes);
    if (operation->communicator->live > 1)
        return read_file(contribution_path(path, operation, seat), offset, piece, bytes);
    return memcpy(piece, contribution(operation) + offset, bytes);
}

// Most of a gradient's pages were never written, so most stretches need no arithmetic.
static void reduce_stretch(const Operation *operation, const char *pieces, size_t start, char *result) {
    const Communicator *communicator = operation->communicator;
    Operation part = *operation;
    if (part.count - start < STRETCH) part.count -= start;
    else part.count = STRETCH;
    size_t offset = start * width_of(part.type), bytes = piece_bytes(operation);
    bool are_zeros = true;
    for (int seat = 0; seat < communicator->live; seat++) {
        are_zeros &= is_all_zero(pieces + seat * bytes + offset, piece_bytes(&part));
    }
    if (are_zeros) {
        memset(result + offset, 0, piece_bytes(&part));
        return;
    }
    Number totals[STRETCH];
    for (int seat = 0; seat < communicator->live; seat++) {
        int copies = (communicator->size - seat + communicator->live - 1) / communicator->live;
        accumulate(totals, pieces + seat * bytes + offset, &part, seat == 0, copies, entry_at(operation, seat)->scale);
    }
    store_totals(result + offset, totals, &part);
}

static bool fetch_reduced(const Operation *operation, char *piece) {
    const Communicator *communicator = operation->communicator;
    int zeros = 0;
    for (int seat = 0; seat < communicator->live; seat++) zeros += entry_at(operation, seat)->is_zero;
    if (zeros == communicator->live) return memset(piece, 0, piece_bytes(operation));
    size_t bytes = piece_bytes(operation);
    char *pieces = malloc(bytes * communicator->live);
    if (!pieces) abort();
    int seat = 0;
    while (seat < communicator->live && fetch(operation, seat, pieces + seat * bytes)) seat++;
    bool is_complete = seat == communicator->live;
    for (size_t start = 0; is_complete && start < operation->count; start += STRETCH) {
        reduce_stretch(operation, pieces, start, piece);
    }
    free(pieces);
    return is_complete;
}

static void deliver(const Operation *operation) {
    const Communicator *communicator = operation->communicator;
    Kind kind = operation->kind;
    if (!is_carried(operation) || ((kind == REDUCE || kind == GATHER) && operation->root != communicator->rank)) return;
    size_t bytes = piece_bytes(operation);
    char *piece = malloc(bytes);
    if (!piece) abort();
    if (takes_piece_from_each(kind)) {
        for (int rank = 0; rank < communicator->size; rank++) {
            if (fetch(operation, seat_of(communicator, rank), piece))
                copy_sparsely(operation->output + rank * bytes, piece, bytes);
        }
    } else {
        bool is_from_root = kind == BROADCAST || kind == SCATTER;
        bool fetched = is_from_root ? fetch(operation, seat_of(communicator, operation->root), piece)
                                    : fetch_reduced(operation, piece);
        if (fetched) copy_sparsely(operation->output, piece, bytes);
    }
    free(piece);
}

// Ranks that disagree hang or corrupt data on real gpus. Here they always hang, and say why.
static bool ranks_agree(const Operation *operation) {
    static const char *const NAMES[] = {"set-up",         "split",  "broadcast",  "reduce",  "all-reduce",
                                        "reduce-scatter", "gather", "all-gather", "scatter", "all-to-all"};
    const Communicator *communicator = operation->communicator;
    for (int seat = 0; seat < communicator->live; seat++) {
        const Entry *other = entry_at(operation, seat);
        if (other->kind == operation->kind && other->root == operation->root && other->bytes == piece_bytes(operation))
            continue;
        dprintf(STDERR_FILENO,
                "oomless: the ranks disagree and will hang: rank %d is in %s (%zu bytes, root %d), "
                "and rank %d in %s (%zu bytes, root %d)\n",
                communicator->rank, NAMES[operation->kind], piece_bytes(operation), operation->root, seat,
                NAMES[other->kind], other->bytes, other->root);
        return false;
    }
    return true;
}

void advance_collective(Operation *operation) {
    Communicator *communicator = operation->communicator;
    if (operation->state == QUEUED && operation->ticket == communicator->finished) {
        post(operation);
        operation->state = POSTED;
    }
    uint64_t everyone = (operation->ticket / 2 + 1) * communicator->live;
    if (operation->state != POSTED || communicator->board->arrivals[operation->ticket % 2] < everyone) return;
    operation->state = ranks_agree(operation) ? DONE : STUCK;
    if (operation->state == STUCK) return;
    deliver(operation);
    communicator->finished++;
}
