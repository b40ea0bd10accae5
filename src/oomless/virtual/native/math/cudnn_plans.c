// Where a convolution's plans come from.
//
// Recent releases of cuDNN rank plans for a described gpu without touching one. The planner (planner/main.c) puts
// that question to the cuDNN that the process loaded. It is a process of its own, because cuDNN must meet neither the
// stand-in's symbols nor a real driver. With an older cuDNN, or OOMLESS_CUDNN_PLANS=model, the model answers.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cudnn.h"

enum { FIRST_DEVICELESS_VERSION = 91000 };  // the oldest that was seen to answer

// cuDNN settles some choices, TF32 among them, on the first gpu that it is told about.
// So each compute capability has its own planner.
struct planner {
    int capability;  // 0 until it is started
    pid_t pid;
    int socket;  // -1 when it could not start, or has died. It exits when this end closes.
};
static struct planner planners[16];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static const char *deviceless_cudnn(void) {
    const char *choice = getenv("OOMLESS_CUDNN_PLANS");
    size_t (*version)(void) = (size_t (*)(void))real_symbol("cudnnGetVersion");
    Dl_info library;
    if ((choice && strcmp(choice, "model") == 0) || !version || version() < FIRST_DEVICELESS_VERSION) return NULL;
    return dladdr((void *)version, &library) ? library.dli_fname : NULL;
}

static bool find_planner(char path[PATH_MAX]) {
    Dl_info self;
    const char *slash = dladdr(planners, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash) return false;
    int folder = (int)(slash - self.dli_fname);
    return snprintf(path, PATH_MAX, "%.*s/../planner/oomless-cudnn-planner", folder, self.dli_fname) < PATH_MAX;
}

static void start_planner(struct planner *planner, int capability) {
    *planner = (struct planner){.capability = capability, .socket = -1};
    const char *cudnn = deviceless_cudnn();
    char program[PATH_MAX];
    int ends[2];
    if (!cudnn || !find_planner(program) || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) return;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    // cuDNN's complaints about its surroundings must stay out of the job's output.
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    char *arguments[] = {program, (char *)cudnn, NULL}, *no_environment[] = {NULL};
    if (posix_spawn(&planner->pid, program, &actions, NULL, arguments, no_environment) == 0)
        planner->socket = ends[0];
    else
        close(ends[0]);
    close(ends[1]);
    posix_spawn_file_actions_destroy(&actions);
}

static struct plans ask(struct planner *planner, const struct question *question) {
    struct plans answer;
    if (planner->socket < 0) return (struct plans){0};
    if (TEMP_FAILURE_RETRY(send(planner->socket, question, sizeof *question, MSG_NOSIGNAL)) == sizeof *question &&
        TEMP_FAILURE_RETRY(recv(planner->socket, &answer, sizeof answer, 0)) == sizeof answer)
        return answer;
    close(planner->socket);
    planner->socket = -1;
    waitpid(planner->pid, NULL, 0);
    return (struct plans){0};
}

// No plans when there is no planner, or when cuDNN has none for this gpu.
static struct plans real_plans(const struct question *question) {
    struct plans answer = {0};
    pthread_mutex_lock(&lock);
    for (struct planner *planner = planners; planner < planners + COUNT(planners); planner++) {
        if (planner->capability == 0) start_planner(planner, question->capability);
        if (planner->capability != question->capability) continue;
        answer = ask(planner, question);
        break;
    }
    pthread_mutex_unlock(&lock);
    return answer;
}

struct plans convolution_plans(const struct convolution *convolution) {
    struct question question = {current_capability(), current_multiprocessors(), *convolution};
    struct plans plans = real_plans(&question);
    if (plans.count == 0) plans = modelled_plans(&question);
    plans.ranked[plans.count++] = (struct plan){.workspace = 0};
    return plans;
}
