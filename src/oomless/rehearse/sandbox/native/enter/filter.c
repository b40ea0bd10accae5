/* The seccomp filter, which hands calls that name files or network addresses to the supervisor. */
#include "enter.h"

#include "../common/calls.h"
#include "../common/direct.h"
#include "../common/notify.h"
#include "../common/resolve.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#ifdef __x86_64__
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#else
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#endif

#define ALLOW SECCOMP_RET_ALLOW
#define ASK SECCOMP_RET_USER_NOTIF
#define REFUSE(reason) (SECCOMP_RET_ERRNO | (reason))
#define LOW(argument) (offsetof(struct seccomp_data, args) + 8 * ((argument) - 1))
#define HIGH(argument) (LOW(argument) + 4)

/* Calls from FIRST_UNKNOWN on (setxattrat and later) could change files in ways that nothing here knows. */
enum { IO_URING_SETUP = 425, OPEN_TREE = 428, FSPICK = 433, OPENAT2 = 437, MOUNT_SETATTR = 442, FIRST_UNKNOWN = 463 };

static struct sock_filter program[1024];
static unsigned short length, rule_start;

static void emit(uint16_t code, uint32_t value, uint8_t if_true, uint8_t if_false) {
    program[length++] = (struct sock_filter){code, if_true, if_false, value};
}

static void load(uint32_t offset) { emit(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0); }
static void answer(uint32_t verdict) { emit(BPF_RET | BPF_K, verdict, 0, 0); }

static void answer_if(uint16_t test, uint32_t value, uint32_t verdict) {
    emit(BPF_JMP | test | BPF_K, value, 0, 1);
    answer(verdict);
}

static void allow_if_argument(int argument, uint64_t value) {
    load(LOW(argument));
    emit(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)value, 0, 3);
    load(HIGH(argument));
    answer_if(BPF_JEQ, (uint32_t)(value >> 32), ALLOW);
}

/* What is emitted between these two applies to one system call. */
static void begin_rule(int number) {
    rule_start = length;
    emit(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 0);
}

static void end_rule(uint32_t verdict) {
    answer(verdict);
    program[rule_start].jf = length - rule_start - 1;
}

static void unless_direct(int number, uint32_t verdict) {
    begin_rule(number);
    allow_if_argument(6, DIRECT_MARK);
    end_rule(verdict);
}

static void watch_call(const struct call *call) {
    begin_rule(call->number);
    if (call->flags && call->action == OPEN) {
        load(LOW(call->flags));
        answer_if(BPF_JSET, WRITING_FLAGS, ASK);
    } else if (call->flags && (call->action == STAT || call->action == STATX)) {
        /* This is how glibc spells fstat. */
        load(LOW(call->flags));
        answer_if(BPF_JSET, AT_EMPTY_PATH, ALLOW);
    }
    bool always_writes = call->action >= FIRST_CHANGE || (call->action == OPEN && !call->flags);
    if (!always_writes) allow_if_argument(6, DIRECT_MARK);
    end_rule(ASK);
}

static void watch_files(void) {
    static const int FORBIDDEN[] = {SYS_mount, SYS_umount2,  SYS_pivot_root,        SYS_chroot,   SYS_setns, SYS_swapon,
                                    SYS_acct,  SYS_quotactl, SYS_open_by_handle_at, MOUNT_SETATTR};
    /* These change a file through a read-only descriptor: chattr's flags, version and attributes, and fs-verity. */
    static const uint32_t CHANGING_IOCTLS[] = {_IOW('f', 2, long), _IOW('v', 2, long), _IOW('f', 4, long),
                                               _IOW('X', 32, char[28]), _IOW('f', 133, char[128])};
    for (size_t i = 0; i < CALL_COUNT; i++) watch_call(&CALLS[i]);
    unless_direct(SYS_bind, ASK);
    unless_direct(OPENAT2, REFUSE(ENOSYS)); /* its callers fall back to openat */
    for (size_t i = 0; i < COUNT(FORBIDDEN); i++) answer_if(BPF_JEQ, FORBIDDEN[i], REFUSE(EPERM));
    for (int number = OPEN_TREE; number <= FSPICK; number++) answer_if(BPF_JEQ, number, REFUSE(EPERM));
    answer_if(BPF_JGE, FIRST_UNKNOWN, REFUSE(ENOSYS));
    begin_rule(SYS_ioctl);
    load(LOW(2));
    for (size_t i = 0; i < COUNT(CHANGING_IOCTLS); i++) answer_if(BPF_JEQ, CHANGING_IOCTLS[i], REFUSE(EPERM));
    end_rule(ALLOW);
}

static void watch_network(void) {
    unless_direct(SYS_connect, ASK);
    unless_direct(SYS_sendmsg, ASK);
    answer_if(BPF_JEQ, SYS_sendmmsg, ASK);
    answer_if(BPF_JEQ, SYS_listen, ASK);
    begin_rule(SYS_sendto);
    allow_if_argument(5, 0);
    end_rule(ASK);
    begin_rule(SYS_socket);
    load(LOW(1));
    static const int FAMILIES[] = {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK};
    for (size_t i = 0; i < COUNT(FAMILIES); i++) answer_if(BPF_JEQ, FAMILIES[i], ALLOW);
    end_rule(REFUSE(EAFNOSUPPORT));
}

int install_filter(bool files, bool network) {
    enum { X32_CALLS = 0x40000000 };
    load(offsetof(struct seccomp_data, arch));
    emit(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 1, 0);
    answer(REFUSE(ENOSYS));
    load(offsetof(struct seccomp_data, nr));
    answer_if(BPF_JGE, X32_CALLS, REFUSE(ENOSYS));
    answer_if(BPF_JEQ, IO_URING_SETUP, REFUSE(ENOSYS)); /* its operations bypass the filter */
    if (network) watch_network();
    if (files) watch_files();
    answer(ALLOW);

    struct sock_fprog filter = {length, program};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) fail("give up", "new privileges");
    /* SPEC_ALLOW keeps older kernels from slowing the job's arithmetic down with a mitigation. */
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    long listener =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &filter);
    if (listener < 0) listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
    if (listener < 0) fail("install", "a seccomp filter with a supervisor");
    return (int)listener;
}
