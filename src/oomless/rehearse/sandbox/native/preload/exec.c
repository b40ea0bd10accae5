/* Runs programs that the job wrote or moved, and keeps this library in children whose environment was replaced. */
#include "preload.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef char *const *words;

static const char *library = "";

__attribute__((constructor)) static void find_library(void) {
    Dl_info self;
    if (dladdr(&library, &self) && !strchr(self.dli_fname, ' ')) library = self.dli_fname;
}

static size_t count_words(words list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

/* What a program is started with. It is all on the stack, because exec may follow vfork. */
struct launch {
    const char *path;
    struct place place;
    char preload[PATH_MAX], settings[PATH_MAX + 32];
};

/* Fills `complete`, which has room for three more entries than `given`. */
static int prepare(struct launch *launch, const char *path, words given, char **complete) {
    const char *others = "";
    for (size_t i = 0, count = count_words(given); i < count; i++) {
        if (strncmp(given[i], "LD_PRELOAD=", 11) == 0 && !strstr(given[i], library))
            others = given[i] + 11;
        else if (strncmp(given[i], "OOMLESS_SANDBOX=", 16) != 0)
            *complete++ = given[i];
        if (strncmp(given[i], "LD_PRELOAD=", 11) == 0 && strstr(given[i], library)) others = NULL;
    }
    if (others && *library) {
        snprintf(launch->preload, sizeof launch->preload, "LD_PRELOAD=%s%s%s", others, *others ? ":" : "", library);
        *complete++ = launch->preload;
    }
    snprintf(launch->settings, sizeof launch->settings, "OOMLESS_SANDBOX=%s", settings_path());
    *complete++ = launch->settings;
    *complete = NULL;
    int error = redirecting() ? locate(AT_FDCWD, path, true, &launch->place) : 0;
    launch->path = redirecting() && launch->place.diverged ? launch->place.real : path;
    return error;
}

/* Looks a command up on PATH, in the job's view. Returns NULL if it is not there. */
static const char *search(const char *command, char found[PATH_MAX]) {
    if (strchr(command, '/')) return command;
    const char *folders = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    for (size_t length;; folders += length + 1) {
        length = strcspn(folders, ":");
        struct stat status;
        snprintf(found, PATH_MAX, "%.*s/%s", length ? (int)length : 1, length ? folders : ".", command);
        if (access(found, X_OK) == 0 && stat(found, &status) == 0 && S_ISREG(status.st_mode)) return found;
        if (!folders[length]) return NULL;
    }
}

REPLACE(int, execve, const char *path, words arguments, words environment) {
    struct launch launch;
    char *complete[count_words(environment) + 3];
    int error = prepare(&launch, path, environment, complete);
    return (int)with_errno(error ? error : DIRECT(execve, launch.path, arguments, complete));
}

REPLACE(int, execvpe, const char *command, words arguments, words environment) {
    char found[PATH_MAX];
    const char *path = search(command, found);
    if (!path) return NEXT(execvpe)(command, arguments, environment); /* for its errno */
    replace_execve(path, arguments, environment);
    if (errno != ENOEXEC) return -1;
    size_t count = count_words(arguments); /* a script with no #! line */
    char *with_shell[count + 3];
    with_shell[0] = "/bin/sh", with_shell[1] = (char *)path, with_shell[2] = NULL;
    if (count) memcpy(with_shell + 2, arguments + 1, count * sizeof *arguments);
    return replace_execve(with_shell[0], with_shell, environment);
}

REPLACE(int, execv, const char *path, words arguments) { return replace_execve(path, arguments, environ); }
REPLACE(int, execvp, const char *command, words arguments) { return replace_execvpe(command, arguments, environ); }

REPLACE(int, posix_spawn, pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
        const posix_spawnattr_t *attributes, words arguments, words environment) {
    struct launch launch;
    char *complete[count_words(environment) + 3];
    int error = prepare(&launch, path, environment, complete);
    return error ? -error : NEXT(posix_spawn)(child, launch.path, actions, attributes, arguments, complete);
}

REPLACE(int, posix_spawnp, pid_t *child, const char *command, const posix_spawn_file_actions_t *actions,
        const posix_spawnattr_t *attributes, words arguments, words environment) {
    char found[PATH_MAX];
    const char *path = search(command, found);
    return path ? replace_posix_spawn(child, path, actions, attributes, arguments, environment) : ENOENT;
}
