// NCCL. Ranks meet through files in the machine's folder, in one process or many.
#pragma once

#include "core/device.h"

typedef enum {
    NCCL_SUCCESS = 0,
    NCCL_CUDA_ERROR = 1,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INVALID_ARGUMENT = 4,
    NCCL_INVALID_USAGE = 5,
} Result;

typedef enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16, E4M3, E5M2, TYPES } Type;
typedef enum { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE, FIRST_SCALED_SUM } Reduction;

typedef enum {
    JOIN,
    SPLIT,
    BROADCAST,
    REDUCE,
    ALL_REDUCE,
    REDUCE_SCATTER,
    GATHER,
    ALL_GATHER,
    SCATTER,
    ALL_TO_ALL,
    SEND,
    RECEIVE,
} Kind;

// What a rank says of the collective that it has entered.
typedef struct {
    Kind kind;
    int root;
    size_t bytes;
    bool has_data;
    bool is_zero;  // as nearly all gradients are, since no kernel writes them
    double scale;
} Entry;

// Shared by a communicator's live ranks. No rank is ever two collectives ahead of another, so two of everything
// suffice.
typedef struct {
    _Atomic uint64_t arrivals[2];
    struct {
        int gpu;
        Entry entries[2];
    } seats[];
} Board;

typedef struct {
    uint64_t sent, received;
} Peer;

// Only ranks `first_live` to `first_live + live - 1` really run. Each of the others mirrors one of them.
// A communicator is never freed, since its tasks may outlive it.
typedef struct {
    uint64_t id;
    int size, rank, first_live, live, device;
    Board *board;
    Peer *peers;
    uint64_t issued, finished;  // counts of collectives
    int connected_peers;
    bool has_rings;
    _Atomic size_t charged;
    _Atomic TaskId last_task;
    _Atomic bool aborted;
} Communicator;

// `count` elements make one rank's piece. `root` is the peer of a SEND or RECEIVE.
typedef struct {
    Kind kind;
    Communicator *communicator;
    const char *input;
    char *output;
    size_t count;
    Type type;
    Reduction reduction;
    int root;
    Stream *stream;
    uint64_t ticket;
    TaskId task;
    double scale;
    enum { QUEUED, POSTED, STUCK, DONE } state;
} Operation;

static inline bool is_live_rank(const Communicator *communicator, int rank) {
    return rank >= communicator->first_live && rank < communicator->first_live + communicator->live;
}

// errors.c: keeps `detail` for ncclGetLastError.
Result nccl_failure(Result result, const char *detail);

// communicator.c
Result check_members(const Communicator *communicator);

// buffers.c: charges for what NCCL would allocate before it could run the operation.
Result connect_for(const Operation *operation);
void release_buffers(Communicator *communicator);

// group.c
Result submit(Operation operation);
Result run_now(Operation operation);
EXPORT Result ncclGroupStart(void);
EXPORT Result ncclGroupEnd(void);
Result abandon_group(Result result);

// collective.c and transfer.c move an operation's state on as far as they can without blocking.
void advance_collective(Operation *operation);
void advance_transfer(Operation *operation);
bool write_file(const char *path, size_t offset, const void *data, size_t size);
bool read_file(const char *path, size_t offset, void *data, size_t size);

// reduce.c
typedef union {
    double real;
    uint64_t whole;
} Number;

size_t width_of(Type type);
bool is_reduction(Reduction reduction);
double scale_of(Reduction reduction);

// Folds in `copies` ranks that all contribute `data`.
void accumulate(Number *totals, const void *data, const Operation *operation, bool is_first, int copies, double scale);
void store_totals(void *data, const Number *totals, const Operation *operation);
