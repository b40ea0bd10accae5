#include "settings.h"

#include "direct.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static void append(struct list *list, const char *item) {
    if (list->count < MOST_ENTRIES) list->items[list->count++] = item;
}

static void set(struct settings *settings, const char *key, const char *value) {
    if (strcmp(key, "zone") == 0 && settings->zone_count < COUNT(settings->zones)) {
        settings->zones[settings->zone_count++].top = value;
    } else if (strcmp(key, "store") == 0 && settings->zone_count) {
        struct zone *zone = &settings->zones[settings->zone_count - 1];
        zone->store = value;
        snprintf(zone->shadow, sizeof zone->shadow, "%s/tree", value);
    }
    if (strcmp(key, "writable") == 0) append(&settings->writable, value);
    if (strcmp(key, "hidden") == 0) settings->hidden = value;
    if (strcmp(key, "empty") == 0) settings->empty = value;
    if (strcmp(key, "refusals") == 0) settings->refusals = value;
    if (strcmp(key, "local-name") == 0) append(&settings->local_names, value);
    if (strcmp(key, "services") == 0) settings->services = value;
    if (strcmp(key, "moved-port") == 0) append(&settings->moved_ports, value);
    if (strcmp(key, "closed-port") == 0) append(&settings->closed_ports, value);
}

/* `settings` must be zeroed. */
bool load_settings(struct settings *settings, const char *path) {
    long file = DIRECT(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    long length = DIRECT(read, file, settings->text, sizeof settings->text - 2);
    DIRECT(close, file);
    for (const char *key = settings->text; key < settings->text + length;) {
        const char *value = key + strlen(key) + 1;
        set(settings, key, value);
        key = value + strlen(value) + 1;
    }
    return length > 0;
}
