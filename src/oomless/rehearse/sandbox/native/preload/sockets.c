/* Unix sockets in the shadow, ports of the rehearsal's own, and host names without a name server. */
#include "preload.h"

#include "../common/addresses.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* The shadow's path may not fit an address, so sockets are bound through /proc. This keeps the names they asked for. */
static struct binding {
    ino_t socket;
    struct sockaddr_un address;
} bindings[64];
static _Atomic size_t binding_count;

static struct sockaddr_storage copy_address(const void *address, socklen_t length) {
    struct sockaddr_storage copy = {0};
    if (address) memcpy(&copy, address, length < sizeof copy ? length : sizeof copy - 1);
    return copy;
}

static const char *redirected_path(const struct sockaddr_storage *address) {
    const char *path = (const char *)address + offsetof(struct sockaddr_un, sun_path);
    return address->ss_family == AF_UNIX && *path && redirecting() ? path : NULL;
}

static ino_t inode_of(int socket) {
    struct stat status;
    return DIRECT(fstat, socket, &status) ? 0 : status.st_ino;
}

/* Makes the call `number` with the address of `entry` in the folder `path`, or of `path` itself. */
static long call_through_proc(long number, int socket, const char *path, const char *entry) {
    long anchor = DIRECT(openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
    if (anchor < 0) return anchor;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length =
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%ld%s%s", anchor, *entry ? "/" : "", entry);
    long result = length < sizeof address.sun_path ? direct_call(number, socket, (long)&address, sizeof address, 0, 0)
                                                   : -ENAMETOOLONG;
    DIRECT(close, anchor);
    return result;
}

REPLACE(int, bind, int socket, const void *address, socklen_t length) {
    struct sockaddr_storage copy = copy_address(address, length);
    const char *path = redirected_path(&copy);
    if (move_port(sandbox(), &copy, false)) address = &copy;
    if (!path) return (int)with_errno(DIRECT(bind, socket, address, length));
    /* Making and removing an entry has the supervisor fill the folder. */
    if (mkfifo(path, 0) || unlink(path)) return (int)with_errno(errno == EEXIST ? -EADDRINUSE : -errno);
    struct place place;
    long result = locate(AT_FDCWD, path, false, &place);
    if (result || (place.owner != JOB && place.owner != SHARED)) return (int)with_errno(result ? result : -EROFS);
    char *slash = strrchr(place.real, '/');
    *slash = '\0';
    if ((result = call_through_proc(SYS_bind, socket, place.real, slash + 1))) return (int)with_errno(result);
    struct binding *binding = &bindings[binding_count++ % COUNT(bindings)];
    memcpy(&binding->address, &copy, sizeof binding->address);
    binding->socket = inode_of(socket);
    return 0;
}

REPLACE(int, getsockname, int socket, void *address, socklen_t *length) {
    ino_t inode = binding_count ? inode_of(socket) : 0;
    for (const struct binding *binding = bindings; inode && binding < bindings + COUNT(bindings); binding++) {
        if (binding->socket != inode) continue;
        size_t size = offsetof(struct sockaddr_un, sun_path) +
                      strnlen(binding->address.sun_path, sizeof binding->address.sun_path - 1) + 1;
        memcpy(address, &binding->address, *length < size ? *length : size);
        *length = (socklen_t)size;
        return 0;
    }
    socklen_t room = length ? *length : 0;
    int result = NEXT(getsockname)(socket, address, length);
    if (!result && room >= sizeof(struct sockaddr_in)) move_port(sandbox(), address, true);
    return result;
}

static bool is_datagram(int socket) {
    int type;
    socklen_t size = sizeof type;
    return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_DGRAM;
}

REPLACE(int, connect, int socket, const void *address, socklen_t length) {
    enum { DISCARD_PORT = 9 };
    struct sockaddr_storage copy = copy_address(address, length);
    const char *path = redirected_path(&copy);
    if (path) {
        struct place place;
        int error = locate(AT_FDCWD, path, true, &place);
        return (int)with_errno(error ? error : call_through_proc(SYS_connect, socket, place.real, ""));
    }
    if (move_port(sandbox(), &copy, false)) address = &copy;
    if (stays_local(sandbox(), &copy)) {
        /* Only the supervisor knows whether the job itself listens there. */
        bool may_be_service = sandbox()->services && (copy.ss_family == AF_INET || copy.ss_family == AF_INET6);
        return may_be_service ? NEXT(connect)(socket, address, length)
                              : (int)with_errno(DIRECT(connect, socket, address, length));
    }
    if (copy.ss_family == AF_INET && is_datagram(socket)) {
        /* Scripts learn their own address by aiming a UDP socket far away, and send nothing. They get loopback's. */
        struct sockaddr_in nowhere = {
            .sin_family = AF_INET, .sin_port = htons(DISCARD_PORT), .sin_addr = {htonl(INADDR_LOOPBACK)}};
        return (int)with_errno(DIRECT(connect, socket, &nowhere, sizeof nowhere));
    }
    int result = NEXT(connect)(socket, address, length);
    if (result && errno == ENETUNREACH) { /* a network namespace refuses without a note */
        note_refused_address(sandbox(), &copy);
        mark_refusal();
        errno = ENETUNREACH;
    }
    return result;
}

REPLACE(ssize_t, sendmsg, int socket, const struct msghdr *message, int flags) {
    if (message && !message->msg_name) return with_errno(DIRECT(sendmsg, socket, message, flags));
    return NEXT(sendmsg)(socket, message, flags);
}

static bool names_this_machine(const char *name) {
    const struct list *names = &sandbox()->local_names;
    for (size_t i = 0; i < names->count; i++)
        if (strcasecmp(name, names->items[i]) == 0) return true;
    return false;
}

REPLACE(int, getaddrinfo, const char *name, const char *service, const struct addrinfo *hints,
        struct addrinfo **found) {
    if (!sandbox()->refusals || !name || !*name) return NEXT(getaddrinfo)(name, service, hints, found);
    struct addrinfo numeric = hints ? *hints : (struct addrinfo){.ai_flags = AI_V4MAPPED};
    bool only_numeric = numeric.ai_flags & AI_NUMERICHOST;
    numeric.ai_flags = (numeric.ai_flags | AI_NUMERICHOST) & ~AI_ADDRCONFIG;
    int error = NEXT(getaddrinfo)(name, service, &numeric, found);
    if (error != EAI_NONAME || only_numeric) return error;
    if (names_this_machine(name))
        return NEXT(getaddrinfo)(numeric.ai_family == AF_INET6 ? "::1" : "127.0.0.1", service, &numeric, found);
    note_refused_name(sandbox(), name);
    mark_refusal();
    return EAI_NONAME;
}
