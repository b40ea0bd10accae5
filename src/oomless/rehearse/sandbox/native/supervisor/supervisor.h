/* The supervisor answers the job's intercepted calls, one at a time, so the shadow needs no lock. */
#pragma once

#include "../common/calls.h"
#include "../common/direct.h"
#include "../common/notify.h"
#include "../common/resolve.h"

#include <stdint.h>
#include <sys/stat.h>

/* A handler returns the call's result, a negated errno, or one of these. */
enum { PROCEED = -5000 /* the kernel makes the call as it is */, DEFERRED = -5001 /* another thread will answer */ };

struct server {
    struct settings settings;
    int listener;
    ino_t listening[1024]; /* the latest sockets on which the job listened */
    size_t listening_count;
};

struct request {
    struct server *server;
    struct seccomp_notif notice;
    int memory;
    const struct call *call;
    const __u64 *rest; /* the action's own arguments */
    int flags;
};

/* job.c: the calling process. */
long read_bytes(const struct request *request, uint64_t address, void *buffer, size_t size);
long read_string(const struct request *request, uint64_t address, char text[PATH_MAX]);
long write_bytes(const struct request *request, uint64_t address, const void *buffer, size_t size);
long give_descriptor(int listener, uint64_t id, int descriptor, bool close_on_exec, int slot);
void respond(int listener, uint64_t id, long result);
mode_t masked(const struct request *request, mode_t mode);

/* shadow.c: each changes only the shadow, and updates `place`. */
int start_shadow(const struct settings *settings);
int fill_folder(struct place *place);
int take_over(struct place *place, bool with_data);
int claim_entry(const struct settings *settings, struct place *place);
int pin_placeholder(const struct place *place);

long handle_file_call(struct request *request);
long handle_network_call(struct request *request);
long handle_bind(struct request *request);

long open_file(const struct request *request, struct place *place, bool names_folder);
long list_folder(const struct request *request);
long current_folder(const struct request *request);
long inspect(const struct request *request, struct place *place);
long create_entry(const struct request *request, struct place *place);
long remove_entry(const struct request *request, struct place *place);
long link_entry(const struct request *request, struct place *old, struct place *new);
long rename_entry(const struct request *request, struct place *old, struct place *new);
long change_attributes(const struct request *request, struct place *place);
