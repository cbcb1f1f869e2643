"""Prints the figure of each "SCRIPT ARGUMENT..." as JSON. Each has a process of its own."""

import importlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import torch._dynamo  # noqa: F401 - every optimizer imports it, which takes seconds.


def figure(case):
    script, *arguments = case.split()
    return importlib.import_module(script).figure(*arguments)


if __name__ == "__main__":
    figures = {}
    for case in sys.argv[1:]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            figures[case] = pool.submit(figure, case).result()
    print(json.dumps(figures))
