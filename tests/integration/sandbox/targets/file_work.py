"""Does to a project's files what training scripts do, and prints all that it sees. It starts in project/."""

import ctypes
import glob
import mmap
import os
import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

TOP = str(Path.cwd().parent)


def show(*values):
    print(" ".join(map(str, values)).replace(TOP, "TOP"), flush=True)


def shell(script, **options):
    done = subprocess.run(["/bin/sh", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    show(done.returncode, done.stdout.decode())


def rotate_checkpoints():
    opened_early = os.open("checkpoints", os.O_RDONLY)
    Path("checkpoints/last.pt").write_text("junk")
    os.rename("checkpoints/best.pt", "checkpoints/previous.pt")
    Path("checkpoints/best.tmp").write_text("new best")
    os.replace("checkpoints/best.tmp", "checkpoints/best.pt")
    os.remove("checkpoints/epoch1.pt")
    os.rename("checkpoints/step100", "checkpoints/step100.old")
    show(sorted(glob.glob("checkpoints/**", recursive=True)), Path("checkpoints/step100.old/model.bin").read_text())
    shutil.rmtree("checkpoints/step100.old")
    show(sorted(os.listdir(opened_early)))
    os.remove("latest")
    os.symlink("checkpoints/best.pt", "latest")
    show(Path("latest").read_text(), os.path.realpath("latest"))


def change_files_elsewhere():
    Path("store/weights.pt").write_text("through a link")
    with open("../outside/log.txt", "a") as log:
        log.write("more")
    os.link("../outside/linked.txt", "hard")
    Path("hard").write_text("through a hard link")
    os.symlink("store", "../outside/alias")
    show(os.path.islink("../outside/alias"))
    os.truncate(TOP + "/outside/long.txt", 3)


def change_attributes():
    os.chmod("config.yaml", 0o600)
    os.utime("config.yaml", (1, 2))
    with open("notes.txt") as notes:
        os.fchmod(notes.fileno(), 0o640)
        os.utime(notes.fileno(), (3, 4))
    os.chmod("data", 0o750)
    os.umask(0o077)
    Path("secret").touch()
    os.umask(0o022)
    show(os.stat("config.yaml").st_mtime, os.stat("notes.txt").st_mtime)


def use_databases_and_maps():
    database = sqlite3.connect("runs.db")
    database.execute("pragma journal_mode=wal")
    database.execute("insert into runs values (2)")
    database.commit()
    show(sqlite3.connect("runs.db").execute("select * from runs").fetchall())
    with open("data/array.bin", "r+b") as array, mmap.mmap(array.fileno(), 0) as mapped:
        mapped[:3] = b"new"
    database.close()


def work_in_new_folders():
    os.makedirs("outputs/day/run")
    os.chdir("outputs/day/run")
    Path("result").write_text("here")
    show(os.getcwd(), os.listdir("."), os.path.abspath("../../../config.yaml"), Path("../../../notes.txt").read_text())
    shell("pwd -P; ls ..; readlink /proc/self/cwd")
    os.chdir("../../..")
    Path("made.py").write_text("VALUE = 7")
    sys.dont_write_bytecode = True
    sys.path.insert(0, "")
    show(__import__("made").VALUE)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as nameless:
        nameless.write(b"x")
        with tarfile.open(folder + "/all.tar", "w") as archive:
            archive.add("data")
        shell("tar tf " + folder + "/all.tar | sort")
    shutil.copytree("data", "data copy")


def use_child_processes():
    shell("echo child >> notes.txt; sed -i s/old/new/ config.yaml; mv deep deeper; cp -a deeper copy; rm -r deeper")
    shell("rm -r deep2; find . -name leaf; touch -c ../outside/log.txt", env={})
    shell("printf '#!/bin/sh\\necho written\\n' > tool; chmod +x tool; ./tool; PATH=.:$PATH env tool")
    shell("{ echo reopened > /dev/stdout; } > captured; cat captured; cat /dev/fd/3 3< notes.txt")
    shell("echo by descriptor 3< ../outside/held.txt > /dev/fd/3; mkfifo pipe; echo piped > pipe & cat pipe; rm pipe")


def use_native_code():
    libc = ctypes.CDLL("libc.so.6")  # looked up in the library itself, past any preloaded one
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(b"native/a", b"w"))
    libc.fputs(b"from C", file)
    libc.fclose(file)
    show(libc.rename(b"native/b", b"native/c"), libc.access(b"native/b", 0), libc.access(b"native/c", 0))
    shutil.copy(sys.argv[1], "native/program")
    shell("native/program")


def talk_through_a_socket():
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("outputs/socket")
        server.listen()
        threading.Thread(target=lambda: server.accept()[0].sendall(b"hello")).start()
        client.connect(server.getsockname())
        show(server.getsockname(), client.recv(5), stat.S_ISSOCK(os.stat("outputs/socket").st_mode))
    os.remove("outputs/socket")


def show_everything():
    for path in sorted(Path(TOP).rglob("*")):
        status = path.lstat()
        small = stat.S_ISREG(status.st_mode) and status.st_size < 200
        show(path, stat.filemode(status.st_mode), path.read_bytes() if small else "")


rotate_checkpoints()
change_files_elsewhere()
change_attributes()
use_databases_and_maps()
work_in_new_folders()
use_child_processes()
use_native_code()
talk_through_a_socket()
show_everything()
