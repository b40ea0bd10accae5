#include "core/queue.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "core/device.h"

#define SECOND INT64_C(1000000000)
#define MOST_PATIENCE (4 * SECOND)
#define LEAST_PATIENCE (SECOND / 1000)
#define BEFORE_SPINNING (SECOND / 10)
#define FOREVER INT64_MAX

typedef struct Task {
    struct Task *next;
    TaskId id, after[2];
    int device;
    Advance *advance;  // null for a task that only joins two streams
    void *argument;
} Task;

static Task *_Atomic pending;  // oldest first
static TaskId last_id;
static bool has_helper;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// Handles 0, 1 and 2 are CUDA's names for the default stream.
static bool is_default(void *handle) { return (uintptr_t)handle <= 2; }

Stream *stream_on(int device, void *handle) { return is_default(handle) ? &devices[device].default_stream : handle; }
Stream *stream_of(void *handle) { return stream_on(current_device, handle); }

Status create_stream(void **handle, unsigned flags, int priority) {
    TRY(enter());
    Stream *stream = malloc(sizeof *stream);
    if (!stream) return OUT_OF_MEMORY;
    *stream = (Stream){.device = current_device, .priority = priority, .flags = flags};
    *handle = stream;
    return SUCCESS;
}

void destroy_stream(void *handle) {
    if (!is_default(handle)) free(handle);
}

static bool is_pending(TaskId id) {
    for (Task *task = pending; task && task->id <= id; task = task->next) {
        if (task->id == id) return true;
    }
    return false;
}

static void advance_all(void) {
    for (bool moved = true; moved;) {
        moved = false;
        for (Task *task = pending, *previous = NULL, *next; task; task = next) {
            next = task->next;
            bool can_run = !is_pending(task->after[0]) && !is_pending(task->after[1]);
            if (!can_run || (task->advance && !task->advance(task->argument, &moved))) {
                previous = task;
                continue;
            }
            if (previous) previous->next = next;
            else pending = next;
            free(task);
        }
    }
}

static TaskId add_task(Stream *stream, TaskId also_after, Advance *advance, void *argument) {
    Task *task = malloc(sizeof *task);
    if (!task) abort();
    pthread_mutex_lock(&mutex);
    TaskId id = ++last_id;
    *task = (Task){NULL, id, {stream->last, also_after}, stream->device, advance, argument};
    Task *newest = pending;
    while (newest && newest->next) newest = newest->next;
    if (newest) newest->next = task;
    else pending = task;
    stream->last = id;
    pthread_mutex_unlock(&mutex);
    return id;
}

TaskId enqueue(Stream *stream, Advance *advance, void *argument) { return add_task(stream, 0, advance, argument); }

void order_after(Stream *stream, TaskId task) {
    if (!is_finished(task)) see_off(add_task(stream, task, NULL, NULL), false);
}

bool is_finished(TaskId task) {
    if (!pending || !task) return true;
    pthread_mutex_lock(&mutex);
    advance_all();
    bool finished = !is_pending(task);
    pthread_mutex_unlock(&mutex);
    return finished;
}

void ring_bell(void) {
    ledger->bell++;
    syscall(SYS_futex, &ledger->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void sleep_until_rung(uint32_t seen, int64_t nanoseconds) {
    struct timespec timeout = {nanoseconds / SECOND, nanoseconds % SECOND};
    syscall(SYS_futex, &ledger->bell, FUTEX_WAIT, seen, nanoseconds == FOREVER ? NULL : &timeout, NULL, 0);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static bool wait_until(TaskId task, int64_t deadline) {
    for (;;) {
        uint32_t seen = ledger->bell;
        if (is_finished(task)) return true;
        int64_t left = deadline == FOREVER ? FOREVER : deadline - now();
        if (left <= 0) return false;
        sleep_until_rung(seen, left);
    }
}

// CUDA spins while it waits, so a rank that hangs looks busy. Short waits sleep, since ranks may outnumber cores here,
// and so do all with OOMLESS_BLOCKING_SYNC.
void wait_for(TaskId task) {
    if (!pending || wait_until(task, getenv("OOMLESS_BLOCKING_SYNC") ? FOREVER : now() + BEFORE_SPINNING)) return;
    while (!is_finished(task)) sched_yield();
}

void wait_for_device(int device) {
    while (pending) {
        pthread_mutex_lock(&mutex);
        Task *task = pending;
        while (task && task->device != device) task = task->next;
        TaskId id = task ? task->id : 0;
        pthread_mutex_unlock(&mutex);
        if (!id) return;
        wait_for(id);
    }
}

Status begin_work(void *handle) {
    TRY(enter());
    if (pending) wait_for(stream_of(handle)->last);
    return SUCCESS;
}

// Keeps tasks moving while the host is busy elsewhere, perhaps waiting for the very peer that needs them.
static void *help(void *unused) {
    for (;;) {
        uint32_t seen = ledger->bell;
        pthread_mutex_lock(&mutex);
        advance_all();
        bool needed = has_helper = pending;
        pthread_mutex_unlock(&mutex);
        if (!needed) return NULL;
        sleep_until_rung(seen, FOREVER);
    }
}

static void start_helper(void) {
    pthread_mutex_lock(&mutex);
    if (!has_helper) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);  // signals are for the program's own threads
        pthread_t thread;
        has_helper = pthread_create(&thread, NULL, help, NULL) == 0;
        if (has_helper) pthread_detach(thread);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    pthread_mutex_unlock(&mutex);
}

// Waiting keeps the ranks in step, so that memory figures do not depend on how the host schedules them. A program that
// relies on running ahead of its peers uses up the patience, and is then hardly delayed.
void see_off(TaskId task, bool patiently) {
    static _Atomic int64_t patience = MOST_PATIENCE;
    int64_t granted = patience;
    bool finished = patiently ? wait_until(task, now() + granted) : is_finished(task);
    if (patiently) {
        granted = finished ? granted + granted / 4 : granted / 4;
        patience = granted > MOST_PATIENCE ? MOST_PATIENCE : granted < LEAST_PATIENCE ? LEAST_PATIENCE : granted;
    }
    if (!finished) start_helper();
}

// For code that reads device memory from the host without launching anything first.
EXPORT void oomless_wait_for_stream(void *handle) {
    if (pending && initialise() == SUCCESS) wait_for(stream_of(handle)->last);
}
