/* Reads files without the supervisor's help. Allocators call open and readlink as they start, so those use no dlsym. */
#include "preload.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* A signal can end the wait for the supervisor, though no caller expects EINTR from a disk. Only a FIFO may give it. */
static int open_supervised(int folder, const char *path, int flags, mode_t mode) {
    for (;;) {
        long result = syscall(SYS_openat, folder, path, flags, mode, 0, 0);
        if (result >= 0 || errno != EINTR) return (int)result;
        struct stat status;
        if (fstatat(folder, path, &status, 0) == 0 && S_ISFIFO(status.st_mode)) return (int)with_errno(-EINTR);
    }
}

static int open_path(int folder, const char *path, int flags, mode_t mode) {
    if (!redirecting()) return (int)with_errno(DIRECT(openat, folder, path, flags, mode));
    if (flags & WRITING_FLAGS) return open_supervised(folder, path, flags, mode);
    struct place place;
    int error = locate(folder, path, !(flags & O_NOFOLLOW), &place);
    if (error) return (int)with_errno(error);
    if (was_moved(&place)) return open_supervised(folder, path, flags, mode);
    return (int)with_errno(DIRECT(openat, AT_FDCWD, place.real, flags));
}

#define MODE_AFTER(flags)                                                                              \
    (__extension__({                                                                                   \
        va_list more;                                                                                  \
        va_start(more, flags);                                                                         \
        mode_t given = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(more, mode_t) : 0; \
        va_end(more);                                                                                  \
        given;                                                                                         \
    }))

REPLACE(int, openat, int folder, const char *path, int flags, ...) {
    return open_path(folder, path, flags, MODE_AFTER(flags));
}
ALIAS(openat64, openat);

REPLACE(int, open, const char *path, int flags, ...) { return open_path(AT_FDCWD, path, flags, MODE_AFTER(flags)); }
ALIAS(open64, open);

REPLACE(DIR *, opendir, const char *path) {
    int folder = open_path(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC, 0);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (folder >= 0 && !listing) close(folder);
    return listing;
}

REPLACE(void *, readdir, DIR *listing) {
    for (int before = errno;;) {
        errno = 0;
        void *entry = NEXT(readdir)(listing);
        if (!entry && errno == EINTR) continue;
        if (entry || !errno) errno = before;
        return entry;
    }
}
ALIAS(readdir64, readdir);

/* A folder keeps the device and inode that it had before it got a twin in the shadow. */
static void restore_identity(dev_t *device, ino_t *inode) {
    const struct settings *settings = sandbox();
    for (const struct zone *zone = settings->zones; zone < settings->zones + settings->zone_count; zone++) {
        char link[PATH_MAX], text[64] = "", *end;
        snprintf(link, sizeof link, IDENTITY_LINK, zone->store, (unsigned long)*device, (unsigned long)*inode);
        if (DIRECT(readlinkat, AT_FDCWD, link, text, sizeof text - 1) < 0) continue;
        *device = strtoul(text, &end, 16);
        *inode = strtoul(end, NULL, 16);
        return;
    }
}

/* Returns the path to hand to the kernel, or NULL with errno set. `flags` are those of an *at call. */
static const char *real_path(int folder, const char *path, int flags, struct place *place) {
    place->owner = JOB;
    if (flags & AT_EMPTY_PATH && (!path || !*path)) return "";
    if (!redirecting() && path) return path;
    return with_errno(locate(folder, path, !(flags & AT_SYMLINK_NOFOLLOW), place)) ? NULL : place->real;
}

REPLACE(int, fstatat, int folder, const char *path, struct stat *status, int flags) {
    struct place place;
    if (!(path = real_path(folder, path, flags, &place))) return -1;
    if (with_errno(DIRECT(newfstatat, folder, path, status, flags))) return -1;
    if (S_ISDIR(status->st_mode) && place.owner == JOB) restore_identity(&status->st_dev, &status->st_ino);
    return 0;
}

REPLACE(int, stat, const char *path, struct stat *status) { return replace_fstatat(AT_FDCWD, path, status, 0); }
REPLACE(int, lstat, const char *path, struct stat *status) {
    return replace_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
REPLACE(int, fstat, int file, struct stat *status) {
    return file < 0 ? (int)with_errno(-EBADF) : replace_fstatat(file, "", status, AT_EMPTY_PATH);
}
ALIAS(fstatat64, fstatat);
ALIAS(stat64, stat);
ALIAS(lstat64, lstat);
ALIAS(fstat64, fstat);

/* Programs built against glibc before 2.33, as wheels and conda's Python are, call these with a version first. */
#define VERSIONED(old, current, parameters, ...)                                                                \
    REPLACE(int, old, int version, UNWRAP parameters) { return (void)version, replace_##current(__VA_ARGS__); } \
    ALIAS(old##64, old)
#define UNWRAP(...) __VA_ARGS__
VERSIONED(__xstat, stat, (const char *path, struct stat *status), path, status);
VERSIONED(__lxstat, lstat, (const char *path, struct stat *status), path, status);
VERSIONED(__fxstat, fstat, (int file, struct stat *status), file, status);
VERSIONED(__fxstatat, fstatat, (int folder, const char *path, struct stat *status, int flags), folder, path, status,
          flags);

#ifdef STATX_INO
REPLACE(int, statx, int folder, const char *path, int flags, unsigned mask, struct statx *status) {
    struct place place;
    if (!(path = real_path(folder, path, flags, &place))) return -1;
    if (with_errno(DIRECT(statx, folder, path, flags, mask, status))) return -1;
    if (!S_ISDIR(status->stx_mode) || place.owner != JOB) return 0;
    dev_t device = makedev(status->stx_dev_major, status->stx_dev_minor);
    ino_t inode = status->stx_ino;
    restore_identity(&device, &inode);
    status->stx_dev_major = major(device), status->stx_dev_minor = minor(device), status->stx_ino = inode;
    return 0;
}
#endif

REPLACE(int, access, const char *path, int mode) {
    struct place place;
    return (path = real_path(AT_FDCWD, path, 0, &place)) ? (int)with_errno(DIRECT(faccessat, AT_FDCWD, path, mode))
                                                         : -1;
}

REPLACE(ssize_t, readlink, const char *path, char *buffer, size_t size) {
    struct place place;
    char text[PATH_MAX];
    if (!(path = real_path(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, &place))) return -1;
    long length = with_errno(DIRECT(readlinkat, AT_FDCWD, path, text, sizeof text - 1));
    if (length < 0) return -1;
    text[length] = '\0';
    unshadow(sandbox(), text);
    size = strnlen(text, size);
    memcpy(buffer, text, size);
    return (ssize_t)size;
}

REPLACE(int, inotify_add_watch, int watcher, const char *path, unsigned events) {
    struct place place;
    return (path = real_path(AT_FDCWD, path, 0, &place)) ? NEXT(inotify_add_watch)(watcher, path, events) : -1;
}

/* Opening goes first, so that a folder that was moved gets its twin. */
REPLACE(int, chdir, const char *path) {
    if (!redirecting()) return (int)with_errno(DIRECT(chdir, path));
    int folder = open_path(AT_FDCWD, path, O_PATH | O_DIRECTORY | O_CLOEXEC, 0);
    if (folder < 0) return -1;
    long result = DIRECT(fchdir, folder);
    DIRECT(close, folder);
    return (int)with_errno(result);
}
