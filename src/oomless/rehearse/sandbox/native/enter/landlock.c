/* A second ban on writes, behind the seccomp filter, on kernels that have Landlock. */
#include "enter.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel's interface, spelled out because the build machine's headers may predate it. */
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446, ASK_VERSION = 1, RULE_PATH_BENEATH = 1 };
enum { WRITE_FILE = 1 << 1, REMOVE_AND_MAKE = 0x1ff0, REFER = 1 << 13, TRUNCATE = 1 << 14, IOCTL_DEVICE = 1 << 15 };
struct __attribute__((packed)) path_beneath {
    uint64_t allowed;
    int32_t parent;
};

static int ruleset = -1;
static uint64_t handled;

static bool have_ruleset(void) {
    if (ruleset >= 0) return true;
    long version = syscall(CREATE_RULESET, NULL, 0, ASK_VERSION);
    if (version < 1) return false;
    handled = WRITE_FILE | REMOVE_AND_MAKE | (version >= 2 ? REFER : 0) | (version >= 3 ? TRUNCATE : 0) |
              (version >= 5 ? IOCTL_DEVICE : 0);
    ruleset = (int)syscall(CREATE_RULESET, &handled, sizeof handled, 0);
    return ruleset >= 0;
}

void allow_writes(char **words) {
    struct stat status;
    if (!have_ruleset() || stat(words[0], &status)) return;
    uint64_t possible = S_ISDIR(status.st_mode) ? handled : WRITE_FILE | TRUNCATE | IOCTL_DEVICE;
    struct path_beneath rule = {handled & possible, open(words[0], O_PATH | O_CLOEXEC)};
    if (syscall(ADD_RULE, ruleset, RULE_PATH_BENEATH, &rule, 0)) fail("allow writes to", words[0]);
    close(rule.parent);
}

void apply_landlock(char **words) {
    (void)words;
    if (!have_ruleset()) return;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(RESTRICT_SELF, ruleset, 0)) fail("apply", "Landlock");
}
