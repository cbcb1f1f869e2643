"""Runs each job of a JSON list in a child that has PyTorch imported already, and prints their ids.

With --flood, a child then writes so many marks that the size cap drops all of its own events.
"""

import ctypes
import json
import os
import random
import sys
import traceback

import torch.nn  # noqa: F401
import torch.optim  # noqa: F401


def flood():
    begin = ctypes.CDLL(None).vramtrace_scope_begin
    names = [str(number).encode() for number in range(4000)]
    for name in random.choices(names, k=700_000):
        begin(name)


def run(path, *arguments):
    sys.argv = [path, *arguments]
    variables = {"__name__": "__main__"}
    status = 0
    try:
        with open(path) as file:
            exec(compile(file.read(), path, "exec"), variables)
    except BaseException as error:
        traceback.print_exc()
        variables["error"] = error  # As the interpreter keeps it.
        status = 1
    if is_flooded:
        flood()
    os._exit(status)


is_flooded = "--flood" in sys.argv
children = []
for job in json.loads(sys.argv[1]):
    children.append(os.fork())
    if children[-1] == 0:
        os.dup2(2, 1)
        run(*job)
    os.waitpid(children[-1], 0)
print(json.dumps(children))
