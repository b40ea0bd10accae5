"""`deny.py CALL,CALL COMMAND...` runs a command with some system calls refused, as Docker's seccomp profile does."""

import ctypes
import errno
import os
import platform
import struct
import sys

NUMBERS = {
    "x86_64": {"unshare": 272, "mount": 165, "seccomp": 317, "landlock": 444, "openat2": 437},
    "aarch64": {"unshare": 97, "mount": 40, "seccomp": 277, "landlock": 444, "openat2": 437},
}[platform.machine()]
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
SET_NO_NEW_PRIVS, SET_SECCOMP, MODE_FILTER = 38, 22, 2

program = [(LOAD, 0, 0, 0)]
for name in sys.argv[1].split(","):
    program += [(JUMP_IF_EQUAL, 0, 1, NUMBERS[name]), (RETURN, 0, 0, REFUSE)]
program.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
libc = ctypes.CDLL(None)
assert libc.prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert libc.prctl(SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
os.execvp(sys.argv[2], sys.argv[2:])
