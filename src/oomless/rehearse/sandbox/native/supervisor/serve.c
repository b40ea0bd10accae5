/* The supervisor's loop, and the decoding of calls that name files. */
#include "supervisor.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t argument(const struct request *request, int position) {
    return request->notice.data.args[position - 1];
}

static bool follows_last_link(const struct request *request) {
    int flags = request->flags;
    switch (request->call->action) {
    case OPEN: return !(flags & O_NOFOLLOW) && !(flags & O_CREAT && flags & O_EXCL);
    case LINK: return flags & AT_SYMLINK_FOLLOW;
    case UNLINK:
    case RENAME: return false;
    default: return !(flags & AT_SYMLINK_NOFOLLOW);
    }
}

/* A call that acts on a descriptor is treated as one on its link in /proc. */
static long read_path(const struct request *request, int folder, char path[PATH_MAX], bool *follow) {
    const struct call *call = request->call;
    bool by_descriptor =
        !call->path || (!argument(request, call->path) && (call->action == UTIMENS || call->action == UTIMES));
    if (!by_descriptor) {
        long error = read_string(request, argument(request, call->path), path);
        bool may_be_empty = call->action != OPEN && request->flags & AT_EMPTY_PATH;
        if (error || *path || !may_be_empty) return error;
    }
    *follow = true;
    snprintf(path, PATH_MAX, folder == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", request->notice.pid, folder);
    return faccessat(AT_FDCWD, path, F_OK, 0) && errno == ENOENT ? -EBADF : 0;
}

static long handle_two_paths(const struct request *request, struct viewer viewer, struct place *old) {
    const struct call *call = request->call;
    char path[PATH_MAX];
    struct place new;
    int folder = call->new_folder ? (int)argument(request, call->new_folder) : AT_FDCWD;
    long error = read_string(request, argument(request, call->new_path), path);
    if (!error) error = resolve(viewer, folder, path, false, &new);
    if (error) return error;
    return call->action == LINK ? link_entry(request, old, &new) : rename_entry(request, old, &new);
}

static bool ends_with(const char *text, const char *end) {
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

long handle_file_call(struct request *request) {
    const struct call *call = request->call;
    request->rest = &request->notice.data.args[call->rest - 1];
    request->flags = call->implied_flags | (call->flags ? (int)argument(request, call->flags) : 0);
    if (call->action == LIST) return list_folder(request);
    if (call->action == GETCWD) return current_folder(request);

    struct viewer viewer = {&request->server->settings, request->notice.pid};
    int folder = call->folder ? (int)argument(request, call->folder) : AT_FDCWD;
    bool follow = follows_last_link(request);
    char path[PATH_MAX];
    long error = read_path(request, folder, path, &follow);
    if (error) return error;
    if (call->action == READLINK && !*path) return PROCEED;
    bool names_folder = ends_with(path, "/"), moves = call->action == UNLINK || call->action == RENAME;
    if (moves && (ends_with(path, "/.") || strcmp(path, ".") == 0)) return -EINVAL;
    struct place place;
    if ((error = resolve(viewer, folder, path, follow || (names_folder && call->action < FIRST_CHANGE), &place)))
        return error;
    struct stat status;
    if (names_folder && call->action != MKDIR && !place.magic && !stat(place.real, &status) && !S_ISDIR(status.st_mode))
        return -ENOTDIR;

    switch (call->action) {
    case OPEN: return open_file(request, &place, names_folder);
    case MKDIR:
    case MKNOD:
    case SYMLINK: return create_entry(request, &place);
    case UNLINK: return remove_entry(request, &place);
    case LINK:
    case RENAME: return handle_two_paths(request, viewer, &place);
    default: return call->action < FIRST_CHANGE ? inspect(request, &place) : change_attributes(request, &place);
    }
}

static long handle(struct request *request) {
    int number = request->notice.data.nr;
    for (request->call = CALLS; request->call < CALLS + CALL_COUNT; request->call++)
        if (request->call->number == number) return handle_file_call(request);
    return number == SYS_bind ? handle_bind(request) : handle_network_call(request);
}

static void answer_next(struct server *server) {
    struct request request = {.server = server};
    if (ioctl(server->listener, SECCOMP_IOCTL_NOTIF_RECV, &request.notice)) return;
    char memory[32];
    snprintf(memory, sizeof memory, "/proc/%d/mem", request.notice.pid);
    request.memory = open(memory, O_RDWR | O_CLOEXEC);
    /* If the caller still waits, then its id was not reused, and this is its memory. */
    bool readable = request.memory >= 0 && !ioctl(server->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request.notice.id);
    respond(server->listener, request.notice.id, readable ? handle(&request) : -EPERM);
    if (request.memory >= 0) close(request.memory);
}

/* Serves until the job's last process has gone, or `stop` is readable or closed. */
__attribute__((visibility("default"))) void oomless_supervise(int listener, int stop, const char *settings_path) {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    struct server *server = calloc(1, sizeof *server);
    if (server && load_settings(&server->settings, settings_path) && start_shadow(&server->settings) == 0) {
        server->listener = listener;
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP); /* faster, where known */
        struct pollfd sources[] = {{.fd = listener, .events = POLLIN}, {.fd = stop, .events = POLLIN}};
        while (!sources[1].revents && !(sources[0].revents & (POLLHUP | POLLNVAL)))
            if (poll(sources, COUNT(sources), -1) > 0 && sources[0].revents & POLLIN) answer_next(server);
    }
    free(server);
}
