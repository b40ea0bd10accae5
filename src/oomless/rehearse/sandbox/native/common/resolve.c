/* Walks a path through the shadow and the user's tree. It allocates nothing, so it may run after vfork. */
#include "resolve.h"

#include "direct.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_LINKS = 40 };

struct walk {
    struct viewer viewer;
    struct place *place;
    char *rest; /* what is left to walk, kept at the end of `pending` so that a link's text can go before it */
    char pending[PATH_MAX];
    char link[PATH_MAX];
    int links;
    bool leap_tried;
    bool ends_at_link;
};

bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (length == 1 || path[length] == '/' || path[length] == '\0');
}

bool join(char result[PATH_MAX], const char *folder, const char *name) {
    size_t start = strcmp(folder, "/") == 0 ? 0 : strlen(folder), length = strlen(name);
    if (start + length + 2 > PATH_MAX) return false;
    memmove(result, folder, start);
    result[start] = '/';
    memcpy(result + start + 1, name, length + 1);
    return true;
}

static long read_link(const char *path, char text[PATH_MAX]) {
    long length = DIRECT(readlinkat, AT_FDCWD, path, text, PATH_MAX - 1);
    text[length < 0 ? 0 : length] = '\0';
    return length;
}

/* Turns a link's text into the origin that it names, if it is a placeholder's. */
static bool decode_placeholder(char text[PATH_MAX], const char *name) {
    if (strncmp(text, PLACEHOLDER "/", strlen(PLACEHOLDER "/")) != 0) return false;
    size_t length = strlen(text) - strlen(PLACEHOLDER);
    memmove(text, text + strlen(PLACEHOLDER), length + 1);
    if (text[length - 1] != '/') return true;
    if (length > 1) text[length - 1] = '\0';
    return !*name || join(text, text, name);
}

bool read_placeholder(const char *path, const char *name, char origin[PATH_MAX]) {
    return read_link(path, origin) > 0 && decode_placeholder(origin, name);
}

bool read_sparse_origin(const char *folder, char origin[PATH_MAX]) {
    char entry[PATH_MAX];
    return join(entry, folder, DEFAULT_ENTRY) && read_placeholder(entry, "", origin);
}

bool unshadow(const struct settings *settings, char *path) {
    for (const struct zone *zone = settings->zones; zone < settings->zones + settings->zone_count; zone++) {
        if (!is_within(path, zone->shadow)) continue;
        const char *below = path + strlen(zone->shadow);
        size_t top = zone->top[1] || !*below ? strlen(zone->top) : 0;
        memmove(path + top, below, strlen(below) + 1);
        memcpy(path, zone->top, top);
        return true;
    }
    return false;
}

