"""`random_work.py FIRST_SEED LAST_SEED` makes random calls in the folders named after the seeds, and prints results."""

import errno
import os
import random
import stat
import sys


def write(path, mode):
    with open(path, mode) as file:
        return file.write(path)


def read(path):
    with open(path) as file:
        return file.read()


def describe(status):
    return stat.filemode(status.st_mode), status.st_size if stat.S_ISREG(status.st_mode) else None


def listing(path):
    return sorted((entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink()) for entry in os.scandir(path))


def visit(path):
    start = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), start), listing(".")
    finally:
        os.chdir(start)


CALLS = {
    "write": lambda path, _: write(path, "w"),
    "append": lambda path, _: write(path, "a"),
    "create": lambda path, _: write(path, "x"),
    "read": lambda path, _: read(path),
    "stat": lambda path, _: describe(os.stat(path)),
    "lstat": lambda path, _: describe(os.lstat(path)),
    "list": lambda path, _: listing(path),
    "visit": lambda path, _: visit(path),
    "readlink": lambda path, _: os.readlink(path),
    "mkdir": lambda path, _: os.mkdir(path),
    "rmdir": lambda path, _: os.rmdir(path),
    "unlink": lambda path, _: os.unlink(path),
    "rename": os.rename,
    "rename again": os.rename,
    "symlink": lambda path, other: os.symlink(os.path.abspath(other) if len(other) > 1 else other, path),
    "chmod": lambda path, _: os.chmod(path, 0o750),
    "truncate": lambda path, _: os.truncate(path, 1),
}


def random_path(chance):
    names = chance.choices("abc", k=chance.choice([1, 2, 2, 3, 3, 4]))
    if len(names) > 2 and chance.random() < 0.2:
        names[1] = ".."
    return "/".join(names)


top = os.getcwd()
for seed in range(int(sys.argv[1]), int(sys.argv[2])):
    os.chdir(f"{top}/{seed}/1/2/3")  # deep enough that no ".." leaves the test's folder
    chance = random.Random(seed)
    for _ in range(200):
        name, first, second = chance.choice(sorted(CALLS)), random_path(chance), random_path(chance)
        try:
            result = CALLS[name](first, second)
        except OSError as error:
            # A rename can be wrong in several ways at once, and file systems differ in which they name.
            result = "refused" if name.startswith("rename") else errno.errorcode[error.errno]
        print(seed, name, first, second, str(result).replace(top, "TOP"))
