"""Runs a test class where a scheduler can reach nothing else, and cannot outlive it.

The namespaces have only loopback, and their own processes, host names, /run and /dev/shm.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

from scratch import VRAMTRACE, ScratchTest

HOSTS = {"head": "127.0.0.10", "node1": "127.0.0.11", "node2": "127.0.0.12"}
JOBS = Path(__file__).parent / "jobs"
USER = "tester"

# Not root, whose jobs Slurm starts with a setgroups that a user namespace forbids. glibc resolves
# no name until there is an address besides 127.0.0.1. The shell stays, to reap orphans.
ENTER = f"""
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip address add {HOSTS["head"]}/8 dev lo
hostname head
for folder in /run /dev/shm; do mount -t tmpfs -o mode=755 none $folder; done
printf '%s %s\\n' 127.0.0.1 localhost {" ".join(f"{ip} {name}" for name, ip in HOSTS.items())} \\
  >/run/hosts
printf '%s\\n' root:x:0:0::/run:/bin/sh {USER}:x:1000:1000::/run:/bin/sh >/run/passwd
printf '%s\\n' root:x:0: {USER}:x:1000: >/run/group
printf '%s: files\\n' hosts passwd group >/run/nsswitch.conf
for file in hosts passwd group nsswitch.conf; do mount --bind /run/$file /etc/$file; done
"$@" || exit
"""
UNSHARE = (
    "unshare --map-user=1000 --map-group=1000 --keep-caps --net --uts --ipc "
    "--pid --mount-proc --kill-child"
).split()


def is_isolated():
    interfaces = [name for _, name in socket.if_nameindex()]
    return interfaces == ["lo"] and os.environ.get("VRAMTRACE_TEST_ISOLATED") == "1"


def main():
    if "VRAMTRACE_TEST_ISOLATED" not in os.environ:
        command = [*UNSHARE, "sh", "-ec", ENTER, "sh", sys.executable, "-B", *sys.argv]
        os.execvpe("unshare", command, os.environ | {"VRAMTRACE_TEST_ISOLATED": "1"})
    unittest.main()


def recipe(heading):
    """The first commands under that heading of the manual."""
    manual = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    return manual.split(f"### {heading}\n")[1].split("```sh\n")[1].split("```")[0]


def unroutable_packets():
    lines = Path("/proc/net/snmp").read_text().splitlines()
    return int(dict(zip(lines[0].split(), lines[1].split()))["OutNoRoutes"])


class ClusterTest(ScratchTest):
    """Each host has two simulated GPUs, so that the manual's commands run as they are written."""

    def setUp(self):
        self.assertTrue(is_isolated(), "a scheduler may start only where there is only loopback")
        super().setUp()
        self.addCleanup(self.assert_nothing_looked_outside)
        shutil.copytree(JOBS, self.here, dirs_exist_ok=True)
        # Nothing of the developer's own cluster, proxy or credentials comes in.
        self.environment = {"HOME": str(self.here), "USER": USER, "LC_ALL": "C.UTF-8"}
        self.environment["PATH"] = f"{VRAMTRACE.parent}:/usr/bin:/bin"
        self.environment["PYTHONDONTWRITEBYTECODE"] = "1"

    def assert_nothing_looked_outside(self):
        self.assertEqual(unroutable_packets(), 0)

    def put_on_path(self, folder):
        self.environment["PATH"] = f"{folder}:{self.environment['PATH']}"

    def gpus_of(self, host):
        """The variables that give a process the GPUs of that host."""
        state = self.here / f"gpus-{host}"
        state.mkdir(exist_ok=True)
        listing = self.command(
            VRAMTRACE, "simulate", "--gpus", "2", "--", "env", VRAMTRACE_SIM_STATE=str(state)
        )
        variables = dict(line.split("=", 1) for line in listing.stdout.splitlines())
        return {name: value for name, value in variables.items() if name not in self.environment}

    def start(self, host, log, *command, **variables):
        with (self.here / log).open("w") as output:
            process = subprocess.Popen(
                ["unshare", "--uts", "sh", "-ec", 'hostname "$0"; exec "$@"', host, *command],
                cwd=self.here,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        return process

    def logs(self):
        files = sorted([*self.here.glob("*.log"), *self.here.glob("*.out")])
        return "".join(f"\n== {file.name}\n{file.read_text()[-4000:]}" for file in files)

    def wait_until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                self.fail("waited in vain" + self.logs())
            time.sleep(0.2)

    def workers(self, report):
        return [process for process in report["processes"] if process["gpus"]]

    def blamed(self, report):
        """Each finding's kind, and the comment on its line."""
        return sorted(
            (finding["kind"], finding["site"]["source"].partition("# ")[2])
            for finding in report["findings"]
        )

    def assert_whole(self, report):
        self.assertEqual((report["gaps"], report["warnings"]), ([], []))

    def text(self, trace):
        return " ".join(self.command(VRAMTRACE, "report", trace).stdout.split())
