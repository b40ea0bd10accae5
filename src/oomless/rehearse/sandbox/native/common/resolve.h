/* Finds where a path, as the job names it, really lies.
 *
 * The shadow is a tree of real folders and files that mirrors the parts of the file tree that the job changed.
 * Whatever is still the user's is there as a *placeholder*: a dangling symbolic link whose text is PLACEHOLDER plus the
 * path of its origin. If the text ends in a slash, the entry's own name completes it, so one link can be hard-linked
 * under every name of a folder. Deleting or renaming a user's file deletes or renames its placeholder.
 *
 * A folder of the shadow is *sparse* while it has a placeholder called DEFAULT_ENTRY, which stands for every name that
 * it lacks. It is *filled* with a placeholder for each name when the job first adds, removes or renames an entry. */
#pragma once

#include "settings.h"

#include <fcntl.h>
#include <sys/types.h>

#define PLACEHOLDER "/proc/oomless-origin"
#define DEFAULT_ENTRY "\001oomless"
#define IDENTITY_LINK "%s/identity-%lx-%lx" /* store, device, inode; its text is the origin's device and inode */
#define WRITING_FLAGS (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)

enum owner {
    USER,   /* must never change */
    JOB,    /* in the shadow */
    SHARED, /* changes are real: a writable folder, or what a descriptor of the job's own leads to */
    STREAM, /* may be opened for writing, and no more: a harmless device, a process's file, inherited output */
    KERNEL, /* the rest of /proc, /sys and /dev */
};

struct place {
    char name[PATH_MAX]; /* absolute, with no links or dots, as the job sees it */
    char real[PATH_MAX];
    const struct zone *zone;
    enum owner owner;
    bool magic;    /* `real` is a link in /proc that the kernel must follow */
    bool diverged; /* the kernel, given the job's own arguments, would arrive elsewhere */
};

/* Who asks: `thread` is 0 for the calling thread. */
struct viewer {
    const struct settings *settings;
    pid_t thread;
};

/* Returns 0 or a negated errno. The last component need not exist. */
int resolve(struct viewer viewer, int folder, const char *path, bool follow, struct place *place);

/* Turns a path in the shadow into the job's name for it, in place. Returns whether it was in the shadow. */
bool unshadow(const struct settings *settings, char *path);

/* Reads the origin of the placeholder at `path`, which stands for the entry `name`. */
bool read_placeholder(const char *path, const char *name, char origin[PATH_MAX]);

/* Reads the origin of a sparse folder. */
bool read_sparse_origin(const char *folder, char origin[PATH_MAX]);

bool is_within(const char *path, const char *folder);
bool join(char result[PATH_MAX], const char *folder, const char *name);

/* A numeric field of /proc/THREAD/FILE, or -1. */
long process_field(pid_t thread, const char *file, const char *field, int base);
