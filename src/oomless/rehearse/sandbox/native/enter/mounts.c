/* Steps that make namespaces and mounts. */
#include "enter.h"

#include "../common/direct.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static void write_text(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0 || write(file, text, strlen(text)) < 0) fail("write", path);
    close(file);
}

static void map_to_itself(const char *path, unsigned id) {
    char line[64];
    snprintf(line, sizeof line, "%u %u 1", id, id);
    write_text(path, line);
}

void unshare_user(char **words) {
    (void)words;
    unsigned user = geteuid(), group = getegid();
    if (unshare(CLONE_NEWUSER)) fail("make", "a user namespace");
    if (access("/proc/self/setgroups", F_OK) == 0) write_text("/proc/self/setgroups", "deny");
    map_to_itself("/proc/self/uid_map", user);
    map_to_itself("/proc/self/gid_map", group);
}

void unshare_mounts(char **words) {
    (void)words;
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)) fail("make", "a mount namespace");
}

void unshare_network(char **words) {
    (void)words;
    if (unshare(CLONE_NEWNET)) fail("make", "a network namespace");
    struct ifreq loopback = {.ifr_name = "lo"};
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(control, SIOCGIFFLAGS, &loopback)) fail("find", "the loopback interface");
    if (loopback.ifr_flags & IFF_UP) return;
    loopback.ifr_flags |= IFF_UP;
    if (ioctl(control, SIOCSIFFLAGS, &loopback)) fail("start", "the loopback interface");
}

/* Layers are named by descriptor, because commas and colons in a path would split the options. */
static bool overlay(char **words) {
    int layers[3];
    for (int i = 0; i < 3; i++) layers[i] = open(words[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* Without `volatile` (Linux 5.10) the job's exit waits until the whole disk is synced. */
    const char *extras[] = {",volatile", ""};
    int result = -1;
    for (size_t i = 0; result && i < COUNT(extras); i++) {
        char options[256];
        snprintf(options, sizeof options,
                 "lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d,%s%s", layers[0],
                 layers[1], layers[2], words[4], extras[i]);
        result = mount("overlay", words[3], "overlay", MS_NODEV, options);
    }
    int reason = errno;
    for (int i = 0; i < 3; i++) close(layers[i]);
    errno = reason;
    return result == 0;
}

void mount_overlay(char **words) {
    if (!overlay(words)) fail("mount an overlay on", words[0]);
    struct statvfs status; /* with an upper layer that it cannot use, overlay mounts read-only */
    errno = EROFS;
    if (statvfs(words[3], &status) == 0 && status.f_flag & ST_RDONLY) fail("keep writes in", words[1]);
}

void try_overlay(char **words) {
    if (!overlay(words)) mount_bind_read_only((char *[]){words[0], words[3]});
}

void mount_bind(char **words) {
    if (mount(words[0], words[1], NULL, MS_BIND, NULL)) fail("bind", words[0]);
}

void mount_bind_tree(char **words) {
    if (mount(words[0], words[1], NULL, MS_BIND | MS_REC, NULL)) fail("bind", words[0]);
}

/* What cannot be bound stays out of the job's sight, which is safe. */
void mount_bind_read_only(char **words) {
    if (mount(words[0], words[1], NULL, MS_BIND, NULL) == 0) make_read_only(words + 1);
}

void make_read_only(char **words) {
    struct statvfs status;
    if (statvfs(words[0], &status)) {
        if (errno == EACCES || errno == ENOENT) return; /* the job cannot reach it either */
        fail("inspect", words[0]);
    }
    /* A user namespace may not drop these. Their ST_ and MS_ values are equal. */
    unsigned long kept = status.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    if (mount(NULL, words[0], NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL)) fail("protect", words[0]);
}

void mount_tmpfs(char **words) {
    if (mount("tmpfs", words[0], "tmpfs", MS_NOSUID | MS_NODEV, words[1])) fail("mount a tmpfs on", words[0]);
}

/* The supervisor keeps the tmpfs's root, to measure it and to copy files in and out. */
void mount_shared_memory(char **words) {
    mount_tmpfs(words);
    int root = open(words[0], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (mkdirat(root, "work", 0700) || mkdirat(root, "upper", 0700) || fchmodat(root, "upper", 01777, 0))
        fail("prepare", "shared memory");
    hand_over(root, "shm");
}

void mount_terminals(char **words) {
    if (mount("devpts", words[0], "devpts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666"))
        mount_bind_read_only((char *[]){"/dev/pts", words[0]});
}

/* Root's job could otherwise unmount the overlays, or make a node for a GPU or a disk. */
static void drop_capabilities(void) {
    static const int DROPPED[] = {CAP_SYS_ADMIN, CAP_MKNOD, CAP_SYS_RAWIO};
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets)) fail("read", "capabilities");
    for (size_t i = 0; i < COUNT(DROPPED); i++) {
        if (prctl(PR_CAPBSET_DROP, DROPPED[i], 0, 0, 0)) fail("drop", "capabilities");
        sets[0].inheritable &= ~CAP_TO_MASK(DROPPED[i]);
    }
    if (syscall(SYS_capset, &header, sets)) fail("drop", "capabilities");
}

void pivot(char **words) {
    if (chdir(words[0]) || syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH))
        fail("change root to", words[0]);
    if (chdir(words[1])) fail("enter", words[1]);
    drop_capabilities();
}
