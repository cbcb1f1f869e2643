"""Verdicts, headlines and roles that a sample's marks cannot express, on real PyTorch."""

import csv
import io
import re
import textwrap
import unittest

from scratch import CACHE, MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest

TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2".split()
RANKS = """
import os, torch.distributed as dist
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
"""


class JobTest(ScratchTest):
    python = TORCH_PYTHON

    def write(self, name, *parts):
        (self.here / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(textwrap.dedent(part) for part in parts)
        (self.here / name).write_text("import torch; from torch import nn" + text)

    def record(self, *parts, gpus=1, launcher=(), status=0, trace="trace"):
        self.write("test_job.py", *parts)
        run = [VRAMTRACE, "run", "--simulate", str(gpus), "-o", trace, "--"]
        variables = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "DS_ACCELERATOR": "cuda"}
        variables["TRITON_CACHE_DIR"] = str(self.here)
        return self.command(*run, self.python, *launcher, "test_job.py", status=status, **variables)

    def problems(self, *options):
        findings = self.report("trace", *options)["findings"]
        return [finding for finding in findings if finding["severity"] != "note"]

    def roles(self, moment):
        roles = self.report("trace")["processes"][0]["gpus"][0][moment]["tensor_roles"]
        return {role: size // MIB for role, size in roles.items()}

    def text(self, *words, status=0):
        return self.command(VRAMTRACE, *words, status=status).stdout


class TorchCauses(JobTest):
    def test_two_leaks_in_a_trainer_are_suppressed_one_by_one(self):
        self.write(
            "site-packages/trainer.py",
            """
            def train(model, images=[], metrics=[]):
                for step in range(60):
                    model(torch.randn(64, 64, device="cuda")).sum().backward()
                    images.append(torch.zeros(2 << 20, device="cuda"))
                    metrics.append(torch.zeros(1 << 20, device="cuda"))
            """,
        )
        self.record("""
            import sys; sys.path.insert(0, "site-packages"); import trainer
            trainer.train(nn.Linear(64, 64).cuda())
        """)
        for rule, rates in ("oom", [8, 4]), ("growth trainer.py:5", [4]), ("* trainer.py:6", [8]):
            (self.here / "rules").write_text(rule)
            found = self.problems("--suppress", "rules")
            self.assertEqual([one["figures"]["bytes_per_step"] / MIB for one in found], rates)

    def test_notes_are_capped_for_display_and_after_suppression(self):
        keep = "    kept.append(torch.zeros(1, device='cuda'))\n"
        self.record(f"\nkept = []\nfor step in range(20):\n{keep * 5}")
        self.assertEqual(len(self.report("trace")["findings"]), 5)
        self.assertIn("--json has 2 more notes", self.text("report", "trace"))
        (self.here / "rules").write_text("growth test_job.py:4\ngrowth test_job.py:5")
        shown = self.text("report", "trace", "--suppress", "rules")
        self.assertEqual(re.findall(r"job.py:(\d) \(allocated", shown), ["6", "7", "8"])

    def test_a_workspace_for_each_stream_is_named_where_pytorch_keeps_one(self):
        run = self.record("""
            layer, x = nn.Linear(256, 256, device="cuda"), torch.ones(8, 256, device="cuda")
            for call in range(30):
                with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
                    layer(x).sum().item()
            print(torch.cuda.memory_allocated())
        """)
        found = self.problems()
        self.assertEqual(len(found), int(run.stdout) > 64 * MIB)
        for finding in found:
            self.assertEqual((finding["kind"], finding["site"]["line"]), ("growth", 5))
            self.assertIn("cuBLAS workspace for each stream", finding["fix"])

    def test_a_gradient_with_its_graph_is_one_leak(self):
        self.record("""
            model = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1)).cuda()
            for step in range(40):
                x = torch.randn(1024, 1024, device="cuda", requires_grad=True)
                model(x).sum().backward(create_graph=True)
                model.zero_grad()
        """)
        self.assertEqual([finding["site"]["line"] for finding in self.problems()], [5])

    def test_a_periodic_leak_has_its_rate_whichever_step_is_the_last(self):
        for steps in 51, 52, 55:
            job = f"""
                model, kept = nn.Linear(64, 2560).cuda(), []
                for step in range({steps}):
                    output = model(torch.randn(1024, 64, device="cuda"))
                    output.sum().backward()
                    if step % 5 == 0:
                        kept.append(output.detach())
            """
            text = self.record(job, trace=str(steps)).stderr
            self.assertIn("That is 10.0 MiB every 5 steps", " ".join(text.split()))
            (finding,) = self.report(str(steps))["findings"]
            self.assertEqual(finding["figures"]["steps"], steps)
            self.assertAlmostEqual(finding["figures"]["bytes_per_step"] / MIB, 2, delta=0.05)

    def test_models_that_graphs_keep_are_copies_though_some_buffers_go(self):
        self.record("""
            def fold():
                blocks = [nn.Sequential(nn.Linear(2048, 2048), nn.BatchNorm1d(2048)) for _ in "abc"]
                model = nn.Sequential(*blocks, nn.Linear(2048, 1)).cuda()
                for step in range(3):
                    model(torch.randn(8, 2048, device="cuda")).sum().backward()
                return model(torch.randn(8, 2048, device="cuda")).mean()
            scores = []
            for k in range(4):
                scores.append(fold())
        """)
        (finding,) = self.problems()
        self.assertEqual((finding["cause"], finding["site"]["line"]), ("copies", 4))
        self.assertEqual(finding["figures"]["copies"], 4)


class TorchRerunCells(JobTest):
    python = CACHE / "notebook/bin/python"

    def test_out_keeps_the_model_of_each_run(self):
        self.record("""
            from IPython.core.interactiveshell import InteractiveShell
            shell = InteractiveShell.instance()
            BUILD = "import torch; net = torch.nn.Linear(8192, 8192, device='cuda')\\nnet.eval()"
            for rerun in range(4):
                shell.run_cell(BUILD, store_history=True)
                shell.run_cell("net(torch.ones(8192).cuda()).sum().item(); del net")
        """)
        (finding,) = self.problems()
        self.assertIn("3 earlier copies are still held", finding["summary"])
        self.assertEqual(finding["keeper"]["path"], "Out[*]")
        self.assertIn("%reset -f out", finding["fix"])


class TorchHeadlines(JobTest):
    def test_the_peak_is_one_number_everywhere(self):
        self.record("""
            torch.zeros(4 << 30, dtype=torch.uint8, device="cuda")
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.zeros(3 << 30, dtype=torch.uint8, device="cuda")
        """)
        peak = "7.3 GiB"  # Both tensors' segments, and the context.
        self.assertIn(f"Peak on GPU 0 (cuda:0): {peak}", self.text("report", "trace"))
        self.assertIn(f"{peak} before, {peak} after", self.text("diff", "trace", "trace"))
        self.assertRegex(self.text("top", "trace", "--once"), peak + " +exit 0")
        check = self.text("check", "trace", "--max-peak", "6GiB", status=1)
        self.assertIn(f"the peak of {peak}", check)
        (gpu,) = self.report("trace")["processes"][0]["gpus"]
        self.assertEqual(gpu["peak"]["tensor_bytes"], 4 << 30)

    def test_check_fails_only_a_job_that_died_before_its_first_step(self):
        for steps, when, status in (0, " before its first step;", 1), (3, ";", 0):
            job = f"""
                model = nn.Sequential(*[nn.Linear(8, 8, device="cuda") for _ in range(8)])
                for step in range({steps}):
                    model(torch.ones(8, device="cuda")).sum().backward()
                raise FileNotFoundError("train.bin")
            """
            self.record(job, status=1, trace=str(steps))
            first_line = self.text("check", str(steps), status=status).split("\n")[0]
            self.assertIn(f"the job failed: it exited with 1{when}", first_line)
            self.assertNotIn("no problems", first_line)
            self.assertEqual(self.report(str(steps))["processes"][0]["exit_status"], 1)

    def test_the_rank_that_failed_first_is_named(self):
        job = """
            import time
            nn.Linear(8, 8).cuda()
            dist.barrier()
            time.sleep(600) if rank == 0 else exit(3)
        """
        run = self.record(RANKS, job, gpus=2, launcher=TORCHRUN, status=1)
        self.assertIn("rank 1 was the first, and exited with 3", run.stderr)

    def test_a_killed_job_is_not_all_clear(self):
        self.record("\nimport os; torch.ones(1).cuda(); os.kill(os.getpid(), 9)", status=-9)
        self.assertIn("killed by signal 9 before", self.text("check", "trace", status=1))

    def test_pytorch_is_known_wherever_it_is_installed(self):
        job = """
            print(torch.__version__)
            nn.Linear(8, 8).cuda()
        """
        self.record(job)
        link = """
            import importlib.util, os
            os.mkdir("checkout")
            (folder,) = importlib.util.find_spec("torch").submodule_search_locations
            os.symlink(folder, "checkout/torch")
        """
        self.command(self.python, "-c", textwrap.dedent(link))
        self.environment["PYTHONPATH"] += f":{self.here / 'checkout'}"
        self.record(job, trace="moved")
        for trace in "trace", "moved":
            (line,) = self.report(trace)["processes"][0]["gpus"][0]["peak"]["sites"]
            self.assertEqual(line["site"]["file"], str(self.here / "test_job.py"))
        self.assertIn("checkout/torch", line["via"]["file"])


class TorchMarks(JobTest):
    def test_steps_are_exact_for_each_shape_of_loop(self):
        model = """
            import ctypes
            from torch.utils.checkpoint import checkpoint
            layers = [nn.Linear(8, 8).cuda() for _ in range(3)]
            relu, x = nn.ReLU(), torch.ones(8, device="cuda", requires_grad=True)
            for step in range(23):
        """.rstrip(" ")
        loops = [
            "with torch.no_grad(): layers[0](x)",
            "[relu(layer(x)) for layer in layers]",
            "[nn.Identity()(0) for image in range(5)]; layers[0](x)",
            f"layers[0](x).sum().backward()\n{' ' * 16}layers[1](x).sum().backward()",
            "checkpoint(nn.Sequential(*layers), x, use_reentrant=True).sum().backward()",
            "sum(torch.autograd.grad(x[i] ** 3, x, create_graph=True)[0] for i in (0, 1))"
            "[0].backward()",
            "[layers[0](x).sum().backward() for _ in range(4)]; ctypes.CDLL(None).vramtrace_step()",
        ]
        for number, loop in enumerate(loops):
            with self.subTest(loop):
                self.record(f"{model}{' ' * 16}{loop}", trace=str(number))
                self.assertEqual(self.report(str(number))["processes"][0]["loop"]["steps"], 23)

    def test_marks_are_exported_in_order(self):
        self.record("""
            import ctypes
            api, model = ctypes.CDLL(None), nn.Sequential(nn.Linear(8, 8), nn.Tanh()).cuda()
            api.vramtrace_scope_begin(b"warm-up")
            model(torch.ones(8).cuda()).sum().backward()
            api.vramtrace_scope_end()
        """)
        rows = csv.DictReader(
            io.StringIO(self.text("export", "trace", "--format", "csv", "-o", "-"))
        )
        marks = [f"{row['kind']} {row['line']}" for row in rows if row["event"] == "mark"]
        self.assertEqual(
            marks, ["scope 4", "model_call 5", "backward 5", "backward_end 5", "scope_end 6"]
        )


class ShardedTest(JobTest):
    """Two ranks share 16 layers of 16 MiB each, in float32."""

    def train(self, wrap, step):
        job = f"""
            model = nn.Sequential(*[nn.Linear(2048, 2048, bias=False) for _ in range(16)])
            {wrap}
            for step in range(6):
                {step}
            dist.destroy_process_group()
        """
        self.record(RANKS, job, gpus=2, launcher=TORCHRUN)
        self.assertEqual(self.problems(), [])
        return self.roles("end")


class TorchRoles(ShardedTest):
    def expect_shards(self, wrap):
        roles = self.train(
            f"from torch.distributed import fsdp; {wrap}; "
            "adam = torch.optim.Adam(model.parameters())",
            "adam.zero_grad(); model(torch.ones(8, 2048).cuda()).sum().backward(); adam.step()",
        )
        expected = {"parameters": 128, "gradients": 128, "optimizer_state": 256, "other": 0}
        self.assertEqual({role: roles[role] for role in expected}, expected)

    def test_fsdp_1(self):
        policy = "auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy({nn.Linear})"
        self.expect_shards(f"model = fsdp.FullyShardedDataParallel(model.cuda(), {policy})")

    def test_fsdp_2(self):
        self.expect_shards("[fsdp.fully_shard(part) for part in (*model, model)]")

    def test_parameters_that_a_model_makes_itself(self):
        self.record("""
            class Scale(nn.Module):
                def __init__(self):
                    super().__init__()
                    weight = torch.ones(4 << 20, device="cuda")
                    self.weight = nn.Parameter(weight)
                def forward(self, x):
                    return x * self.weight
            model = Scale()
            model(2)
        """)
        self.assertEqual(self.roles("end")["parameters"], 16)


class Libraries(ShardedTest):
    python = CACHE / "trainers/bin/python"
    LORA = """
        from peft import LoraConfig, get_peft_model
        def adapt(count, rank):
            options = dict(bias=False, device="cuda", dtype=torch.bfloat16)
            layers = nn.Sequential(*[nn.Linear(4096, 4096, **options) for _ in range(count)])
            return get_peft_model(layers, LoraConfig(r=rank, target_modules=r"\\d+"))
    """

    def zero(self, stage):
        config = {"train_micro_batch_size_per_gpu": 8, "bf16": {"enabled": True}}
        config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 1000}
        adam = "torch.optim.Adam(model.parameters())"
        roles = self.train(
            "import deepspeed; "
            f"model = deepspeed.initialize(None, model, {adam}, config={config})[0]",
            "model.backward(model(torch.ones(8, 2048).bfloat16().cuda()).sum()); model.step()",
        )
        self.assertEqual(roles["other"], 0)
        self.assertGreaterEqual(roles["optimizer_state"], 128)  # Half of the weights in float32.
        return roles["parameters"]

    def test_zero_2_keeps_all_weights_in_bfloat16(self):
        self.assertEqual(self.zero(2), 128)

    def test_zero_3_keeps_half_of_them(self):
        self.assertEqual(self.zero(3), 64)

    def test_adapters_are_parameters(self):
        job = """
            model = adapt(4, 256)
            model(torch.ones(8, 4096).bfloat16().cuda()).sum().backward()
            print(sum(weight.nbytes for weight in model.parameters()) >> 20)
        """
        run = self.record(self.LORA, job)
        roles = self.roles("peak")
        self.assertEqual((roles["parameters"], roles["other"]), (int(run.stdout), 0))

    def test_setting_adapters_up_is_no_growth_whose_code_it_is(self):
        job = """
            adapt(100, 32)(torch.ones(32768, 4096, device="cuda", dtype=torch.bfloat16))
        """
        self.record(self.LORA, job, status=1)
        for options in [], ["--user-code", "site-packages/peft"]:
            findings = self.report("trace", *options)["findings"]
            self.assertEqual([(one["kind"], one["cause"]) for one in findings], [("oom", "full")])

    def test_a_failure_that_pytest_expects_passes_check(self):
        job = """
            import pytest
            def test_too_large():
                with pytest.raises(torch.OutOfMemoryError):
                    nn.Linear(1 << 20, 1 << 20, device="cuda")
        """
        self.record(job, launcher=["-m", "pytest"])
        self.assertIn("Handled running out", self.text("check", "trace"))


if __name__ == "__main__":
    unittest.main()
