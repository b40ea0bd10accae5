/* The system calls that name files, as one table for both the seccomp filter and the supervisor. */
#pragma once

#include <stddef.h>

// clang-format off
enum action {
    /* These change nothing, unless OPEN's flags say so. */
    OPEN, STAT, STATX, STATFS, ACCESS, READLINK, GETXATTR, LISTXATTR, LIST, GETCWD, ENTER,
    /* These always do. */
    FIRST_CHANGE, MKDIR = FIRST_CHANGE, MKNOD, SYMLINK, LINK, UNLINK, RENAME,
    TRUNCATE, CHMOD, CHOWN, UTIME, UTIMES, UTIMENS, SETXATTR, REMOVEXATTR,
};
// clang-format on

/* Arguments are counted from 1, and 0 means that the call has no such argument. */
struct call {
    int number;
    enum action action;
    int folder, path; /* with no path, `folder` is a descriptor of the file itself */
    int rest;         /* the first of the action's own arguments */
    int flags, implied_flags;
    int new_folder, new_path;
};

extern const struct call CALLS[];
extern const size_t CALL_COUNT;
