/* Opens files for the job. */
#include "supervisor.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct opening {
    int listener;
    uint64_t id;
    int flags;
    mode_t mode; /* of a file that this creates */
    char path[PATH_MAX];
};

static long open_and_give(const struct opening *opening) {
    int file = open(opening->path, opening->flags | O_CLOEXEC | O_NOCTTY, opening->mode);
    if (file < 0) return -errno;
    if (opening->flags & O_CREAT) fchmod(file, opening->mode); /* under the job's umask, not this process's */
    return give_descriptor(opening->listener, opening->id, file, opening->flags & O_CLOEXEC, -1);
}

static void *wait_for_other_end(void *argument) {
    struct opening *opening = argument;
    respond(opening->listener, opening->id, open_and_give(opening));
    close(opening->listener);
    free(opening);
    return NULL;
}

/* Opening a FIFO waits for a second call, which the supervisor must be free to answer. */
static long open_in_thread(const struct opening *opening) {
    struct opening *copy = malloc(sizeof *copy);
    if (!copy) return -ENOMEM;
    *copy = *opening;
    copy->listener = fcntl(opening->listener, F_DUPFD_CLOEXEC, 0);
    pthread_t thread;
    if (copy->listener >= 0 && pthread_create(&thread, NULL, wait_for_other_end, copy) == 0) {
        pthread_detach(thread);
        return DEFERRED;
    }
    close(copy->listener);
    free(copy);
    return -ENOMEM;
}

static long prepare_existing(struct place *place, int flags, const struct stat *status) {
    if (flags & O_CREAT && flags & O_EXCL) return -EEXIST;
    if (S_ISLNK(status->st_mode)) return -ELOOP;
    if (!(flags & WRITING_FLAGS)) {
        /* A folder's descriptor is known by its real path, which must lead back to the job's name for it. */
        bool moved = place->owner == USER && strcmp(place->name, place->real) != 0;
        return moved && S_ISDIR(status->st_mode) ? fill_folder(place) : 0;
    }
    if (S_ISDIR(status->st_mode)) return -EISDIR;
    if (!(flags & WRITING_FLAGS & ~O_CREAT)) return 0;
    if (place->owner == STREAM && (S_ISCHR(status->st_mode) || is_within(place->real, "/proc"))) return 0;
    if (place->owner == USER && access(place->real, W_OK)) return -errno;
    return take_over(place, !(flags & O_TRUNC));
}

long open_file(const struct request *request, struct place *place, bool names_folder) {
    int flags = request->flags;
    if (!(flags & WRITING_FLAGS) && !place->diverged) return PROCEED;
    if (flags & O_PATH) flags = (flags & (O_DIRECTORY | O_CLOEXEC)) | O_NONBLOCK; /* no O_PATH can be passed on */
    if ((flags & O_TMPFILE) == O_TMPFILE) return -EOPNOTSUPP; /* its callers fall back to a named file */

    struct stat status = {0};
    long error = or_error(fstatat(AT_FDCWD, place->real, &status, place->magic ? 0 : AT_SYMLINK_NOFOLLOW));
    if (!error) {
        error = prepare_existing(place, flags, &status);
        flags &= ~(O_CREAT | O_EXCL);
    } else if (error == -ENOENT && flags & O_CREAT) {
        error = names_folder ? -EISDIR : claim_entry(&request->server->settings, place);
    }
    if (error) return error;
    /* Terminals and a process's own files depend on who opens them. And closing a shared file here would release any
     * POSIX lock that this process holds on it. */
    if ((place->owner == STREAM || place->owner == SHARED) && !place->magic && !place->diverged) return PROCEED;

    struct opening opening = {.listener = request->server->listener, .id = request->notice.id};
    opening.flags = place->magic ? flags : flags | O_NOFOLLOW;
    opening.mode = flags & O_CREAT ? masked(request, (mode_t)request->rest[0]) : 0;
    strcpy(opening.path, place->real);
    return S_ISFIFO(status.st_mode) ? open_in_thread(&opening) : open_and_give(&opening);
}
