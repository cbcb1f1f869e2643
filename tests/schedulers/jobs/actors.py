"""A Ray driver. Usage: actors.py ADDRESS|local SCENE...

Each scene writes the pids of its workers to SCENE.pids.
"""

import os
import sys
import time
from pathlib import Path

import ray


@ray.remote(num_gpus=1)
class Server:
    def __init__(self):
        import torch

        self.model = torch.nn.Linear(1024, 4096, device="cuda")
        self.answers = []

    def answer(self, keep=False):
        import torch

        with torch.no_grad():
            answer = self.model(torch.randn(512, 1024, device="cuda"))  # kept
        if keep:
            self.answers.append(answer)
        return os.getpid()


@ray.remote(num_gpus=1)
def take(mib):
    import torch

    torch.zeros(mib << 20, dtype=torch.uint8, device="cuda")  # taken
    return os.getpid()


def serve(server, **options):
    return ray.get([server.answer.remote(**options) for _ in range(60)])[0]


def healthy():
    servers = [Server.remote() for _ in range(int(ray.cluster_resources()["GPU"]))]
    return [serve(server) for server in servers]


def leak():
    servers = [Server.remote(), Server.remote()]
    return [serve(servers[0], keep=True), serve(servers[1])]


def killed():
    server = Server.remote()
    pid = serve(server)
    ray.kill(server)
    while os.path.exists(f"/proc/{pid}"):
        time.sleep(0.1)
    return [pid]


def tasks():
    return ray.get([take.remote(64) for _ in range(3)])


def too_large():
    return [ray.get(take.remote(20_000))]


def detached():
    server = Server.options(name="server", namespace="test", lifetime="detached").remote()
    return [serve(server, keep=True)]


if sys.argv[1] == "local":
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100_000_000)
else:
    ray.init(sys.argv[1])
for scene in sys.argv[2:]:
    Path(f"{scene}.pids").write_text(" ".join(map(str, globals()[scene]())))
