/* Calls that only look. Most come from static programs, the dynamic loader and the C library's own functions. */
#include "supervisor.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { STATX_SIZE_BYTES = 256, LARGEST_ANSWER = 1 << 16 };

static long deliver(const struct request *request, long result, uint64_t address, const void *answer, size_t size) {
    long error = result < 0 ? -errno : write_bytes(request, address, answer, size);
    return error ? error : result;
}

static size_t at_most(size_t size, size_t limit) { return size < limit ? size : limit; }

static long read_link_text(const struct request *request, const struct place *place) {
    char text[PATH_MAX] = "";
    if (readlink(place->real, text, sizeof text - 1) < 0) return -errno;
    if (!unshadow(&request->server->settings, text) && !place->diverged) return PROCEED;
    size_t length = at_most(strlen(text), request->rest[1]);
    return deliver(request, (long)length, request->rest[0], text, length);
}

static long read_attributes(const struct request *request, const char *path) {
    char name[PATH_MAX], answer[LARGEST_ANSWER];
    bool one = request->call->action == GETXATTR;
    const __u64 *buffer = request->rest + one;
    long error = one ? read_string(request, request->rest[0], name) : 0;
    if (error) return error;
    size_t size = at_most(buffer[1], sizeof answer);
    long length = one ? lgetxattr(path, name, answer, size) : llistxattr(path, answer, size);
    return deliver(request, length, buffer[0], answer, size ? length : 0);
}

/* No one can change another process's folder. But a folder counts by its name, so a real one of that name will do. */
static long enter(const struct place *place) {
    struct stat status;
    if (stat(place->real, &status)) return -errno;
    return S_ISDIR(status.st_mode) ? PROCEED : -ENOTDIR;
}

long inspect(const struct request *request, struct place *place) {
    enum action action = request->call->action;
    if (action == READLINK) return read_link_text(request, place);
    if (!place->diverged) return PROCEED;
    const __u64 *rest = request->rest;
    int no_follow = place->magic ? 0 : AT_SYMLINK_NOFOLLOW;
    union {
        struct stat status;
        struct statfs system;
        char extended[STATX_SIZE_BYTES];
    } answer;
    switch (action) {
    case STAT:
        return deliver(request, fstatat(AT_FDCWD, place->real, &answer.status, no_follow), rest[0], &answer,
                       sizeof answer.status);
    case STATX:
        return deliver(request, syscall(SYS_statx, AT_FDCWD, place->real, no_follow, rest[0], &answer), rest[1],
                       &answer, sizeof answer.extended);
    case STATFS: return deliver(request, statfs(place->real, &answer.system), rest[0], &answer, sizeof answer.system);
    case ACCESS: return or_error(faccessat(AT_FDCWD, place->real, (int)rest[0], no_follow));
    case ENTER: return enter(place);
    default: return read_attributes(request, place->real);
    }
}

static bool shadowed_link(const struct request *request, const char *link, char name[PATH_MAX]) {
    ssize_t length = readlink(link, name, PATH_MAX - 1);
    name[length < 0 ? 0 : length] = '\0';
    return unshadow(&request->server->settings, name);
}

long current_folder(const struct request *request) {
    char link[64], name[PATH_MAX];
    snprintf(link, sizeof link, "/proc/%d/cwd", request->notice.pid);
    struct stat status;
    if (!shadowed_link(request, link, name) || stat(link, &status) || status.st_nlink == 0) return PROCEED;
    size_t size = strlen(name) + 1;
    return size > request->rest[1] ? -ERANGE : deliver(request, (long)size, request->rest[0], name, size);
}

static void show_origins(const char *folder, char *entries, long length) {
    for (long at = 0; at < length; at += ((struct dirent64 *)(entries + at))->d_reclen) {
        struct dirent64 *entry = (struct dirent64 *)(entries + at);
        char path[PATH_MAX], origin[PATH_MAX];
        struct stat status;
        if (entry->d_type != DT_LNK || !join(path, folder, entry->d_name)) continue;
        if (!read_placeholder(path, entry->d_name, origin)) continue;
        /* An lstat of a mount point could hang or mount it. It is not worth that to know the type. */
        entry->d_type = DT_UNKNOWN;
        if (strchr(origin + 1, '/') && lstat(origin, &status) == 0) {
            entry->d_type = IFTODT(status.st_mode);
            entry->d_ino = status.st_ino;
        }
    }
}

/* Whether a listing of the user's folder `name` is about to start, though the job has changed the folder since it
 * opened it. If so, `twin` is where the folder is now. */
static bool is_outdated(const struct request *request, const char *name, const char *details, struct place *twin) {
    struct viewer viewer = {&request->server->settings, request->notice.pid};
    if (*name != '/' || resolve(viewer, AT_FDCWD, name, false, twin) || twin->owner != JOB) return false;
    return process_field(viewer.thread, details, "pos:", 10) == 0;
}

/* Placeholders must be listed with their origins' types. The job's descriptor cannot be moved on from here, so it is
 * replaced with one that has been. */
long list_folder(const struct request *request) {
    int slot = (int)request->notice.data.args[0];
    pid_t thread = request->notice.pid;
    char link[64], details[32], name[PATH_MAX];
    snprintf(link, sizeof link, "/proc/%d/fd/%d", thread, slot);
    snprintf(details, sizeof details, "fdinfo/%d", slot);
    struct place twin;
    bool shadowed = shadowed_link(request, link, name);
    if (!shadowed && !is_outdated(request, name, details, &twin)) return PROCEED;
    const char *path = shadowed ? link : twin.real;
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return PROCEED;
    _Alignas(struct dirent64) char entries[LARGEST_ANSWER];
    lseek(folder, process_field(thread, details, "pos:", 10), SEEK_SET);
    long length = or_error(syscall(SYS_getdents64, folder, entries, at_most(request->rest[1], sizeof entries)));
    if (length <= 0) return close(folder), length;
    show_origins(path, entries, length);
    bool close_on_exec = process_field(thread, details, "flags:", 8) & O_CLOEXEC;
    long given = give_descriptor(request->server->listener, request->notice.id, folder, close_on_exec, slot);
    return given < 0 ? given : deliver(request, length, request->rest[0], entries, length);
}
