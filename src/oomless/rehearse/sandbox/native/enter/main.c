/* The launcher: `enter STEP... [-- COMMAND...]` confines itself step by step, and then becomes the command. */
#include "enter.h"

#include "../common/direct.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SET_UP_FAILED = 125, CANNOT_RUN = 126, NOT_FOUND = 127 };

static int supervisor = -1;
static const char *settings_path;
static bool files_watched, network_watched;

void fail(const char *action, const char *subject) {
    fprintf(stderr, "oomless: cannot %s %s: %s\n", action, subject, strerror(errno));
    _exit(SET_UP_FAILED);
}

void hand_over(int descriptor, const char *message) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct iovec text = {(void *)message, strlen(message)};
    struct msghdr parcel = {
        .msg_iov = &text, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&parcel);
    *rights =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    char answer;
    errno = ECONNRESET;
    if (with_errno(DIRECT(sendmsg, supervisor, &parcel, MSG_NOSIGNAL)) < 0 || read(supervisor, &answer, 1) != 1)
        fail("reach", "the supervisor");
    close(descriptor);
}

static void meet_supervisor(char **words) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", words[0]);
    supervisor = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(supervisor, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length))
        fail("reach", "the supervisor");
    settings_path = words[1];
    setenv("OOMLESS_SANDBOX", settings_path, 1);
}

static void watch_files(char **words) { (void)words, files_watched = true; }
static void watch_network(char **words) { (void)words, network_watched = true; }
static void preload(char **words) { setenv("LD_PRELOAD", words[0], 1); }

static const struct step {
    const char *name;
    int words;
    void (*run)(char **words);
} STEPS[] = {
    {"supervisor", 2, meet_supervisor}, /* abstract socket, settings file */
    {"unshare-user", 0, unshare_user},
    {"unshare-mounts", 0, unshare_mounts},
    {"unshare-network", 0, unshare_network},
    {"overlay", 5, mount_overlay}, /* lower, upper, work, target, options */
    {"try-overlay", 5, try_overlay},
    {"bind", 2, mount_bind}, /* source, target */
    {"bind-tree", 2, mount_bind_tree},
    {"bind-read-only", 2, mount_bind_read_only},
    {"read-only", 1, make_read_only},
    {"tmpfs", 2, mount_tmpfs}, /* target, options */
    {"shared-memory", 2, mount_shared_memory},
    {"terminals", 1, mount_terminals},
    {"pivot", 2, pivot}, /* new root, working folder */
    {"allow-writes", 1, allow_writes},
    {"landlock", 0, apply_landlock},
    {"watch-files", 0, watch_files},
    {"watch-network", 0, watch_network},
    {"preload", 1, preload},
};

static char **run_step(char **word, char **end) {
    for (const struct step *step = STEPS; step < STEPS + COUNT(STEPS); step++) {
        if (strcmp(*word, step->name) != 0 || word + step->words >= end) continue;
        step->run(word + 1);
        return word + 1 + step->words;
    }
    errno = EINVAL;
    fail("take the step", *word);
}

/* Shows that the supervisor can read this process's memory and pass it a descriptor. */
static void prove_supervision(void) {
    if (files_watched && open(settings_path, O_WRONLY | O_CLOEXEC) < 0) fail("open files through", "the supervisor");
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    if (network_watched && connect(-1, &nowhere, sizeof nowhere) && errno != EBADF)
        fail("connect through", "the supervisor");
}

int main(int count, char **words) {
    char **word = words + 1, **end = words + count;
    while (word < end && strcmp(*word, "--") != 0) word = run_step(word, end);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* the kernel writes a core dump without any system call */
    if (files_watched || network_watched) hand_over(install_filter(files_watched, network_watched), settings_path);
    if (word + 1 >= end) {
        prove_supervision();
        return 0;
    }
    execvp(word[1], word + 1);
    int reason = errno;
    fprintf(stderr, "oomless: cannot run %s: %s\n", word[1], strerror(reason));
    return reason == ENOENT ? NOT_FOUND : CANNOT_RUN;
}
