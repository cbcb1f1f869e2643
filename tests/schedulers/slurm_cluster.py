"""A controller and two nodes of Debian's Slurm, which scripts/setup has unpacked in the cache."""

import os
import re
from pathlib import Path

from isolated import USER, ClusterTest
from scratch import CACHE, TORCH_PYTHON

SLURM = CACHE / "slurm/usr"
NODES = ("node1", "node2")

# Without root there are no cgroups, so a step's processes are found by their parents.
SETTINGS = """
ClusterName=test
SlurmctldHost=head
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={run}/munge
PluginDir={plugins}
StateSaveLocation={run}/state
SlurmctldPidFile={run}/slurmctld.pid
SlurmdPidFile={run}/%n.pid
SlurmdSpoolDir={run}/%n
TaskProlog={run}/prolog
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node1 Port=6821 Sockets=1 CoresPerSocket=4 Gres=gpu:2
NodeName=node2 Port=6822 Sockets=1 CoresPerSocket=4 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""


class SlurmTest(ClusterTest):
    def setUp(self):
        super().setUp()
        self.assertTrue(SLURM.exists(), "run scripts/setup schedulers")
        run = Path("/run", self.here.name)
        run.mkdir()
        plugins = next(SLURM.glob("lib/*/slurm-wlm"))
        self.put_on_path(SLURM / "bin")
        self.put_on_path(Path(TORCH_PYTHON).parent)
        self.environment["LD_LIBRARY_PATH"] = f"{plugins}:{plugins.parent}"
        self.environment["SLURM_CONF"] = str(run / "slurm.conf")
        (run / "slurm.conf").write_text(SETTINGS.format(user=USER, run=run, plugins=plugins))
        # Any two devices will do for Slurm to count, and to set CUDA_VISIBLE_DEVICES by.
        (run / "nvidia0").symlink_to("/dev/zero")
        (run / "nvidia1").symlink_to("/dev/full")
        (run / "gres.conf").write_text(f"Name=gpu File={run}/nvidia[0-1]\n")
        (run / "prolog").write_text(f'#!/bin/sh\ncat "{run}/$SLURMD_NODENAME.gpus"\n')
        (run / "prolog").chmod(0o755)
        (run / "key").touch(0o600)
        (run / "key").write_bytes(os.urandom(128))

        # They go by their own names, which Debian's files have with a suffix.
        for name in ("munged", "slurmctld", "slurmd", "slurmstepd"):
            (run / name).symlink_to(next(SLURM.glob(f"sbin/{name}*")))

        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={run / name}" for option, name in files.items()]
        self.start("head", "munged.log", run / "munged", "--foreground", "--force", *options)
        self.wait_until((run / "munge").exists, 30)
        self.start("head", "slurmctld.log", run / "slurmctld", "-D")
        for node in NODES:
            (run / node).mkdir()
            exports = (f"export {name}={value}\n" for name, value in self.gpus_of(node).items())
            (run / f"{node}.gpus").write_text("".join(exports))
            self.start(node, f"{node}.log", run / "slurmd", "-D", "-d", run / "slurmstepd")
        self.wait_until(lambda: self.ask("sinfo", "-hN", "-o%t").split() == ["idle"] * 2, 30)
        self.addCleanup(self.wait_for_jobs)
        self.addCleanup(self.command, "scancel", "--user", USER)

    def ask(self, *command):
        return self.command(*command).stdout.strip()

    def submit(self, script, *options):
        (self.here / "job.sh").write_text(script)
        return self.ask("sbatch", "--parsable", *options, "job.sh")

    def wait_for_jobs(self):
        self.wait_until(lambda: not self.ask("squeue", "-h"))

    def output(self, job, state="COMPLETED"):
        self.wait_for_jobs()
        states = re.findall(r"JobState=(\w+)", self.ask("scontrol", "show", "job", job))
        self.assertEqual(set(states), {state}, self.logs())
        return "".join(file.read_text() for file in self.here.glob(f"slurm-{job}*.out"))
