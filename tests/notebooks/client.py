"""Runs the cells of a JSON list in a real kernel, and prints what each wrote.

Usage: client.py CELLS [KERNEL]

A cell that starts with "#!" is a shell command that the client runs meanwhile. The kernel is killed
at the end, as kernels often are. It listens on Unix sockets only.
"""

import json
import subprocess
import sys
from pathlib import Path

from jupyter_client import KernelManager


def show(message):
    if message["msg_type"] == "stream":
        print(message["content"]["text"], end="")
    elif message["msg_type"] == "error":
        print(message["content"]["ename"])


manager = KernelManager(
    kernel_name=[*sys.argv, "python3"][2], transport="ipc", ip="kernel", shutdown_wait_time=240
)
manager.start_kernel()
client = manager.client()
client.start_channels()
try:
    client.wait_for_ready(timeout=300)
    for cell in json.loads(Path(sys.argv[1]).read_text()):
        if cell.startswith("#!"):
            subprocess.run(cell[2:], shell=True, check=True)
        else:
            client.execute_interactive(cell, output_hook=show, timeout=300)
finally:
    client.stop_channels()
    manager.shutdown_kernel()
