/* Builds the shadow (see resolve.h). The job reads it meanwhile, so every change appears at once or not at all. */
#include "supervisor.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { EXCHANGE = 2 /* RENAME_EXCHANGE */ };

static const char *last_name(const char *path) { return strrchr(path, '/') + 1; }

static int make_placeholder(const char *path, const char *origin, bool for_entries) {
    char text[PATH_MAX];
    const char *end = for_entries && origin[1] ? "/" : "";
    if (snprintf(text, sizeof text, PLACEHOLDER "%s%s", origin, end) >= (int)sizeof text) return -ENAMETOOLONG;
    return (int)or_error(symlink(text, path));
}

static int make_sparse_folder(const char *path, const char *origin) {
    char entry[PATH_MAX];
    if (!join(entry, path, DEFAULT_ENTRY)) return -ENAMETOOLONG;
    return mkdir(path, 0700) ? -errno : make_placeholder(entry, origin, true);
}

int start_shadow(const struct settings *settings) {
    for (const struct zone *zone = settings->zones; zone < settings->zones + settings->zone_count; zone++) {
        int error = make_sparse_folder(zone->shadow, zone->top);
        if (error && error != -EEXIST) return error;
    }
    return 0;
}

/* Names a free path in the store, where a new entry is prepared. */
static void name_draft(const struct zone *zone, char draft[PATH_MAX]) {
    static _Atomic unsigned drafts;
    snprintf(draft, PATH_MAX, "%s/draft-%d-%u", zone->store, getpid(), drafts++);
}

