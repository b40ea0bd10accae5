// Appends refusals and denials to the machine's folder, one tab-separated line each.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/ledger.h"

typedef struct Refusal {
    struct Refusal *earlier;
    pid_t pid;
    char symbol[];
} Refusal;

// Only ever prepended to, so it needs no lock that a fork could leave taken.
static Refusal *_Atomic refusals;
static const char *_Atomic latest;

static void append(const char *file, const char *line) {
    char path[PATH_MAX];
    int descriptor = open(machine_file(path, "%s", file), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (descriptor < 0) return;
    if (write(descriptor, line, strlen(line)) < 0) perror("oomless: cannot write to the virtual machine's log");
    close(descriptor);
}

void refuse(const char *symbol, const char *reason) {
    pid_t pid = getpid();
    for (Refusal *known = refusals; known; known = known->earlier) {
        if (known->pid != pid || strcmp(known->symbol, symbol) != 0) continue;
        latest = known->symbol;
        return;
    }
    Refusal *refusal = malloc(sizeof *refusal + strlen(symbol) + 1);
    if (refusal) {
        refusal->pid = pid;
        refusal->earlier = refusals;
        latest = strcpy(refusal->symbol, symbol);
        refusals = refusal;
    }
    char line[1024];
    snprintf(line, sizeof line, "%d\t%.200s\t%.700s\n", pid, symbol, reason);
    append("refusals", line);
    dprintf(STDERR_FILENO, "oomless: %s was refused: %s\n", symbol, reason);
}

const char *last_refusal(void) { return latest; }

void log_denial(int gpu, const char *what, size_t requested, size_t available) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char line[160];
    snprintf(line, sizeof line, "%d\t%d\t%s\t%zu\t%zu\t%lld.%09ld\n", getpid(), gpu, what, requested, available,
             (long long)now.tv_sec, now.tv_nsec);
    append("denials", line);
}
