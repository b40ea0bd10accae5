/* Renames folders under an unprivileged overlay, which answers EXDEV for one that the user had before. */
#include "preload.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int move(int old_folder, const char *old, int new_folder, const char *new);

static int move_entries(DIR *source, int target) {
    for (struct dirent *entry; (entry = readdir(source));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        if (move(dirfd(source), entry->d_name, target, entry->d_name)) return -1;
    }
    return 0;
}

static int move_piecemeal(int old_folder, const char *old, int new_folder, const char *new, const struct stat *status) {
    if ((unlinkat(new_folder, new, AT_REMOVEDIR) && errno != ENOENT) || mkdirat(new_folder, new, S_IRWXU)) return -1;
    DIR *source = fdopendir(openat(old_folder, old, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!source) return -1;
    int target = openat(new_folder, new, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = move_entries(source, target) || fchmod(target, status->st_mode & 07777) ||
                 futimens(target, (struct timespec[]){status->st_atim, status->st_mtim});
    close(target);
    closedir(source);
    return result ? -1 : unlinkat(old_folder, old, AT_REMOVEDIR);
}

static int move(int old_folder, const char *old, int new_folder, const char *new) {
    long result = syscall(SYS_renameat, old_folder, old, new_folder, new);
    if (result == 0 || errno != EXDEV || redirecting()) return (int)result;
    struct stat status;
    if (fstatat(old_folder, old, &status, AT_SYMLINK_NOFOLLOW) || !S_ISDIR(status.st_mode))
        return (int)with_errno(-EXDEV);
    return move_piecemeal(old_folder, old, new_folder, new, &status);
}

/* Signals are held back as in patience.c. */
REPLACE(int, renameat, int old_folder, const char *old, int new_folder, const char *new) {
    sigset_t before = hold_signals();
    int result = move(old_folder, old, new_folder, new);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

REPLACE(int, rename, const char *old, const char *new) { return replace_renameat(AT_FDCWD, old, AT_FDCWD, new); }
