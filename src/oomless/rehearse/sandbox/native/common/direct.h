/* System calls that the seccomp filter lets through without asking the supervisor.
 *
 * They carry a mark in the unused sixth argument. The filter honours it only for calls that change no file, and for
 * socket calls. It tells prepared calls from unprepared ones, and is no secret. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>

#if !defined(SYS_statx) && defined(__x86_64__) /* as in the headers of glibc 2.17, which conda's compilers use */
#define SYS_statx 332
#endif

#define DIRECT_MARK 0x6f6f6d6c65737321L

/* Returns the result, or a negated errno. The register is cleared, or a later call could carry the mark by chance. */
static inline long direct_call(long number, long a, long b, long c, long d, long e) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e;
    __asm__ volatile("movabs %[mark], %%r9; syscall; xor %%r9d, %%r9d"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), [mark] "i"(DIRECT_MARK)
                     : "rcx", "r9", "r11", "memory", "cc");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                     x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = DIRECT_MARK;
    __asm__ volatile("svc 0; mov x5, xzr"
                     : "+r"(x0), "+r"(x5)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4)
                     : "memory");
    return x0;
#else
#error "Rehearsals need x86-64 or 64-bit Arm"
#endif
}

#define DIRECT_PADDED(number, a, b, c, d, e, ...) \
    direct_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))
#define DIRECT(name, ...) DIRECT_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0)

/* Between the kernel's convention for errors and the C library's. */
static inline long with_errno(long result) {
    if (result >= 0) return result;
    errno = (int)-result;
    return -1;
}

static inline long or_error(long result) { return result < 0 ? -errno : result; }

#define COUNT(array) (sizeof(array) / sizeof *(array))
