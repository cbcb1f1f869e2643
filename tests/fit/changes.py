"""Changes the files around it in every common way, and prints what it sees on the way."""

import ctypes
import mmap
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

HOME = Path.cwd()


def show():
    for path in sorted(Path().rglob("*")):
        if path.is_symlink():
            print(path, "->", os.readlink(path), path.exists(), end="; ")
        elif path.is_file() and path.stat().st_size < 100:
            print(path, oct(path.stat().st_mode), path.read_bytes(), end="; ")
        else:
            print(path, end="; ")
    print()


def refused(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        print(type(error).__name__, error.errno)


Path("model.pt").write_text("garbage")
Path("latest.pt").write_text("through a link")
with open("log.txt", "a") as log:
    log.write("more")
with open("run/b.pt", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:1] = b"X"
os.truncate("other.pt", 1)
os.chmod("log.txt", 0o600)
with open("kept.txt") as file:
    os.chmod(file.fileno(), 0o700)
    os.utime(file.fileno())
show()

Path("run/new.tmp").write_text("new")
os.replace("run/new.tmp", "run/a.pt")
os.rename("old", "older")
os.remove("latest.pt")
os.symlink("older/deep/c.pt", "latest.pt")
os.link("run/b.pt", "run/d.pt")
show()

refused(os.rmdir, "run")
refused(os.mkdir, "run")
refused(os.remove, "old/deep/c.pt")
refused(open, "old/deep/c.pt")
refused(open, "nowhere/x", "w")
refused(open, "kept.txt", "x")
refused(os.rename, "older", "run")
shutil.copytree("older", "made/by/trial")
shutil.rmtree("run")
os.mkdir("run")
os.chdir("made/by")
print(Path.cwd().relative_to(HOME), Path("../../latest.pt").resolve().relative_to(HOME))
Path("../../run/e.pt").write_text(Path("trial/deep/c.pt").read_text())
os.chdir(HOME)
show()

with sqlite3.connect("study.db") as study:
    study.execute("insert into trials values (2)")
    print(study.execute("select * from trials").fetchall())
with tempfile.TemporaryDirectory(dir=".") as folder, socket.socket(socket.AF_UNIX) as server:
    server.bind(f"{folder}/socket")
    server.listen()
    socket.socket(socket.AF_UNIX).connect(server.getsockname())
with open("data.bin", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:1] = b"X"
    print(mapped[:2])
script = """echo shell > kept.txt; sed -i s/shell/sed/ kept.txt; cp -r older copy; rm -r older/deep
mv copy/deep moved; printf '#!/bin/sh\\nls' > list; chmod +x list; ./list
PATH=$PWD:$PATH env list; rm "$(mktemp -p .)" """
subprocess.run(["sh", "-ec", script], check=True)
# As safetensors does, with no call of libc's rename.
renameat2 = {"x86_64": 316, "aarch64": 276}[os.uname().machine]
print(ctypes.CDLL(None).syscall(renameat2, -100, b"kept.txt", -100, b"model.pt", 0, 0))
show()
