// Sends and receives. A message is a file, which the receiver removes.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "nccl/nccl.h"

// A send that fits the connection's buffer finishes without the receiver, as a real one does.
#define BUFFERED_BYTES (512 * KIB)

typedef struct {
    size_t bytes, carried;
} Header;

static bool move_all(bool writing, int descriptor, char *data, size_t size, size_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t step = writing ? pwrite(descriptor, data + done, size - done, offset + done)
                               : pread(descriptor, data + done, size - done, offset + done);
        if (step <= 0 && !(step < 0 && errno == EINTR)) return false;
        if (step > 0) done += step;
    }
    return true;
}

static bool move_file(bool writing, const char *path, size_t offset, void *data, size_t size) {
    int descriptor = open(path, (writing ? O_WRONLY | O_CREAT : O_RDONLY) | O_CLOEXEC, 0600);
    bool moved = descriptor >= 0 && move_all(writing, descriptor, data, size, offset);
    if (descriptor >= 0) close(descriptor);
    if (!moved) refuse("ncclGroupEnd", "data could not pass through the scratch folder");
    return moved;
}

bool write_file(const char *path, size_t offset, const void *data, size_t size) {
    return move_file(true, path, offset, (void *)data, size);
}

bool read_file(const char *path, size_t offset, void *data, size_t size) {
    return move_file(false, path, offset, data, size);
}

static char *message_path(char path[PATH_MAX], const Operation *operation, const char *suffix) {
    int own = operation->communicator->rank, peer = operation->root;
    bool sends = operation->kind == SEND;
    return machine_file(path, "nccl-%" PRIx64 "-%d-to-%d-%" PRIu64 "%s", operation->communicator->id,
                        sends ? own : peer, sends ? peer : own, operation->ticket, suffix);
}

static void advance_send(Operation *operation, const char *path, size_t bytes) {
    if (operation->state == QUEUED) {
        char draft[PATH_MAX];
        Header header = {bytes, bytes <= copy_limit() ? bytes : 0};
        bool sent = write_file(message_path(draft, operation, ".draft"), 0, &header, sizeof header) &&
                    write_file(draft, sizeof header, operation->input, header.carried) && rename(draft, path) == 0;
        operation->state = sent ? POSTED : STUCK;
        ring_bell();
    }
    if (operation->state == POSTED && (bytes <= BUFFERED_BYTES || access(path, F_OK) != 0)) operation->state = DONE;
}

static void advance_receive(Operation *operation, const char *path, size_t bytes) {
    Header header;
    if (operation->state != QUEUED || access(path, F_OK) != 0) return;
    operation->state = STUCK;
    if (!read_file(path, 0, &header, sizeof header)) return;
    if (header.bytes != bytes) {
        dprintf(STDERR_FILENO,
                "oomless: the ranks disagree and will hang: rank %d expects %zu bytes, and rank %d sent %zu\n",
                operation->communicator->rank, bytes, operation->root, header.bytes);
        return;
    }
    read_file(path, sizeof header, operation->output, header.carried);
    unlink(path);
    operation->state = DONE;
    if (bytes > BUFFERED_BYTES) ring_bell();
}

void advance_transfer(Operation *operation) {
    char path[PATH_MAX];
    size_t bytes = operation->count * width_of(operation->type);
    (operation->kind == SEND ? advance_send : advance_receive)(operation, message_path(path, operation, ""), bytes);
}
