"""The manual's recipe for Slurm, under a real slurmctld and two slurmds."""

import shutil

from isolated import main, recipe
from slurm_cluster import SlurmTest

TORCHRUN = "torchrun --nnodes 2 --nproc-per-node gpu --rdzv-backend c10d --rdzv-endpoint node1"


class RecipeTest(SlurmTest):
    def submit_recipe(self, command, *options, nodes=2, tasks=1):
        size = [f"--nodes={nodes}", f"--ntasks-per-node={tasks}", "--gpus-per-node=2"]
        return self.submit(recipe("Slurm").replace("python train.py", command), *size, *options)

    def submit_lines(self, *lines):
        return self.submit("\n".join(["#!/bin/bash", *lines]), "--nodes=2", "--gpus-per-node=2")

    def places(self, report):
        return [
            (one["rank"], one["host"], [gpu["gpu"] for gpu in one["gpus"]])
            for one in self.workers(report)
        ]

    def ranks_in(self, report, kind):
        (finding,) = (one for one in report["findings"] if one["kind"] == kind)
        return [one["rank"] for one in report["processes"] if one["pid"] in finding["pids"]]

    def wait_for_training(self):
        self.wait_until(lambda: len(list(self.here.glob("trained-*"))) == 2)


class SlurmRanks(RecipeTest):
    FOUR = [(0, "node1", [0]), (1, "node1", [1]), (2, "node2", [0]), (3, "node2", [0, 1])]

    def test_a_task_for_each_gpu(self):
        job = self.submit_recipe("python train.py --stray 3 --leak 2", tasks=2)
        self.assertEqual(self.output(job).count("2 problems in 4 processes"), 1)
        report = self.report(f"trace-{job}.0")
        self.assert_whole(report)
        self.assertEqual(self.places(report), self.FOUR)
        self.assertEqual(self.blamed(report), [("growth", "kept"), ("stray-context", "too early")])
        self.assertEqual(self.ranks_in(report, "stray-context"), [3])
        self.assertEqual(self.ranks_in(report, "growth"), [2])

    def test_torchruns_agents_are_no_ranks(self):
        job = self.submit_recipe(f"{TORCHRUN} train.py --stray 3")
        self.output(job)
        report = self.report(f"trace-{job}.0")
        self.assert_whole(report)
        self.assertEqual(self.places(report), self.FOUR)
        self.assertEqual([one["rank"] for one in report["processes"]], [0, 1, 2, 3, None, None])
        self.assertEqual(self.blamed(report), [("stray-context", "too early")])

    def test_the_workers_that_a_task_spawns_go_by_pid_and_host(self):
        job = self.submit_recipe("python spawn.py")
        output = self.output(job)
        report = self.report(f"trace-{job}.0")
        self.assert_whole(report)
        self.assertEqual([one["rank"] for one in self.workers(report)], [None] * 4)
        self.assertEqual(self.blamed(report), [("stray-context", "too early")])
        self.assertIn(f"(pid {report['findings'][0]['pids'][0]} on node2)", output)

    def test_a_task_whose_spawned_workers_left_no_trace_is_missed(self):
        task = "sh -c 'test $SLURM_PROCID = 1 || exec python spawn.py'"
        self.output(self.submit_recipe(task, tasks=2))
        (trace,) = self.here.glob("trace-*")
        self.assertEqual(self.report(trace)["gaps"], ["there is no trace of Slurm task 1"])

    def test_a_batch_script_and_a_lone_task_are_no_ranks(self):
        job = self.submit_lines(
            "vramtrace run -o script -- python train.py",
            "srun -N1 -n1 vramtrace run -o task -- python train.py",
        )
        self.output(job)
        for trace in ("script", "task"):
            self.assertEqual(self.places(self.report(trace)), [(None, "node1", [0])])

    def test_tasks_that_see_one_gpu_each_are_healthy(self):
        script = recipe("Slurm").replace("--gpus-per-node=8", "--gpus-per-task=1")
        job = self.submit(script, "--nodes=1", "--ntasks-per-node=2")
        self.assertIn("no problems in 2 processes", self.output(job))
        report = self.report(f"trace-{job}.0")
        self.assertEqual(self.places(report), [(0, "node1", [0]), (1, "node1", [1])])
        self.assertEqual(report["findings"], [])


