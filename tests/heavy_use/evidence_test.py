"""A report says no more than its trace shows, and shows nothing that it should not."""

import os
import secrets
import shlex
import shutil
import subprocess
import time
import unittest

from jobs import HEALTHY, LEAKY, JobTest
from scratch import BUILD, TORCH_PYTHON, VRAMTRACE

MANY_STACKS = BUILD / "tests/bin/many_stacks"
UNREAD = "the trace is damaged, or a folder of it is missing or unreadable"
AS_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []


class IncompleteTraces(JobTest):
    def record_healthy_then_leaky(self):
        commands = self.script("good.py", HEALTHY), self.script("bad.py", LEAKY)
        self.record(["sh", "-c", "; ".join(map(shlex.join, commands))])
        return self.folders()[1]

    def assert_no_all_clear(self, reason, *prefix):
        text = self.command(*prefix, VRAMTRACE, "check", "trace", status=1).stdout
        self.assertIn("nothing found in the part that was recorded", text)
        self.assertIn(f"check failed: {reason}", text)
        text = self.command(*prefix, VRAMTRACE, "check", "trace", "--allow-partial").stdout
        self.assertTrue(text.endswith("check passed on the part that was recorded\n"), text)

    def test_a_whole_trace_passes(self):
        self.record(self.script("good.py", HEALTHY))
        text = self.command(VRAMTRACE, "check", "trace").stdout
        self.assertIn("no problems", text)
        self.assertTrue(text.endswith("check passed\n"))
        self.assertEqual(self.report("trace")["gaps"], [])

    def test_recording_that_stopped(self):
        job = """
            import resource
            take()
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
            for size in range(1, 50000): runtime.cudaFree(take(size))
        """
        self.record(self.script("job.py", job))
        self.assertEqual(self.report("trace")["gaps"], ["recording stopped before the job did"])
        text = self.command(VRAMTRACE, "check", "trace", "--fail-on", "none", status=1).stdout
        self.assertIn("check failed: recording stopped", text)

    def test_a_folder_that_cannot_be_read(self):
        folder = self.record_healthy_then_leaky()
        folder.chmod(0)
        self.addCleanup(folder.chmod, 0o700)
        self.assert_no_all_clear(UNREAD, *AS_USER)

    def test_a_process_that_could_make_no_folder(self):
        good, bad = (
            shlex.join(self.script(*one)) for one in (("good.py", HEALTHY), ("bad.py", LEAKY))
        )
        job = f"{good}; chmod 500 trace; {bad}; chmod 700 trace"
        self.command(*AS_USER, *self.recorded(["sh", "-c", job]))
        self.assert_no_all_clear(UNREAD)
        self.assertIn(
            "a process was not recorded: cannot create", self.report("trace")["warnings"][0]
        )

    def test_a_process_that_outlives_the_command_passes_only_so_far(self):
        job = """
            import os, sys
            ready, told = os.pipe()
            if os.fork() == 0:
                take(); os.write(told, b"."); sys.stdin.read()
            else: os.read(ready, 1)
        """
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.start(self.recorded(self.script("job.py", job)), **pipes).wait()
        text = self.command(VRAMTRACE, "check", "trace").stdout
        self.assertTrue(text.endswith("check passed so far\n"), text)

    def test_a_folder_whose_files_were_not_copied(self):
        folder = self.record_healthy_then_leaky()
        shutil.rmtree(folder)
        folder.mkdir()
        self.assert_no_all_clear(UNREAD)
        folder.rmdir()
        self.assert_no_all_clear(UNREAD)
        folder.symlink_to("nowhere")
        self.assert_no_all_clear(UNREAD)

    def test_a_folder_far_down_is_read(self):
        far = self.here / "trace/node2/scratch/me/runs/7/trace"
        folder = self.record_healthy_then_leaky()
        far.mkdir(parents=True)
        shutil.move(folder, far)
        text = self.command(VRAMTRACE, "check", "trace", status=1).stdout
        self.assertIn("check failed: growth at bad.py:2", text)

    def test_ranks_that_are_missing(self):
        job = shlex.join(self.script("good.py", HEALTHY))
        second = f"CUDA_VISIBLE_DEVICES=1 {job}"
        self.record(["sh", "-c", f"export WORLD_SIZE=3; RANK=1 {job}; RANK=2 {second}"])
        self.assert_no_all_clear("there is no trace of rank 0")

    def test_a_running_job_passes_only_so_far(self):
        job = self.script("good.py", HEALTHY + "\nprint(flush=True); input()")
        process = self.start(self.recorded(job), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        text = self.command(VRAMTRACE, "check", "trace").stdout
        self.assertIn("nothing found so far", text)
        self.assertTrue(text.endswith("check passed so far\n"))
        print(file=process.stdin, flush=True)
        process.wait()


class CrowdedStacks(JobTest):
    def blamed(self, *options):
        self.record([MANY_STACKS, "100000", "1", "faults"], *options)
        report = self.report("trace")
        self.assertEqual(report["gaps"], [])
        self.assertIn("later ones were shortened", " ".join(report["warnings"]))
        return {
            finding["kind"]: finding["site"]["source"].split("// ")[-1]
            for finding in report["findings"]
            if finding["severity"] != "note"
        }

    def test_later_faults_keep_their_lines(self):
        expected = {"growth": "The leak.", "stray-context": "The stray context."}
        self.assertEqual(self.blamed(), expected)

    def test_code_that_is_made_without_end(self):
        job = """
            for number in range(30000):
                exec(compile("runtime.cudaFree(take(512))", f"<made {number}>", "exec"))
        """
        job = self.script("job.py", job)
        with (self.here / "job.py").open("a") as file:
            print(LEAKY, file=file)
        self.record(job, "--max-size", "4MiB")
        report = self.report("trace")
        self.assertEqual(report["gaps"], [])
        self.assertIn("later ones were shortened", " ".join(report["warnings"]))
        leak = report["findings"][0]
        self.assertEqual((leak["kind"], leak["site"]["source"]), ("growth", LEAKY))


class TorchCrowdedStacks(JobTest):
    def test_a_leak_after_a_recursive_model(self):
        job = """
            import random, torch
            random.seed(1)
            leaf = torch.ones(4, device="cuda")
            def encode(size):
                if size == 1: return leaf + 1
                half = random.choice([1, size - 1])
                left = encode(half)
                right = encode(size - half)
                return left * right
            for _ in range(500): encode(60)
            kept = []
            for _ in range(50):
                kept.append(torch.zeros(1 << 20, device="cuda"))
        """
        self.script("tree.py", job)
        self.record([TORCH_PYTHON, "tree.py"])
        text = self.command(VRAMTRACE, "check", "trace", status=1).stdout
        self.assertIn("later ones were shortened", text)
        self.assertTrue(text.endswith("\n\ncheck failed: growth at tree.py:14\n"), text)


class EditedSources(JobTest):
    PAUSE = "\nprint(flush=True); input()"

    def edit_during(self, command, name, seconds, keeps_time=False):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start(command, **pipes)
        process.stdout.readline()
        time.sleep(seconds)
        path = self.here / name
        path.write_text("rate = 1\nepochs = 2\n" + path.read_text())
        if keeps_time:
            os.utime(path, (1, 1))
        print(file=process.stdin, flush=True)
        process.wait()
        report = self.report("trace")
        return report["findings"][0]["site"]["source"], " ".join(report["warnings"])

    def test_the_script_that_ran_is_quoted(self):
        job = self.script("train.py", LEAKY + self.PAUSE)
        self.assertEqual(self.edit_during(self.recorded(job), "train.py", 2), (LEAKY, ""))

    def test_and_a_module_of_it(self):
        self.script("model.py", LEAKY + self.PAUSE)
        job = self.script("train.py", "import model")
        self.assertEqual(self.edit_during(self.recorded(job), "model.py", 4), (LEAKY, ""))

    def test_without_the_launcher_the_change_is_told(self):
        preload = [f"LD_PRELOAD={BUILD}/lib/libvramtrace.so", "VRAMTRACE_OUTPUT=trace"]
        job = self.script("train.py", LEAKY + self.PAUSE)
        command = [VRAMTRACE, "simulate", "--", "env", *preload, *job]
        source, warnings = self.edit_during(command, "train.py", 0.1, keeps_time=True)
        self.assertEqual(source, "")
        self.assertIn("train.py changed after the job started, so its lines are not", warnings)

    def test_a_forked_worker_has_the_code_of_its_parent(self):
        job = f"""
            import os, time
            time.sleep(0.1); open("train.py", "a").write("# edited"); time.sleep(0.1)
            if os.fork() == 0:
                {LEAKY}
            else: os.wait()
        """
        self.record(["sh", "-c", shlex.join(self.script("train.py", job))])
        self.assertIn("train.py changed after", " ".join(self.report("trace")["warnings"]))

    def test_a_package_that_the_job_installs_is_no_edit(self):
        job = f"""
            import time
            time.sleep(0.1)
            open("site-packages/fresh.py", "w").write("from gpu import *\\n{LEAKY}")
            import fresh
        """
        self.record(self.script("train.py", job))
        report = self.report("trace")
        self.assertIn(LEAKY, [site["source"] for site in report["findings"][0]["stack"]])
        self.assertEqual(report["warnings"], [])


class SharedReports(JobTest):
    def outputs(self, *options):
        """Every file that is made for others to read, but the page's packed timelines."""
        text = self.command(VRAMTRACE, "report", "trace", "--html", "page", *options).stdout
        text += str(self.report("trace", *options))
        for kind in ("csv", "perfetto"):
            self.command(VRAMTRACE, "export", "trace", "--format", kind, "-o", kind, *options)
        files = ((self.here / name).read_text("latin-1") for name in ("page", "csv", "perfetto"))
        return text + "".join(files)

    def test_a_token_in_a_line_or_the_command_is_masked(self):
        token, signature = "hf_" + secrets.token_hex(17), secrets.token_hex(4)
        job = self.script("train.py", f'def main(login):\n    {LEAKY}\nmain("{token}")')
        self.record([*job, f"https://host/data?sig={signature}"])
        text = self.outputs()
        self.assertIn('main("***")', text)
        self.assertIn("data?sig=***", text)
        self.assertNotIn(token, text)
        self.assertNotIn(signature, text)

    def test_redact_leaves_out_the_source_and_the_command_and_keeps_the_findings(self):
        self.record([*self.script("train.py", LEAKY), "--project=bluebird"])
        plain, redacted = self.outputs(), self.outputs("--redact")
        for private in ("# the leak", "bluebird", "runtime.cudaMalloc"):
            self.assertIn(private, plain)
            self.assertNotIn(private, redacted)
        (leak,) = self.report("trace", "--redact")["findings"]
        self.assertEqual((leak["kind"], leak["site"]["line"]), ("growth", 2))


if __name__ == "__main__":
    unittest.main()
