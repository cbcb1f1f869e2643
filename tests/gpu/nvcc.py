"""Builds CUDA programs with the machine's own nvcc, against its shared and its static runtime."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from machine import ROOT, Failure, Runner, Skip

LINKAGES = ("shared", "static")


def build(runner: Runner, source: Path) -> str:
    """Makes samples/LINKAGE/NAME in the scratch folder, and returns the runtime's major version."""
    machine = runner.machine
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None:
        raise Skip("nvcc is not on the PATH")
    # It may be a wrapper script, or from PyPI, which has no libcudart.so to link with.
    plan = runner.run(nvcc, "--dryrun", "-E", "-x", "cu", "/dev/null")
    major = re.findall(r"__CUDACC_VER_MAJOR__=(\d+)", plan)[0]
    toolkit = Path(re.findall(r"_HERE_=(.*)", plan)[0].strip()).parent
    folders = [*re.findall(r'-L([^" ]+)', plan), toolkit / "lib64", toolkit / "lib"]
    folders += Path("/usr/lib").glob("*-linux-gnu")
    shared = f"libcudart.so.{major}"
    folder = next((folder for folder in folders if Path(folder, shared).exists()), None)
    if folder is None:
        raise Failure(f"{nvcc} has no {shared}")

    # Code for this very GPU needs no compiling by a driver that may be older than nvcc.
    known = machine.architecture in runner.run(nvcc, "--list-gpu-code", status=None).split()
    target = [f"-arch={machine.architecture}"] if known else []
    unit = machine.scratch / f"{source.stem}.o"
    runner.run(nvcc, *target, "-g", "-std=c++17", f"-I{ROOT}", "-c", source, "-o", unit)
    stand_in = machine.binaries / f"lib/vramtrace/simulator/static-{major}"
    options = {
        "shared": ["-cudart=none", f"-L{folder}", f"-l:{shared}", f"-Xlinker=-rpath={folder}"],
        "static": [f"-L{stand_in if machine.simulated else folder}", f"-L{folder}"],
    }
    for linkage in LINKAGES:
        program = machine.scratch / "samples" / linkage / source.stem
        program.parent.mkdir(parents=True, exist_ok=True)
        runner.run(nvcc, *target, "--no-device-link", unit, *options[linkage], "-o", program)
    return str(major)
