/* The library that is preloaded into the job. It protects nothing: the filter and the supervisor do.
 *
 * It spares the common calls a round trip to the supervisor, and makes those that only a process can make for itself:
 * chdir, exec, bind, and the look-up of host names. */
#pragma once

/* Fortified headers define `open` and others inline, under the very names that this library defines. Many compilers
 * turn them on by default, so every file here includes this header first. */
#undef _FORTIFY_SOURCE

#include "../common/direct.h"
#include "../common/resolve.h"

#include <dlfcn.h>
#include <signal.h>

/* Defines the C library's `name` anew. The label keeps clear of the headers' macros and declarations. */
#define REPLACE(type, name, ...)                                                            \
    __attribute__((visibility("default"))) type replace_##name(__VA_ARGS__) __asm__(#name); \
    type replace_##name(__VA_ARGS__)

#define ALIAS(name, other)                                           \
    extern __typeof__(replace_##other) replace_##name __asm__(#name) \
        __attribute__((alias(#other), visibility("default")))

/* The definition that `name` has without this library. */
#define NEXT(name)                                       \
    (__extension__({                                     \
        static __typeof__(replace_##name) *_Atomic next; \
        if (!next) next = dlsym(RTLD_NEXT, #name);       \
        next;                                            \
    }))

const struct settings *sandbox(void);
const char *settings_path(void);

static inline bool redirecting(void) { return sandbox()->zone_count > 0; }

/* Resolves a path for this thread. Returns 0 or a negated errno. */
int locate(int folder, const char *path, bool follow, struct place *place);

/* Blocks every signal, and returns the mask to go back to. */
sigset_t hold_signals(void);

/* Tells backoff.c that this thread was just refused a connection. */
void mark_refusal(void);

/* Whether the user's folder or file is at another name now. */
bool was_moved(const struct place *place);
