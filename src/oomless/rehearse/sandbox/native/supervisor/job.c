/* Reads from and writes to the process that waits in an intercepted call. */
#include "supervisor.h"

#include <string.h>
#include <unistd.h>

long read_bytes(const struct request *request, uint64_t address, void *buffer, size_t size) {
    return !size || pread(request->memory, buffer, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

long read_string(const struct request *request, uint64_t address, char text[PATH_MAX]) {
    enum { USUAL_LENGTH = 256 };
    for (size_t size = USUAL_LENGTH; size <= PATH_MAX; size *= 4) {
        ssize_t length = pread(request->memory, text, size, (off_t)address);
        if (length > 0 && memchr(text, '\0', length)) return 0;
        if (length < (ssize_t)size) return -EFAULT;
    }
    return -ENAMETOOLONG;
}

long write_bytes(const struct request *request, uint64_t address, const void *buffer, size_t size) {
    /* Before Linux 5.19 a signal can end the wait, and the memory may have another use by now. */
    if (ioctl(request->server->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request->notice.id)) return -EINTR;
    return !size || pwrite(request->memory, buffer, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

/* Moves `descriptor` into the job, at `slot` unless that is negative. Returns its number there. */
long give_descriptor(int listener, uint64_t id, int descriptor, bool close_on_exec, int slot) {
    struct seccomp_notif_addfd gift = {.id = id,
                                       .flags = slot < 0 ? 0 : SECCOMP_ADDFD_FLAG_SETFD,
                                       .srcfd = descriptor,
                                       .newfd = slot < 0 ? 0 : slot,
                                       .newfd_flags = close_on_exec ? O_CLOEXEC : 0};
    long result = or_error(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift));
    close(descriptor);
    return result;
}

void respond(int listener, uint64_t id, long result) {
    if (result == DEFERRED) return;
    struct seccomp_notif_resp response = {.id = id};
    if (result == PROCEED)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (result < 0)
        response.error = (int)result;
    else
        response.val = result;
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response) && errno == EINVAL && result == PROCEED)
        respond(listener, id, -ENOSYS); /* before Linux 5.5; the trial launch then fails instead of hanging */
}

/* The mode of a new file, under the job's umask. */
mode_t masked(const struct request *request, mode_t mode) {
    long mask = process_field(request->notice.pid, "status", "\nUmask:", 8);
    return mode & 07777 & ~(mask < 0 ? 022 : mask);
}
