/* Holds signals back while a call waits for the supervisor.
 *
 * A handler would end the wait with EINTR, which callers of these functions never expect, and Python does not retry.
 * DataLoader handles SIGCHLD, so a worker's exit could otherwise fail a checkpoint's rename. */
#include "preload.h"

sigset_t hold_signals(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

/* Every argument and result here is an integer or a pointer, so six registers pass them on whatever the prototype. */
#define PATIENT(name)                                                     \
    REPLACE(long, name, long a, long b, long c, long d, long e, long f) { \
        if (!NEXT(name)) return with_errno(-ENOSYS);                      \
        sigset_t before = hold_signals();                                 \
        long result = NEXT(name)(a, b, c, d, e, f);                       \
        pthread_sigmask(SIG_SETMASK, &before, NULL);                      \
        return result;                                                    \
    }

// clang-format off
PATIENT(mkdir) PATIENT(mkdirat) PATIENT(mkfifo) PATIENT(mkdtemp) PATIENT(mkstemp) PATIENT(mkstemp64)
PATIENT(rmdir) PATIENT(unlink) PATIENT(unlinkat) PATIENT(remove)
PATIENT(link) PATIENT(linkat) PATIENT(symlink) PATIENT(symlinkat) PATIENT(readlinkat)
PATIENT(chmod) PATIENT(fchmod) PATIENT(fchmodat) PATIENT(chown) PATIENT(lchown) PATIENT(fchownat)
PATIENT(utimensat) PATIENT(futimens) PATIENT(truncate) PATIENT(truncate64) PATIENT(faccessat) PATIENT(getcwd)
PATIENT(listxattr) PATIENT(llistxattr) PATIENT(getxattr) PATIENT(lgetxattr) PATIENT(setxattr) PATIENT(lsetxattr)
PATIENT(shm_open) PATIENT(shm_unlink) PATIENT(sem_open) PATIENT(sem_unlink) PATIENT(listen)
PATIENT(statvfs) PATIENT(statvfs64) PATIENT(statfs) PATIENT(statfs64)
// clang-format on

/* These may wait on a FIFO, where signals must get through, so they are tried again instead. */
#define PERSISTENT(name)                                              \
    REPLACE(void *, name, const char *path, const char *mode) {       \
        void *file;                                                   \
        while (!(file = NEXT(name)(path, mode)) && errno == EINTR) {} \
        return file;                                                  \
    }

                            PERSISTENT(fopen) PERSISTENT(fopen64)
