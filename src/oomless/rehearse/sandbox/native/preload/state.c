/* The settings, loaded on first use, since other libraries' constructors may run before this one's. */
#include "preload.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct settings settings;
static char path[PATH_MAX];

static void load(void) {
    const char *value = getenv("OOMLESS_SANDBOX");
    snprintf(path, sizeof path, "%s", value ? value : "");
    load_settings(&settings, path);
}

const struct settings *sandbox(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return &settings;
}

/* Before the program can clear its environment. */
__attribute__((constructor)) static void load_early(void) { sandbox(); }

const char *settings_path(void) { return path; }

int locate(int folder, const char *name, bool follow, struct place *place) {
    if (!name) return -EFAULT;
    bool names_folder = *name && name[strlen(name) - 1] == '/';
    int error = resolve((struct viewer){sandbox(), 0}, folder, name, follow || names_folder, place);
    if (!error && names_folder && !join(place->real, place->real, "")) return -ENAMETOOLONG;
    return error;
}

bool was_moved(const struct place *place) { return place->owner == USER && !is_within(place->real, place->name); }
