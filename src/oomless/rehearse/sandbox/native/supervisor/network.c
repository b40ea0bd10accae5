/* Calls that name a socket address. */
#include "supervisor.h"

#include "../common/addresses.h"

#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static long read_address(const struct request *request, uint64_t at, socklen_t length,
                         struct sockaddr_storage *address) {
    memset(address, 0, sizeof *address);
    return read_bytes(request, at, address, !at ? 0 : length < sizeof *address ? length : sizeof *address - 1);
}

static long remember_listener(const struct request *request) {
    struct server *server = request->server;
    char link[64];
    struct stat status;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", request->notice.pid, (int)request->notice.data.args[0]);
    if (stat(link, &status) == 0)
        server->listening[server->listening_count++ % COUNT(server->listening)] = status.st_ino;
    return PROCEED;
}

static bool is_this_machine(const struct sockaddr_storage *address) {
    struct sockaddr_storage any_port = *address;
    ((struct sockaddr_in *)&any_port)->sin_port = 0;
    int probe = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool own = bind(probe, (struct sockaddr *)&any_port, sizeof any_port) == 0;
    close(probe);
    return own;
}

enum listener { NOBODY, THE_JOB, ANOTHER };

static enum listener find_listener(const struct server *server, const char *table, unsigned wanted_port) {
    enum { LISTENING = 10 };
    enum listener found = NOBODY;
    FILE *rows = fopen(table, "re");
    for (char row[512]; rows && found != ANOTHER && fgets(row, sizeof row, rows);) {
        unsigned port, state;
        unsigned long inode;
        if (sscanf(row, "%*s %*[0-9A-F]:%x %*s %x %*s %*s %*s %*s %*s %lu", &port, &state, &inode) != 3) continue;
        if (state != LISTENING) break; /* the kernel lists those first */
        if (port != wanted_port) continue;
        found = ANOTHER;
        for (size_t i = 0; i < COUNT(server->listening); i++)
            if (server->listening[i] == inode) found = THE_JOB;
    }
    if (rows) fclose(rows);
    return found;
}

/* Ranks may meet at this machine's outer address, as MASTER_ADDR often says. Only the job may be listening there. */
static bool is_own_rendezvous(const struct server *server, const struct sockaddr_storage *address) {
    enum listener four = find_listener(server, "/proc/net/tcp", port_of(address));
    enum listener six = find_listener(server, "/proc/net/tcp6", port_of(address));
    return four != ANOTHER && six != ANOTHER && (four == THE_JOB || six == THE_JOB) && is_this_machine(address);
}

static bool is_anothers(const struct server *server, const struct sockaddr_storage *address) {
    if (!server->settings.services || (address->ss_family != AF_INET && address->ss_family != AF_INET6)) return false;
    return find_listener(server, "/proc/net/tcp", port_of(address)) == ANOTHER ||
           find_listener(server, "/proc/net/tcp6", port_of(address)) == ANOTHER;
}

static long check_destination(const struct request *request, uint64_t at, socklen_t length) {
    const struct settings *settings = &request->server->settings;
    struct sockaddr_storage address;
    long error = read_address(request, at, length, &address);
    if (error) return error;
    bool connecting = request->notice.data.nr == SYS_connect;
    if (!connecting && address.ss_family == AF_UNSPEC && at) address.ss_family = AF_INET; /* as UDP reads it */
    if (connecting && stays_local(settings, &address) && is_anothers(request->server, &address))
        note_service(settings, &address);
    if (stays_local(settings, &address) || (connecting && is_own_rendezvous(request->server, &address))) return PROCEED;
    note_refused_address(settings, &address);
    return is_this_machine(&address) ? -ECONNREFUSED : -ENETUNREACH; /* a rank that comes early must try again */
}

static long check_messages(const struct request *request, uint64_t at, unsigned count) {
    long verdict = PROCEED;
    for (unsigned i = 0; i < count && verdict == PROCEED; i++) {
        struct msghdr message;
        verdict = read_bytes(request, at + i * sizeof(struct mmsghdr), &message, sizeof message);
        if (!verdict) verdict = check_destination(request, (uintptr_t)message.msg_name, message.msg_namelen);
    }
    return verdict;
}

long handle_network_call(struct request *request) {
    const __u64 *arguments = request->notice.data.args;
    switch (request->notice.data.nr) {
    case SYS_listen: return remember_listener(request);
    case SYS_connect: return check_destination(request, arguments[1], (socklen_t)arguments[2]);
    case SYS_sendto: return check_destination(request, arguments[4], (socklen_t)arguments[5]);
    case SYS_sendmsg: return check_messages(request, arguments[1], 1);
    case SYS_sendmmsg: return check_messages(request, arguments[1], (unsigned)arguments[2]);
    default: return -ENOSYS;
    }
}

/* Binding to a path makes a file, and only the preloaded library can have that done in the shadow. */
long handle_bind(struct request *request) {
    const __u64 *arguments = request->notice.data.args;
    struct sockaddr_storage address;
    long error = read_address(request, arguments[1], (socklen_t)arguments[2], &address);
    const char *path = (const char *)&address + offsetof(struct sockaddr_un, sun_path);
    if (error || address.ss_family != AF_UNIX || !*path) return error ? error : PROCEED;
    struct place place;
    error = resolve((struct viewer){&request->server->settings, request->notice.pid}, AT_FDCWD, path, false, &place);
    return error ? error : place.owner == SHARED && !place.diverged ? PROCEED : -EROFS;
}
