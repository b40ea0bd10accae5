#include "calls.h"

#include "direct.h"

#include <fcntl.h>

enum { FACCESSAT2 = 439, FCHMODAT2 = 452 }; /* the same on every architecture, and missing from older headers */

#define NO_FOLLOW .implied_flags = AT_SYMLINK_NOFOLLOW
#define AT .folder = 1, .path = 2, .rest = 3
#define PATH .path = 1, .rest = 2
#define DESCRIPTOR .folder = 1, .rest = 2

const struct call CALLS[] = {
    {SYS_openat, OPEN, .folder = 1, .path = 2, .flags = 3, .rest = 4},
    {SYS_newfstatat, STAT, AT, .flags = 4},
    {SYS_statx, STATX, .folder = 1, .path = 2, .flags = 3, .rest = 4},
    {SYS_statfs, STATFS, PATH},
    {SYS_faccessat, ACCESS, AT},
    {FACCESSAT2, ACCESS, AT, .flags = 4},
    {SYS_readlinkat, READLINK, AT, NO_FOLLOW},
    {SYS_getxattr, GETXATTR, PATH},
    {SYS_lgetxattr, GETXATTR, PATH, NO_FOLLOW},
    {SYS_listxattr, LISTXATTR, PATH},
    {SYS_llistxattr, LISTXATTR, PATH, NO_FOLLOW},
    {SYS_getdents64, LIST, DESCRIPTOR},
    {SYS_getcwd, GETCWD, .rest = 1},
    {SYS_chdir, ENTER, PATH},
    {SYS_mkdirat, MKDIR, AT, NO_FOLLOW},
    {SYS_mknodat, MKNOD, AT, NO_FOLLOW},
    {SYS_symlinkat, SYMLINK, .rest = 1, .folder = 2, .path = 3, NO_FOLLOW},
    {SYS_linkat, LINK, AT, .new_folder = 3, .new_path = 4, .flags = 5},
    {SYS_unlinkat, UNLINK, AT, .flags = 3},
    {SYS_renameat, RENAME, AT, .new_folder = 3, .new_path = 4},
    {SYS_renameat2, RENAME, AT, .new_folder = 3, .new_path = 4, .flags = 5},
    {SYS_truncate, TRUNCATE, PATH},
    {SYS_fchmod, CHMOD, DESCRIPTOR},
    {SYS_fchmodat, CHMOD, AT},
    {FCHMODAT2, CHMOD, AT, .flags = 4},
    {SYS_fchown, CHOWN, DESCRIPTOR},
    {SYS_fchownat, CHOWN, AT, .flags = 5},
    {SYS_utimensat, UTIMENS, AT, .flags = 4},
    {SYS_setxattr, SETXATTR, PATH},
    {SYS_lsetxattr, SETXATTR, PATH, NO_FOLLOW},
    {SYS_fsetxattr, SETXATTR, DESCRIPTOR},
    {SYS_removexattr, REMOVEXATTR, PATH},
    {SYS_lremovexattr, REMOVEXATTR, PATH, NO_FOLLOW},
    {SYS_fremovexattr, REMOVEXATTR, DESCRIPTOR},
#ifdef __x86_64__
    {SYS_open, OPEN, .path = 1, .flags = 2, .rest = 3},
    {SYS_creat, OPEN, PATH, .implied_flags = O_CREAT | O_WRONLY | O_TRUNC},
    {SYS_stat, STAT, PATH},
    {SYS_lstat, STAT, PATH, NO_FOLLOW},
    {SYS_access, ACCESS, PATH},
    {SYS_readlink, READLINK, PATH, NO_FOLLOW},
    {SYS_mkdir, MKDIR, PATH, NO_FOLLOW},
    {SYS_mknod, MKNOD, PATH, NO_FOLLOW},
    {SYS_symlink, SYMLINK, .rest = 1, .path = 2, NO_FOLLOW},
    {SYS_link, LINK, PATH, .new_path = 2},
    {SYS_unlink, UNLINK, PATH},
    {SYS_rmdir, UNLINK, PATH, .implied_flags = AT_REMOVEDIR},
    {SYS_rename, RENAME, PATH, .new_path = 2},
    {SYS_chmod, CHMOD, PATH},
    {SYS_chown, CHOWN, PATH},
    {SYS_lchown, CHOWN, PATH, NO_FOLLOW},
    {SYS_utime, UTIME, PATH},
    {SYS_utimes, UTIMES, PATH},
    {SYS_futimesat, UTIMES, AT},
#endif
};
const size_t CALL_COUNT = COUNT(CALLS);
