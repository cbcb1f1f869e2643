"""Ray's nodes, with everything turned off that would look beyond loopback."""

from pathlib import Path

from isolated import ClusterTest
from scratch import CACHE

RAY = CACHE / "ray/bin"

# The variable that keeps Ray to loopback also forbids a second node. This lifts only the ban.
JOINING_RAY = """#!/usr/bin/env python
from ray._private import ray_constants, services
from ray.scripts.scripts import main

ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "127.0.0.1"
main()
"""


class RayTest(ClusterTest):
    def setUp(self):
        super().setUp()
        self.assertTrue(RAY.exists(), "run scripts/setup schedulers")
        self.put_on_path(RAY)
        self.environment |= {
            "RAY_USAGE_STATS_ENABLED": "0",
            # On Linux too, this has Ray use loopback and not ask for its route to a public address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # A socket's path must be short.
            "RAY_TMPDIR": str(Path("/run", self.here.name[-8:])),
            # By default a node waits 30 s after SIGTERM.
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "1",
            # The host's memory is not the test's concern.
            "RAY_memory_monitor_refresh_ms": "0",
        }
        # Without this file Ray asks the clouds' metadata services, even with its statistics off.
        (self.here / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.command("ray", "get-auth-token", "--generate")
        self.addCleanup(self.command, "ray", "stop", "--force")

    def start_node(self, host, *command, **variables):
        options = ["--num-cpus=2", "--object-store-memory=100000000"]
        if "--head" in command:
            options += ["--include-dashboard=false", "--disable-usage-stats"]
        else:
            (self.here / "bin").mkdir()
            (self.here / "bin/ray").write_text(JOINING_RAY)
            (self.here / "bin/ray").chmod(0o755)
            variables["PATH"] = f"{self.here}/bin:{self.environment['PATH']}"
        variables |= self.gpus_of(host) | {"PYTHONUNBUFFERED": "1"}
        node = self.start(host, f"{host}.log", *command, *options, **variables)
        log = self.here / f"{host}.log"
        self.wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        self.assertIsNone(node.poll(), log.read_text())
        return node
