// Creates, splits and ends communicators.
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "nccl/nccl.h"

typedef struct {
    uint64_t number;
    char unused[120];
} UniqueId;

// SplitMix64's finaliser.
static uint64_t mix(uint64_t seed, uint64_t value) {
    uint64_t x = seed * UINT64_C(0x9e3779b97f4a7c15) + value;
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

EXPORT Result ncclGetUniqueId(UniqueId *id) {
    static _Atomic uint64_t count;
    *id = (UniqueId){.number = mix(mix(time(NULL), getpid()), ++count)};
    return NCCL_SUCCESS;
}

static int setting(const char *name) {
    const char *text = getenv(name);
    return text ? atoi(text) : 0;
}

// How many ranks of a larger job really run, or zero when all of them do.
static int representatives(void) {
    int live = setting("OOMLESS_LIVE_RANKS");
    return live > 0 && live < setting("WORLD_SIZE") ? live : 0;
}

static Board *map_board(uint64_t id, int seats) {
    size_t size = sizeof(Board) + seats * sizeof *((Board *)0)->seats;
    if (seats == 1) return calloc(1, size);
    char path[PATH_MAX];
    int descriptor = open(machine_file(path, "nccl-%" PRIx64, id), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0) return NULL;
    void *board = MAP_FAILED;
    if (posix_fallocate(descriptor, 0, size) == 0)
        board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    return board == MAP_FAILED ? NULL : board;
}

static Result create(Communicator **handle, Communicator plan) {
    if (plan.rank < 0 || plan.rank >= plan.size || !is_live_rank(&plan, plan.rank)) {
        return nccl_failure(NCCL_INVALID_ARGUMENT, "Invalid rank requested");
    }
    Status status = open_context(plan.device);
    if (status == OUT_OF_MEMORY) return nccl_failure(NCCL_CUDA_ERROR, "Cuda failure 2 'out of memory'");
    if (status) return nccl_failure(NCCL_CUDA_ERROR, status_text(status));
    plan.board = map_board(plan.id, plan.live);
    plan.peers = calloc(plan.size, sizeof *plan.peers);
    if (!plan.board || !plan.peers || !(*handle = malloc(sizeof plan))) {
        free(plan.peers);
        refuse("ncclCommInitRank", "its file could not be written to the scratch folder");
        return NCCL_SYSTEM_ERROR;
    }
    plan.board->seats[plan.rank % plan.live].gpu = devices[plan.device].gpu;
    **handle = plan;
    return submit((Operation){.kind = JOIN, .communicator = *handle});
}

Result check_members(const Communicator *communicator) {
    for (int i = 0; i < communicator->live; i++) {
        for (int j = 0; j < i; j++) {
            if (communicator->board->seats[i].gpu != communicator->board->seats[j].gpu) continue;
            return nccl_failure(NCCL_INVALID_USAGE, "Duplicate GPU detected : two ranks are both on one CUDA device");
        }
    }
    return NCCL_SUCCESS;
}

// NCCL is not told who the members are. So among representative ranks only the whole world is known to hold the other
// live ones, and in any smaller communicator this rank stands for every member.
EXPORT Result ncclCommInitRank(Communicator **handle, int size, UniqueId id, int rank) {
    Communicator plan = {.id = id.number, .size = size, .rank = rank, .live = size, .device = current_device};
    if (representatives() && size == setting("WORLD_SIZE")) plan.live = representatives();
    else if (representatives()) plan.first_live = rank, plan.live = 1;
    return create(handle, plan);
}

ALIAS(ncclCommInitRankConfig, ncclCommInitRank)

EXPORT Result ncclCommInitRankScalable(Communicator **handle, int size, int rank, int id_count, UniqueId *ids) {
    return ncclCommInitRank(handle, size, ids[0], rank);
}

EXPORT Result ncclCommInitAll(Communicator **handles, int size, const int *chosen) {
    UniqueId id;
    ncclGetUniqueId(&id);
    Result result = ncclGroupStart();
    for (int rank = 0; rank < size && !result; rank++) {
        int device = chosen ? chosen[rank] : rank;
        result = create(&handles[rank],
                        (Communicator){.id = id.number, .size = size, .rank = rank, .live = size, .device = device});
    }
    return result ? abandon_group(result) : ncclGroupEnd();
}

// Absent ranks cannot say which colour they would choose, so the caller of a split must give the size of its part.
static _Atomic int split_size;
EXPORT void oomless_set_split_size(int size) { split_size = size; }

enum { NO_COLOUR = -1 };

typedef struct {
    int32_t colour, key;
} Choice;

static Result split_among_representatives(Communicator *parent, int key, Communicator *plan) {
    plan->size = atomic_exchange(&split_size, 0);
    if (plan->size <= 0) {
        refuse("ncclCommSplit",
               "only some ranks are rehearsed, so the size of the new group is unknown; it is taken as 1");
        plan->size = 1;
    }
    // PyTorch's key is the new rank. Any other key only orders the members, and the absent ones could come anywhere.
    plan->rank = key >= 0 && key < plan->size ? key : 0;
    bool is_whole = plan->size == parent->size && plan->rank == parent->rank;
    plan->first_live = is_whole ? parent->first_live : plan->rank;
    plan->live = is_whole ? parent->live : 1;
    return run_now((Operation){.kind = SPLIT, .communicator = parent});
}

static Result split_among_all(Communicator *parent, Choice own, Communicator *plan) {
    Choice *choices = calloc(parent->size, sizeof *choices);
    if (!choices) return NCCL_SYSTEM_ERROR;
    Operation exchange = {
        .kind = SPLIT, .communicator = parent, .input = (char *)&own, .output = (char *)choices, .count = sizeof own};
    Result result = run_now(exchange);
    for (int rank = 0; rank < parent->size; rank++) {
        if (choices[rank].colour != own.colour) continue;
        plan->live = ++plan->size;
        plan->rank += choices[rank].key < own.key || (choices[rank].key == own.key && rank < parent->rank);
    }
    free(choices);
    return result;
}

EXPORT Result ncclCommSplit(Communicator *parent, int colour, int key, Communicator **handle) {
    Communicator plan = {.id = mix(mix(parent->id, parent->issued), colour), .device = parent->device};
    *handle = NULL;
    Result result;
    if (parent->live == parent->size) result = split_among_all(parent, (Choice){colour, key}, &plan);
    else if (colour != NO_COLOUR) result = split_among_representatives(parent, key, &plan);
    else result = run_now((Operation){.kind = SPLIT, .communicator = parent});
    return result || colour == NO_COLOUR ? result : create(handle, plan);
}

EXPORT Result ncclCommFinalize(Communicator *communicator) {
    if (communicator && initialise() == SUCCESS) wait_for(communicator->last_task);
    return NCCL_SUCCESS;
}

EXPORT Result ncclCommDestroy(Communicator *communicator) {
    ncclCommFinalize(communicator);
    if (communicator) release_buffers(communicator);
    return NCCL_SUCCESS;
}

// PyTorch's watchdog ends a collective that has timed out in this way.
EXPORT Result ncclCommAbort(Communicator *communicator) {
    if (!communicator) return NCCL_SUCCESS;
    communicator->aborted = true;
    ring_bell();
    release_buffers(communicator);
    return NCCL_SUCCESS;
}

ALIAS(ncclCommRevoke, ncclCommAbort)

#define REPORTS(name, field)                                        \
    EXPORT Result name(const Communicator *communicator, int *value) { \
        if (!communicator) return NCCL_INVALID_ARGUMENT;            \
        *value = communicator->field;                               \
        return NCCL_SUCCESS;                                        \
    }

REPORTS(ncclCommCount, size)
REPORTS(ncclCommCuDevice, device)
REPORTS(ncclCommUserRank, rank)
