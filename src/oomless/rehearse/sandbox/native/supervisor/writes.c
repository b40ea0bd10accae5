/* Calls that change files. Each acts on `real` only after claim_entry or take_over has made the place the job's. */
#include "supervisor.h"

#include <string.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

enum { NO_REPLACE = 1, EXCHANGE = 2 }; /* renameat2's flags */

static long status_of(const struct place *place, struct stat *status) {
    return or_error(fstatat(AT_FDCWD, place->real, status, place->magic ? 0 : AT_SYMLINK_NOFOLLOW));
}

static long claim_new(const struct request *request, struct place *place) {
    struct stat status;
    long error = status_of(place, &status);
    return error == -ENOENT ? claim_entry(&request->server->settings, place) : error ? error : -EEXIST;
}

long create_entry(const struct request *request, struct place *place) {
    long error = claim_new(request, place);
    if (error) return error;
    if (request->call->action == SYMLINK) {
        char text[PATH_MAX];
        error = read_string(request, request->rest[0], text);
        return error ? error : or_error(symlink(text, place->real));
    }
    mode_t type = request->rest[0] & S_IFMT, mode = masked(request, (mode_t)request->rest[0]);
    if (request->call->action == MKNOD && (S_ISCHR(type) || S_ISBLK(type))) return -EPERM;
    if (request->call->action == MKDIR ? mkdir(place->real, mode) : mknod(place->real, type | mode, 0)) return -errno;
    return or_error(chmod(place->real, mode));
}

/* With a folder's twin filled, the kernel can tell whether it is empty. */
static long claim_with_contents(const struct request *request, struct place *place, const struct stat *status) {
    long error = S_ISDIR(status->st_mode) && place->owner == USER ? fill_folder(place) : 0;
    return error ? error : claim_entry(&request->server->settings, place);
}

long remove_entry(const struct request *request, struct place *place) {
    struct stat status;
    long error = status_of(place, &status);
    if (error) return error;
    bool folder = request->flags & AT_REMOVEDIR;
    if (folder != S_ISDIR(status.st_mode)) return folder ? -ENOTDIR : -EISDIR;
    if ((error = claim_with_contents(request, place, &status))) return error;
    return or_error(unlinkat(AT_FDCWD, place->real, request->flags));
}

/* A writable folder behaves as another file system, so that nothing of the shadow moves there. */
static bool on_different_systems(const struct place *old, const struct place *new) {
    if (old->magic) return false;
    return (old->owner == SHARED) != (new->owner == SHARED) || (old->owner != SHARED && old->zone != new->zone);
}

long link_entry(const struct request *request, struct place *old, struct place *new) {
    struct stat status;
    long error = status_of(old, &status);
    if (error || S_ISDIR(status.st_mode)) return error ? error : -EPERM;
    if (on_different_systems(old, new)) return -EXDEV;
    if ((error = claim_new(request, new)) || (error = take_over(old, true))) return error;
    return or_error(linkat(AT_FDCWD, old->real, AT_FDCWD, new->real, old->magic ? AT_SYMLINK_FOLLOW : 0));
}

/* The kernel sees placeholders as links, so the checks that depend on the types are made here. */
static long check_replacement(const struct stat *old, const struct stat *new, int flags) {
    if (flags & NO_REPLACE) return -EEXIST;
    if (flags & EXCHANGE || S_ISDIR(old->st_mode) == S_ISDIR(new->st_mode)) return 0;
    return S_ISDIR(old->st_mode) ? -ENOTDIR : -EISDIR;
}

long rename_entry(const struct request *request, struct place *old, struct place *new) {
    const struct settings *settings = &request->server->settings;
    struct stat old_status, new_status = {0};
    long error = status_of(old, &old_status);
    if (error) return error;
    if (request->flags & ~(NO_REPLACE | EXCHANGE)) return -EINVAL;
    if (on_different_systems(old, new)) return -EXDEV;
    bool replaces = status_of(new, &new_status) == 0;
    if (replaces && (error = check_replacement(&old_status, &new_status, request->flags))) return error;
    if (is_within(new->name, old->name)) return strcmp(new->name, old->name) == 0 ? 0 : -EINVAL;
    error = replaces ? claim_with_contents(request, old, &old_status) : claim_entry(settings, old);
    if (error || (error = claim_with_contents(request, new, &new_status)) || (error = pin_placeholder(old)))
        return error;
    if (request->flags & EXCHANGE && (error = pin_placeholder(new))) return error;
    return or_error(syscall(SYS_renameat2, AT_FDCWD, old->real, AT_FDCWD, new->real, request->flags));
}

static long set_times(const struct request *request, const char *path, int no_follow) {
    uint64_t address = request->rest[0];
    if (!address) return or_error(utimensat(AT_FDCWD, path, NULL, no_follow));
    struct timespec times[2] = {0};
    struct utimbuf seconds;
    enum action action = request->call->action;
    long error = action == UTIME ? read_bytes(request, address, &seconds, sizeof seconds)
                                 : read_bytes(request, address, times, sizeof times);
    if (error) return error;
    if (action == UTIME) times[0].tv_sec = seconds.actime, times[1].tv_sec = seconds.modtime;
    if (action == UTIMES) times[0].tv_nsec *= 1000, times[1].tv_nsec *= 1000; /* a timeval has the same layout */
    return or_error(utimensat(AT_FDCWD, path, times, no_follow));
}

static long set_extended_attribute(const struct request *request, const struct place *place) {
    const __u64 *rest = request->rest;
    char name[PATH_MAX], value[XATTR_SIZE_MAX];
    long error = read_string(request, rest[0], name);
    if (error) return error;
    if (request->call->action == REMOVEXATTR)
        return or_error((place->magic ? removexattr : lremovexattr)(place->real, name));
    if (rest[2] > sizeof value) return -E2BIG;
    if ((error = read_bytes(request, rest[1], value, rest[2]))) return error;
    return or_error((place->magic ? setxattr : lsetxattr)(place->real, name, value, rest[2], (int)rest[3]));
}

long change_attributes(const struct request *request, struct place *place) {
    const __u64 *rest = request->rest;
    enum action action = request->call->action;
    if (place->owner == STREAM && place->magic && action != TRUNCATE) return 0; /* inherited output stays as it is */
    struct stat status;
    long error = status_of(place, &status);
    if (error) return error;
    if (S_ISLNK(status.st_mode) && (action == CHMOD || action == TRUNCATE))
        return -EOPNOTSUPP; /* they would follow it */
    if (action == TRUNCATE && place->owner == USER && access(place->real, W_OK)) return -errno;
    if ((error = take_over(place, action != TRUNCATE || rest[0]))) return error;
    int no_follow = place->magic ? 0 : AT_SYMLINK_NOFOLLOW;
    switch (action) {
    case TRUNCATE: return or_error(truncate(place->real, (off_t)rest[0]));
    case CHMOD: return or_error(chmod(place->real, (mode_t)rest[0]));
    case CHOWN: return or_error(fchownat(AT_FDCWD, place->real, (uid_t)rest[0], (gid_t)rest[1], no_follow));
    case SETXATTR:
    case REMOVEXATTR: return set_extended_attribute(request, place);
    default: return set_times(request, place->real, no_follow);
    }
}
