/* Cuts short the pause before a refused download is tried again.
 *
 * Hugging Face's client waits 23 seconds in all for each file that is not cached, and others wait longer. The answer
 * will not change, so the thread's first sleep just after a refusal lasts a moment only. */
#include "preload.h"

#include <sys/select.h>
#include <time.h>

static const double JUST_AFTER_SECONDS = 0.5;
static const struct timespec MOMENT = {.tv_nsec = 50 * 1000 * 1000};
static _Thread_local double refused_at;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void mark_refusal(void) { refused_at = now(); }

static bool is_backoff(void) {
    bool recent = refused_at && now() - refused_at < JUST_AFTER_SECONDS;
    refused_at = 0;
    return recent;
}

/* time.sleep is this from Python 3.11 on, and a select on nothing before. */
REPLACE(int, clock_nanosleep, clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    if (is_backoff()) return NEXT(clock_nanosleep)(CLOCK_MONOTONIC, 0, &MOMENT, left);
    return NEXT(clock_nanosleep)(clock, flags, time, left);
}

REPLACE(int, select, int count, fd_set *reading, fd_set *writing, fd_set *failing, struct timeval *timeout) {
    if (count == 0 && timeout && is_backoff()) return nanosleep(&MOMENT, NULL);
    return NEXT(select)(count, reading, writing, failing, timeout);
}
