"""python -m vramtrace install-kernel, and otherwise the vramtrace program."""

from __future__ import annotations

import argparse
import os
import sys

from . import _kernel, _program


def _install_kernel(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m vramtrace install-kernel",
        description="Installs a Jupyter kernel for this Python, in which GPU memory is recorded.",
    )
    parser.add_argument("--name", default="vramtrace", help="The kernel's name (vramtrace)")
    parser.add_argument("--simulate", metavar="GPUS", help="Give it simulated GPUs: 2 or h100")
    parser.add_argument("--prefix", metavar="DIR", help="Install there, and not for this user")
    given = parser.parse_args(words)
    print(_kernel.install(given.name, given.simulate, given.prefix))


def main(words: list[str]) -> int:
    try:
        if words[:1] == ["install-kernel"]:
            _install_kernel(words[1:])
            return 0
        if words[:1] == ["kernel"] and len(words) > 2:
            _kernel.start(words[1], words[2], words[3:])
        program = _program.find()
        os.execv(program, [str(program), *words])
    except (_program.Error, OSError) as error:
        print(f"vramtrace: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