long process_field(pid_t thread, const char *file, const char *field, int base) {
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/%s", thread, file);
    long descriptor = DIRECT(openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return -1;
    long length = DIRECT(read, descriptor, text, sizeof text - 1);
    DIRECT(close, descriptor);
    text[length < 0 ? 0 : length] = '\0';
    const char *found = strstr(text, field);
    return found ? strtol(found + strlen(field), NULL, base) : -1;
}

static void enter_zone(struct place *place, const struct zone *zone) {
    place->zone = zone;
    place->owner = JOB;
    strcpy(place->name, zone->top);
    strcpy(place->real, zone->shadow);
}

/* Puts `text` before what is left to walk. */
static int push(struct walk *walk, const char *text) {
    size_t length = strlen(text);
    if (length > (size_t)(walk->rest - walk->pending)) return -ENAMETOOLONG;
    walk->rest -= length;
    memcpy(walk->rest, text, length);
    return 0;
}

/* Goes on from the root with the absolute path in `walk->link`, which may have leaked from the shadow. */
static int restart(struct walk *walk) {
    const struct settings *settings = walk->viewer.settings;
    walk->place->diverged |= unshadow(settings, walk->link);
    walk->leap_tried = false;
    enter_zone(walk->place, &settings->zones[0]);
    return push(walk, walk->link);
}

/* Goes on with `walk->link`, from the folder that holds the current entry. */
static int restart_in_parent(struct walk *walk) {
    if (walk->link[0] == '/') return restart(walk);
    int error = push(walk, walk->link);
    strcpy(walk->link, walk->place->name);
    strrchr(walk->link, '/')[1] = '\0';
    return error ? error : restart(walk);
}

static bool is_harmless_device(const char *name) {
    static const char *const HARMLESS[] = {"null", "zero",  "full",   "random", "urandom", "tty", "ptmx",
                                           "pts",  "stdin", "stdout", "stderr", "fd",      "shm"};
    for (size_t i = 0; i < COUNT(HARMLESS); i++)
        if (strcmp(name, HARMLESS[i]) == 0) return true;
    return false;
}

static void set_owner(struct place *place, enum owner owner, const char *real) {
    place->owner = owner;
    strcpy(place->real, real);
}

/* Applies the settings that name the entry just reached. Returns whether one did. */
static bool cross_boundary(const struct settings *settings, struct place *place) {
    const char *name = place->name;
    for (size_t i = 0; i < settings->writable.count; i++)
        if (strcmp(name, settings->writable.items[i]) == 0) return set_owner(place, SHARED, name), true;
    if (settings->zone_count > 1) {
        const struct zone *zone = &settings->zones[1];
        if (strcmp(name, zone->top) == 0) return enter_zone(place, zone), true;
        if (strcmp(name, zone->store) == 0) return set_owner(place, KERNEL, settings->empty), true;
    }
    if (strcmp(name, settings->hidden) == 0) return set_owner(place, KERNEL, settings->empty), true;
    if (strcmp(name, "/proc") == 0 || strcmp(name, "/sys") == 0 || strcmp(name, "/dev") == 0)
        return set_owner(place, KERNEL, name), true;
    return false;
}

static bool leads_to_writable(const struct settings *settings, const char *name) {
    for (size_t i = 0; i < settings->writable.count; i++)
        if (is_within(settings->writable.items[i], name)) return true;
    return false;
}

/* Looks `entry` up in a folder of the shadow, and leaves the shadow if it is still the user's. Like readlink. */
static long look_in_shadow(struct walk *walk, const char *entry) {
    struct place *place = walk->place;
    long result = read_link(place->real, walk->link);
    if (result == -ENOENT) {
        char *slash = strrchr(place->real, '/');
        *slash = '\0';
        bool sparse = read_sparse_origin(place->real, walk->link);
        *slash = '/';
        if (sparse && !join(walk->link, walk->link, entry)) return -ENAMETOOLONG;
        /* The second look is for a folder that was filled between the two reads. */
        if (!sparse) result = read_link(place->real, walk->link);
        if (!sparse && result == -ENOENT && leads_to_writable(walk->viewer.settings, place->name)) {
            strcpy(walk->link, place->name); /* made after the frozen shadow that this one started from */
            sparse = true;
        }
        if (sparse) return set_owner(place, USER, walk->link), read_link(place->real, walk->link);
    }
    if (result < 0 || !decode_placeholder(walk->link, entry)) return result;
    set_owner(place, USER, walk->link);
    return read_link(place->real, walk->link);
}

/* Handles /proc/PID/fd/N and its kin. Returns whether the walk ends here; otherwise it goes on by name. */
static bool stop_at_magic_link(struct walk *walk) {
    struct place *place = walk->place;
    struct stat link, target;
    if (*walk->rest || DIRECT(newfstatat, AT_FDCWD, place->real, &link, AT_SYMLINK_NOFOLLOW) ||
        DIRECT(newfstatat, AT_FDCWD, place->real, &target, 0))
        return false;
    bool nameless = walk->link[0] != '/' || (target.st_nlink == 0 && strstr(walk->link, " (deleted)"));
    bool shadowed = unshadow(walk->viewer.settings, walk->link);
    place->diverged |= shadowed && S_ISDIR(target.st_mode);
    if (nameless || (shadowed && !S_ISDIR(target.st_mode)))
        place->owner = SHARED;
    else if (strstr(place->name, "/fd/") && link.st_mode & S_IWUSR)
        place->owner = STREAM;
    else
        return false;
    return place->magic = true;
}

/* The supervisor must not take the job's /proc/self for its own. */
static void translate_self(struct walk *walk) {
    pid_t thread = walk->viewer.thread;
    bool process = strcmp(walk->place->name, "/proc/self") == 0;
    if (!thread || (!process && strcmp(walk->place->name, "/proc/thread-self") != 0)) return;
    snprintf(walk->link, PATH_MAX, "%ld", process ? process_field(thread, "status", "\nTgid:", 10) : thread);
}

static int follow_link(struct walk *walk) {
    struct place *place = walk->place;
    if (++walk->links > MOST_LINKS) return -ELOOP;
    if (place->owner == STREAM && is_within(place->name, "/proc") && stop_at_magic_link(walk)) return 0;
    place->diverged |= strcmp(place->name, place->real) != 0;
    translate_self(walk);
    return restart_in_parent(walk);
}

/* Most paths run through the user's tree with no link in them, which one system call can show. */
static bool leap(struct walk *walk) {
    enum { OPENAT2 = 437, NO_SYMLINKS = 4 };
    const struct settings *settings = walk->viewer.settings;
    struct place *place = walk->place;
    const char *rest = walk->rest;
    if (walk->leap_tried || !*rest || strcmp(place->name, place->real) != 0) return false;
    walk->leap_tried = true;
    if (strstr(rest, "/..") || strstr(rest, "/./") || strstr(rest, "//") || strchr("/.", rest[strlen(rest) - 1]))
        return false;
    if (!join(walk->link, place->name, rest + 1) || is_within(walk->link, settings->hidden)) return false;
    for (size_t i = 0; i < settings->writable.count; i++)
        if (is_within(walk->link, settings->writable.items[i])) return false;
    if (settings->zone_count > 1 && is_within(walk->link, settings->zones[1].top)) return false;
    const uint64_t how[3] = {O_PATH | O_CLOEXEC, 0, NO_SYMLINKS};
    long found = direct_call(OPENAT2, AT_FDCWD, (long)walk->link, (long)how, sizeof how, 0);
    if (found < 0) return false;
    DIRECT(close, found);
    strcpy(place->name, walk->link);
    strcpy(place->real, walk->link);
    walk->rest += strlen(rest);
    return true;
}

static int step_down(struct walk *walk, const char *entry, bool follow) {
    struct place *place = walk->place;
    bool in_dev = strcmp(place->name, "/dev") == 0, in_proc = strcmp(place->name, "/proc") == 0;
    if (!join(place->name, place->name, entry) || !join(place->real, place->real, entry)) return -ENAMETOOLONG;
    if (cross_boundary(walk->viewer.settings, place)) return 0;
    if (in_dev && !is_harmless_device(entry) && !leads_to_writable(walk->viewer.settings, place->name)) return -ENOENT;
    if (in_dev || (in_proc && isdigit((unsigned char)*entry))) place->owner = STREAM;

    long result = place->owner == JOB ? look_in_shadow(walk, entry) : read_link(place->real, walk->link);
    bool last = walk->rest[strspn(walk->rest, "/")] == '\0';
    walk->ends_at_link = result >= 0 && last && !follow;
    if (result >= 0) return walk->ends_at_link ? 0 : follow_link(walk);
    if (result == -EINVAL && place->owner == USER) leap(walk);
    if (result == -EINVAL || (result == -ENOENT && last)) return 0;
    place->diverged |= strcmp(place->name, place->real) != 0;
    return (int)result;
}

static int step_by_dots(struct walk *walk, const char *dots) {
    struct place *place = walk->place;
    struct stat status;
    long error = DIRECT(newfstatat, AT_FDCWD, place->real, &status, 0);
    if (error || !S_ISDIR(status.st_mode)) return error ? (int)error : -ENOTDIR;
    if (!dots[1]) return 0;
    place->diverged |= strcmp(place->name, place->real) != 0;
    walk->link[0] = '\0';
    return restart_in_parent(walk);
}

/* Reads the path of the folder that a relative path starts from. */
static int start_in(struct walk *walk, int folder) {
    char link[64];
    int length = walk->viewer.thread ? snprintf(link, sizeof link, "/proc/%d/", walk->viewer.thread)
                                     : snprintf(link, sizeof link, "/proc/thread-self/");
    snprintf(link + length, sizeof link - length, folder == AT_FDCWD ? "cwd" : "fd/%d", folder);
    bool own_cwd = folder == AT_FDCWD && !walk->viewer.thread;
    long result = own_cwd ? DIRECT(getcwd, walk->link, PATH_MAX) : read_link(link, walk->link);
    if (result < 0) return result == -ENOENT && folder != AT_FDCWD ? -EBADF : (int)result;
    if (walk->link[0] != '/') return -ENOTDIR;
    int error = push(walk, "/");
    return error ? error : restart(walk);
}

int resolve(struct viewer viewer, int folder, const char *path, bool follow, struct place *place) {
    struct walk walk; /* not zeroed: that would cost more than the walk */
    walk.viewer = viewer, walk.place = place, walk.links = 0, walk.ends_at_link = false;
    walk.rest = walk.pending + PATH_MAX - 1;
    *walk.rest = '\0';
    place->magic = place->diverged = false;
    if (!*path) return -ENOENT;
    if (strlen(path) >= PATH_MAX) return -ENAMETOOLONG;
    int error = *path == '/' ? (strcpy(walk.link, path), restart(&walk)) : push(&walk, path);
    if (!error && *path != '/') error = start_in(&walk, folder);

    while (!error && *(walk.rest += strspn(walk.rest, "/"))) {
        char entry[NAME_MAX + 1];
        size_t length = strcspn(walk.rest, "/");
        if (length > NAME_MAX) return -ENAMETOOLONG;
        memcpy(entry, walk.rest, length);
        entry[length] = '\0';
        walk.rest += length;
        bool dots = strcmp(entry, ".") == 0 || strcmp(entry, "..") == 0;
        error = dots ? step_by_dots(&walk, entry) : step_down(&walk, entry, follow);
    }
    if (error) return error;
    if (place->owner == JOB && !walk.ends_at_link && read_sparse_origin(place->real, walk.link))
        set_owner(place, USER, walk.link);
    place->diverged |= strcmp(place->name, place->real) != 0;
    return 0;
}
