"""The manual's recipes for Ray, under real Ray."""

import shlex
import signal

from isolated import main, recipe
from ray_cluster import RayTest

HEAD = "127.0.0.1:6379"


class SceneTest(RayTest):
    def pids(self, scene):
        return [int(pid) for pid in (self.here / f"{scene}.pids").read_text().split()]


class RayNodes(SceneTest):
    def start_recipe(self):
        lines = recipe("Ray").replace("/shared/", "").replace("head:6379", HEAD).splitlines()
        return [
            self.start_node(host, "env", *shlex.split(line))
            for host, line in zip(("node1", "node2"), lines)
        ]

    def drive(self, *scenes):
        self.command("python", "actors.py", HEAD, *scenes)

    def test_a_healthy_cluster_has_no_problems_from_start_to_stop(self):
        nodes = self.start_recipe()
        self.drive("healthy")
        places = [(one["host"], one["gpus"][0]["gpu"]) for one in self.workers(self.report("ray1"))]
        self.assertEqual(sorted(places), [("node1", 0), ("node1", 1), ("node2", 0), ("node2", 1)])

        self.drive("tasks", "killed")
        self.assertRegex(self.text("ray1"), "^vramtrace: no problems in 8 processes")

        self.command("ray", "stop")
        for node, number in zip(nodes, (signal.SIGTERM, signal.SIGINT)):
            node.send_signal(number)
            node.wait()
        self.assertIn("no problems in 8 processes", (self.here / "node1.log").read_text())
        self.assertRegex(self.text("ray1"), "^vramtrace: no problems in 8 processes")
        report = self.report("ray1")
        self.assert_whole(report)
        self.assertEqual(report["findings"], [])

    def test_a_leaking_actor_is_named_while_it_lives_and_after(self):
        nodes = self.start_recipe()
        self.drive("healthy", "detached")
        (pid,) = self.pids("detached")
        report = self.report("ray1")
        (host,) = (one["host"] for one in report["processes"] if one["pid"] == pid)
        self.assertEqual(self.blamed(report), [("growth", "kept")])
        self.assertIn(f"Only in server:Server pid {pid} on {host}.", self.text("ray1"))
        self.assertIn(
            "answers[*], a list of 60", self.command("vramtrace", "keepers", "ray1").stdout
        )

        for node in reversed(nodes):
            node.terminate()
            node.wait()
        (leak,) = self.report("ray1")["findings"]
        self.assertEqual(leak["pids"], [pid])
        self.assertEqual(leak["keeper"]["site"]["source"].strip(), "self.answers.append(answer)")
        self.assertRegex(self.text("ray1"), "^vramtrace: 1 problem in 5 processes")


class RayInAScript(SceneTest):
    def record(self, *scenes, status=0):
        command = ["vramtrace", "run", "-o", "trace", "--", "python", "actors.py", "local"]
        self.command(*command, *scenes, status=status, **self.gpus_of("head"))
        return self.report("trace")

    def test_only_the_leaking_actor_is_blamed(self):
        report = self.record("leak", "killed", "tasks")
        self.assert_whole(report)
        self.assertEqual(self.blamed(report), [("growth", "kept")])
        self.assertEqual(report["findings"][0]["pids"], self.pids("leak")[:1])
        self.assertEqual(
            sorted(one["command"] for one in self.workers(report)),
            [["ray::Server.__init__"]] * 3 + [["ray::take"]] * 3,
        )
        self.assertIn(f"Only in Server pid {self.pids('leak')[0]}.", self.text("trace"))

    def test_a_task_that_runs_out_of_memory_is_the_error_and_not_a_killed_actor(self):
        report = self.record("killed", "too_large", status=1)
        self.assertEqual(self.blamed(report), [("oom", "taken")])
        self.assertEqual(report["findings"][0]["severity"], "error")
        self.assertRegex(self.text("trace"), "^vramtrace: the job failed: it exited with 1")


if __name__ == "__main__":
    main()
