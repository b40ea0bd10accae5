/* A sandbox's settings, which sandbox.py writes as NUL-terminated keys and values. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum { MOST_ENTRIES = 64 };

struct list {
    const char *items[MOST_ENTRIES];
    size_t count;
};

/* A part of the file tree whose changes are kept in one store. */
struct zone {
    const char *top;
    const char *store;
    char shadow[PATH_MAX]; /* the folder in the store that stands for `top` */
};

struct settings {
    struct zone zones[2]; /* "/" first; none when files are not redirected */
    size_t zone_count;
    struct list writable;
    const char *hidden, *empty; /* `hidden` is shown as `empty` */
    const char *refusals;       /* NULL when the network is allowed */
    const char *services;       /* where to note the user's own servers that the job reached */
    struct list local_names, closed_ports;
    struct list moved_ports; /* each the port that is asked for, a space, and the one that stands for it */
    char text[1 << 15];
};

bool load_settings(struct settings *settings, const char *path);