class SlurmSteps(RecipeTest):
    def test_two_sruns_are_two_runs(self):
        job = self.submit_lines(
            "srun vramtrace run -- python train.py --leak 1",
            "srun vramtrace run -- python train.py",
        )
        self.assertEqual(self.output(job).count("To see this again"), 2)
        first, second = (self.report(f"vramtrace-{job}.{step}") for step in (0, 1))
        self.assertEqual(self.ranks_in(first, "growth"), [1])
        self.assertEqual(self.places(second), [(0, "node1", [0]), (1, "node2", [0])])
        self.assertEqual(second["findings"], [])

    def test_around_srun_and_a_host_that_is_lost(self):
        self.output(self.submit_lines("vramtrace run -o trace -- srun python train.py --leak 1"))
        report = self.report("trace")
        self.assert_whole(report)
        self.assertEqual(self.ranks_in(report, "growth"), [1])
        shutil.rmtree(next(self.here.glob("trace/node2-*")))
        self.command("vramtrace", "check", "trace", status=1)

    def test_each_element_of_an_array_has_its_trace(self):
        command = "python train.py --leak $SLURM_ARRAY_TASK_ID"
        self.output(self.submit_recipe(command, "--array=1-2", nodes=1, tasks=2))
        reports = [self.report(trace) for trace in self.here.glob("trace-*")]
        self.assertEqual([len(self.workers(report)) for report in reports], [2, 2])
        self.assertEqual(sorted(map(self.blamed, reports)), [[], [("growth", "kept")]])


class SlurmEndings(RecipeTest):
    def assert_stopped(self, job, state):
        self.assertIn("Memory grows by 8.0 MiB a step", self.output(job, state))
        report = self.report(f"trace-{job}.0")
        self.assertEqual(report["gaps"], [])
        self.assertEqual(self.blamed(report), [("growth", "kept")])
        self.assertEqual([one["loop"]["steps"] for one in self.workers(report)], [60, 60])
        text = self.text(f"trace-{job}.0")
        self.assertIn("killed by signal 15", text)
        self.assertNotIn("the first", text)

    def test_scancel_blames_no_rank(self):
        job = self.submit_recipe("python train.py --leak 1 --stay")
        self.wait_for_training()
        self.ask("scancel", job)
        self.assert_stopped(job, "CANCELLED")

    def test_nor_does_the_time_limit(self):
        job = self.submit_recipe("python train.py --leak 1 --stay")
        self.wait_for_training()
        self.ask("scontrol", "update", f"job={job}", "TimeLimit=1")
        self.assert_stopped(job, "TIMEOUT")

    def test_a_rank_that_is_killed_fails_the_job_with_its_own_signal(self):
        self.environment["SLURM_KILL_BAD_EXIT"] = "1"
        job = self.submit_recipe("python train.py --die 2 --stay", tasks=2)
        self.assertIn("killed by signal 9", self.output(job, "FAILED"))
        self.assertRegex(self.text(f"trace-{job}.0"), "rank 2 was (probably )?the first")

    def requeue(self, job):
        self.wait_for_training()
        self.ask("scontrol", "requeue", job)
        self.wait_until(lambda: self.ask("squeue", "-h", "-o%t") == "PD")
        self.ask("scontrol", "update", f"job={job}", "StartTime=now")
        return self.output(job)

    def test_a_requeued_job_reports_its_last_attempt(self):
        job = self.submit_recipe("python train.py --stay")
        self.assertIn("no problems in 2 processes", self.requeue(job))
        self.assert_whole(self.report(f"trace-{job}.1"))
        self.assertIn("killed by signal 15", self.text(f"trace-{job}.0"))

    def test_and_does_not_join_the_first_in_one_directory(self):
        job = self.submit_lines("srun vramtrace run -o trace -- python train.py --stay")
        self.requeue(job)
        self.assertEqual(len(self.report("trace")["processes"]), 2)
        self.assertIn("no problems in 2 processes", self.text(f"trace-{job}.0-restart1"))


if __name__ == "__main__":
    main()