/* Puts `draft` in place. To the job the folder around it has not changed, so its times and mode stay. */
static int publish(const char *draft, const char *path) {
    char parent[PATH_MAX];
    strcpy(parent, path);
    *strrchr(parent, '/') = '\0';
    struct stat before;
    if (stat(parent, &before)) return -errno;
    if (!(before.st_mode & S_IWUSR)) chmod(parent, before.st_mode | S_IWUSR);
    int error = (int)or_error(rename(draft, path));
    if (error == -ENOTDIR) { /* a folder replaces its placeholder; NFS has no exchange */
        bool exchanged = syscall(SYS_renameat2, AT_FDCWD, draft, AT_FDCWD, path, EXCHANGE) == 0;
        error = (int)or_error(exchanged ? unlink(draft) : unlink(path) ? -1 : rename(draft, path));
    }
    if (!(before.st_mode & S_IWUSR)) chmod(parent, before.st_mode);
    utimensat(AT_FDCWD, parent, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    return error;
}

/* Makes `entry` in the shadow's folder `path` a folder too, and moves `path` there. `name` is the job's name for it. */
static int descend(const struct zone *zone, char path[PATH_MAX], const char *name) {
    const char *entry = last_name(name);
    char origin[PATH_MAX], draft[PATH_MAX];
    bool inherited = read_sparse_origin(path, origin) && join(origin, origin, entry);
    if (!join(path, path, entry)) return -ENAMETOOLONG;
    struct stat status;
    if (lstat(path, &status) == 0) {
        if (S_ISDIR(status.st_mode)) return 0;
        if (!read_placeholder(path, entry, origin)) return -ENOTDIR;
    } else if (!inherited) {
        strcpy(origin, name); /* it leads to a writable folder */
    }
    if (lstat(origin, &status)) return -errno;
    if (!S_ISDIR(status.st_mode)) return -ENOTDIR;
    name_draft(zone, draft);
    int error = make_sparse_folder(draft, origin);
    return error ? error : publish(draft, path);
}

/* Makes a folder in the shadow for the first `length` characters of the place's name, and for all above it. */
static int shadow_folder(const struct place *place, size_t length, char path[PATH_MAX]) {
    char name[PATH_MAX];
    strcpy(path, place->zone->shadow);
    for (size_t end = strlen(place->zone->top); end < length;) {
        end += 1 + strcspn(place->name + end + 1, "/");
        memcpy(name, place->name, end);
        name[end] = '\0';
        int error = descend(place->zone, path, name);
        if (error) return error;
    }
    return 0;
}

static int shadow_parent(const struct place *place, char path[PATH_MAX]) {
    return shadow_folder(place, last_name(place->name) - 1 - place->name, path);
}

static void copy_attributes(const char *path, const struct stat *origin) {
    int ignored = lchown(path, origin->st_uid, origin->st_gid); /* only root may */
    (void)ignored;
    /* The owner's bits must give what the user had through the group or as anyone. */
    mode_t own = origin->st_uid == geteuid() || geteuid() == 0 ? 0
                 : S_ISDIR(origin->st_mode)                    ? S_IRWXU
                                                               : S_IRUSR | S_IWUSR;
    if (!S_ISLNK(origin->st_mode)) chmod(path, (origin->st_mode & 07777) | own);
    utimensat(AT_FDCWD, path, (struct timespec[]){origin->st_atim, origin->st_mtim}, AT_SYMLINK_NOFOLLOW);
}

/* Lets the preloaded library show the folder under its old inode, which `rm -r` and `find` check on their way up. */
static void keep_identity(const struct zone *zone, const char *path, const struct stat *origin) {
    struct stat status;
    char link[PATH_MAX], text[64];
    if (stat(path, &status)) return;
    snprintf(link, sizeof link, IDENTITY_LINK, zone->store, (unsigned long)status.st_dev, (unsigned long)status.st_ino);
    snprintf(text, sizeof text, "%lx %lx", (unsigned long)origin->st_dev, (unsigned long)origin->st_ino);
    unlink(link);
    int ignored = symlink(text, link);
    (void)ignored;
}

static int add_placeholders(const struct zone *zone, const char *path, const char *origin, DIR *listing) {
    char model[PATH_MAX], entry[PATH_MAX];
    if (!join(model, path, DEFAULT_ENTRY)) return -ENAMETOOLONG;
    for (struct dirent *found; (errno = 0, found = readdir(listing));) {
        if (!join(entry, origin, found->d_name) || strcmp(entry, zone->store) == 0) continue;
        if (!join(entry, path, found->d_name) || link(model, entry) == 0 || errno == EEXIST) continue;
        int error = make_placeholder(entry, origin, true); /* the model has as many links as it may */
        if (error) return error;
        strcpy(model, entry);
    }
    return -errno;
}

static int fill(const struct zone *zone, const char *path) {
    char origin[PATH_MAX], entry[PATH_MAX];
    struct stat status;
    if (!read_sparse_origin(path, origin)) return 0;
    DIR *listing = stat(origin, &status) ? NULL : opendir(origin);
    if (!listing) return -errno;
    int error = add_placeholders(zone, path, origin, listing);
    closedir(listing);
    if (error) return error;
    keep_identity(zone, path, &status);
    if (!join(entry, path, DEFAULT_ENTRY) || unlink(entry)) return -EIO;
    copy_attributes(path, &status);
    return 0;
}

/* Gives one of the user's folders a twin in the shadow, which lists the same entries. */
int fill_folder(struct place *place) {
    char path[PATH_MAX];
    int error = shadow_folder(place, strlen(place->name), path);
    if (error || (error = fill(place->zone, path))) return error;
    place->owner = JOB;
    strcpy(place->real, path);
    return 0;
}

static int copy_data(int source, int target, off_t size) {
    for (off_t at = 0; at < size && (at = lseek(source, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(source, at, SEEK_HOLE);
        if (end < 0 || lseek(target, at, SEEK_SET) < 0) return -errno;
        long copied = syscall(SYS_copy_file_range, source, &at, target, NULL, end - at, 0);
        if (copied <= 0) copied = sendfile(target, source, &at, end - at);
        if (copied <= 0) return copied ? -errno : -EIO;
    }
    return (int)or_error(ftruncate(target, size));
}

static void copy_extended_attributes(const char *origin, int target) {
    char names[PATH_MAX], value[PATH_MAX];
    ssize_t length = listxattr(origin, names, sizeof names);
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        ssize_t size = getxattr(origin, name, value, sizeof value);
        if (size >= 0 && strncmp(name, "user.", 5) == 0) fsetxattr(target, name, value, size, 0);
    }
}

static int copy_file(const char *origin, const char *draft, off_t size) {
    int target = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (target < 0) return -errno;
    int source = size ? open(origin, O_RDONLY | O_CLOEXEC) : -1;
    int error = !size ? 0 : source < 0 ? -errno : copy_data(source, target, size);
    copy_extended_attributes(origin, target);
    if (source >= 0) close(source);
    close(target);
    return error;
}

static int copy_entry(const char *origin, const char *draft, const struct stat *status, bool with_data) {
    if (S_ISREG(status->st_mode)) return copy_file(origin, draft, with_data ? status->st_size : 0);
    if (S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode)) return (int)or_error(mknod(draft, status->st_mode, 0));
    if (!S_ISLNK(status->st_mode)) return -EACCES;
    char text[PATH_MAX] = "";
    return (int)or_error(readlink(origin, text, sizeof text - 1) < 0 ? -1 : symlink(text, draft));
}

/* Makes an existing entry the job's to change, by copying it if it is the user's. */
int take_over(struct place *place, bool with_data) {
    if (place->owner == JOB || place->owner == SHARED) return 0;
    struct stat status;
    if (lstat(place->real, &status)) return -errno;
    if (place->owner != USER) return -EROFS;
    if (S_ISDIR(status.st_mode)) return fill_folder(place);
    char path[PATH_MAX], draft[PATH_MAX];
    int error = shadow_parent(place, path);
    if (error || !join(path, path, last_name(place->name))) return error ? error : -ENAMETOOLONG;
    name_draft(place->zone, draft);
    if (!(error = copy_entry(place->real, draft, &status, with_data))) {
        copy_attributes(draft, &status);
        error = publish(draft, path);
    }
    if (error) return unlink(draft), error;
    place->owner = JOB;
    strcpy(place->real, path);
    return 0;
}

/* The twin of another's folder is ours, so the kernel would not refuse what it refuses in the real one. */
static int check_real_permission(const char *name) {
    char parent[PATH_MAX];
    strcpy(parent, name);
    strrchr(parent, '/')[1] = '\0';
    struct stat status;
    if (stat(parent, &status) || access(parent, W_OK) == 0) return 0;
    int reason = errno;
    return reason == EROFS || status.st_uid != geteuid() ? -reason : 0;
}

/* Prepares to add, remove or rename an entry: `real` becomes its path in a filled folder, maybe a placeholder's. */
int claim_entry(const struct settings *settings, struct place *place) {
    if (place->owner == SHARED) {
        for (size_t i = 0; i < settings->writable.count; i++)
            if (strcmp(place->name, settings->writable.items[i]) == 0) return -EBUSY;
        return place->magic ? -EPERM : 0;
    }
    if (place->owner != USER && place->owner != JOB) return -EROFS;
    if (strcmp(place->name, place->zone->top) == 0) return -EBUSY;
    char path[PATH_MAX], origin[PATH_MAX];
    int error = check_real_permission(place->name);
    if (error || (error = shadow_parent(place, path)) || (error = fill(place->zone, path))) return error;
    if (!join(place->real, path, last_name(place->name))) return -ENAMETOOLONG;
    place->owner = JOB;
    struct stat status;
    if (read_placeholder(place->real, last_name(place->name), origin) && lstat(origin, &status) && errno == ENOENT)
        unlink(place->real); /* the user has removed its origin since */
    return 0;
}

/* Makes a placeholder independent of its name, before a rename. */
int pin_placeholder(const struct place *place) {
    char origin[PATH_MAX], draft[PATH_MAX];
    if (place->owner != JOB || !read_placeholder(place->real, last_name(place->name), origin)) return 0;
    name_draft(place->zone, draft);
    int error = make_placeholder(draft, origin, false);
    return error ? error : publish(draft, place->real);
}
