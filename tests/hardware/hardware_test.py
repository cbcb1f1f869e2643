"""Where real CUDA is less kind than one would think. The simulator plays each part.

The programs are model-written and model-labelled.
"""

import itertools
import json
import pickle
import sys
import textwrap
import unittest

from scratch import BUILD, MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest

GIB = 1 << 30
DRIVER = """
    import ctypes as c, os, sys, time
    cu = c.CDLL("libcuda.so.1")
    def new(call, *arguments):
        made = c.c_void_p()
        if error := call(c.byref(made), *arguments):
            sys.exit(f"CUDA error {error}")
        return made
    def start():
        cu.cuInit(0)
        cu.cuCtxSetCurrent(new(cu.cuDevicePrimaryCtxRetain, 0))
    def take(mebibytes):
        block = new(cu.cuMemAlloc_v2, c.c_size_t(mebibytes << 20))
        cu.cuMemsetD8_v2(block, 0, c.c_size_t(1))
    def launch(module):
        kernel = new(cu.cuModuleGetFunction, module, b"kernel")
        return cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
"""


class DifferenceTest(ScratchTest):
    python = sys.executable

    def record(self, job, memory="16GiB", status=0, words=(), gpus=1, kernel="10us", **settings):
        """Returns the findings above a note. The words of `settings` follow VRAMTRACE_SIM_."""
        (self.here / "driver.py").write_text(textwrap.dedent(DRIVER))
        (self.here / "job.py").write_text(textwrap.dedent(job))
        self.command("rm", "-rf", "trace")
        variables = {f"VRAMTRACE_SIM_{name}": str(value) for name, value in settings.items()}
        simulate = ["simulate", "--gpus", str(gpus), "--memory", memory, "--kernel-time", kernel]
        run = [VRAMTRACE, "run", "--no-report", "-o", "trace", "--", self.python, *words, "job.py"]
        variables |= {"LIBRARIES": str(BUILD / "tests/lib"), "GLOO_SOCKET_IFNAME": "lo"}
        variables["LEDGER"] = str(BUILD / "lib/vramtrace/simulator/ledger")
        self.output = self.command(
            VRAMTRACE, *simulate, "--", *run, status=status, **variables
        ).stdout
        self.json = self.report("trace", "--user-code", "*/job.py")
        self.text = self.command(VRAMTRACE, "report", "trace").stdout
        self.gpus = [gpu for process in self.json["processes"] for gpu in process["gpus"]]
        for gpu in self.gpus:
            self.assertLessEqual(gpu["max_total_bytes"], gpu["capacity_bytes"])
        return [one for one in self.json["findings"] if one["severity"] != "note"]

    def only(self, findings, kind, cause, words):
        (found,) = [one for one in findings if one["kind"] == kind]
        self.assertEqual(found["cause"], cause, self.text)
        self.assertIn(words, found["site"]["source"])
        return found


class DriverDifferences(DifferenceTest):
    def test_modules_that_fill_the_gpu(self):
        job = """
            from driver import *
            start()
            for step in range(1000):
                launch(new(cu.cuModuleLoadData, b"image"))
        """
        findings = self.record(job, "8GiB", status=1, MODULE_SIZE=64 * MIB)
        leak = self.only(findings, "growth", "modules", "cuModuleLoadData")
        self.assertEqual(leak["figures"]["count"], (8192 - 343) // 64)
        failure = self.only(findings, "oom", "growth", "cuModuleLoadData")
        self.assertIn("a module did not fit", failure["summary"])
        self.assertIn("1 problem in", self.text)

    def test_modules_that_are_loaded_first_or_unloaded_are_no_leak(self):
        job = """
            from driver import *
            start()
            for step in range(1200):
                module = new(cu.cuModuleLoadData, b"image")
                launch(module)
                if step >= 300:
                    cu.cuModuleUnload(module)
                cu.cuCtxSynchronize()
        """
        self.record(job, MODULE_SIZE=2 * MIB)
        self.assertEqual(self.json["findings"], [])

    def test_bytes_that_nothing_explains(self):
        job = """
            from driver import *
            start()
            module = new(cu.cuModuleLoadData, b"image")
            for step in range(1, 41):
                cu.cuCtxSetLimit(0, c.c_size_t(step * 1024))
                launch(module)
                time.sleep(0.02)
        """
        leak = self.only(self.record(job), "growth", "unattributed", "cuCtxSetLimit")
        self.assertEqual(leak["bytes"], 39 * 108 * 2048 * 1024)

    def test_any_call_can_run_out(self):
        calls = {
            "new(cu.cuStreamCreate, 0)": "a stream",
            "new(cu.cuEventCreate, 0)": "an event",
            "sys.exit(cu.cuCtxSetLimit(0, c.c_size_t(8192)) // 2)": "the new limit",
            "new(cu.cuKernelGetFunction, kernel)": "a module",
        }
        sizes = dict.fromkeys(["STREAM_SIZE", "EVENT_SIZE", "MODULE_SIZE"], 4 * MIB)
        for call, thing in calls.items():
            job = f"""
                from driver import *
                start()
                library = new(cu.cuLibraryLoadData, b"image", None, None, 0, None, None, 0)
                kernel = new(cu.cuLibraryGetKernel, library, b"kernel")
                take(1024 - 344)
                {call}
            """
            failure = self.only(self.record(job, "1GiB", 1, **sizes), "oom", "full", call)
            self.assertIn(f"{thing} did not fit", failure["summary"])
            self.assertEqual("lower limit" in failure["fix"], "SetLimit" in call)

    def test_a_graph_that_does_not_fit(self):
        job = """
            from driver import *
            start()
            take(10 << 10)
            stream, graph = new(cu.cuStreamCreate, 1), c.c_void_p()
            cu.cuStreamBeginCapture_v2(stream, 0)
            for _ in range(3):
                cu.cuMemFreeAsync(new(cu.cuMemAllocAsync, c.c_size_t(8 << 30), stream), stream)
            cu.cuStreamEndCapture(stream, c.byref(graph))
            ready = new(cu.cuGraphInstantiateWithFlags, graph, c.c_ulonglong(0))
            sys.exit(cu.cuGraphLaunch(ready, stream))
        """
        failure = self.only(self.record(job, status=2), "oom", "full", "cuGraphLaunch")
        self.assertIn("a graph's 8.0 GiB did not fit", failure["summary"])

    def test_a_sandbox_that_is_listed_as_one_process(self):
        job = """
            from driver import *
            first, second = os.pipe(), os.pipe()
            if os.fork() == 0:
                os.close(second[1])
                os.read(first[0], 1)
                start()
                take(60 << 10)
                open("taken", "w").close()
                os.read(second[0], 1)
                os._exit(0)
            start()
            take(4 << 10)
            os.write(first[1], b"x")
            while not os.path.exists("taken"):
                time.sleep(0.01)
            take(30 << 10)
        """
        findings = self.record(job, "80GiB", status=1, NVML="gvisor")
        failure = self.only(findings, "oom", "other-process", "take(30")
        self.assertEqual(failure["figures"]["process_bytes"], 4 * GIB + 343 * MIB)
        self.assertEqual(failure["figures"]["other_process_bytes"], 60 * GIB + 343 * MIB)
        self.assertIn("this job's other processes", failure["fix"])
        self.assertIsNone(self.gpus[0]["peak"]["unattributed_bytes"])

    def test_a_leak_in_a_sandbox_is_not_another_process(self):
        job = """
            from driver import *
            start()
            while True:
                cu.cuStreamSynchronize(new(cu.cuStreamCreate, 0))
        """
        findings = self.record(job, "4GiB", status=1, NVML="gvisor", STREAM_SIZE=MIB)
        self.only(findings, "oom", "growth", "cuStreamCreate")

    def test_compiling_is_no_stall(self):
        job = """
            from driver import *
            start()
            for step in range(40):
                time.sleep(0.06)
                launch(new(cu.cuModuleLoadData, b"image"))
        """
        self.record(job)
        self.assertEqual(self.json["findings"], [])

    def test_neither_the_drivers_reserve_nor_the_host_is_another_process(self):
        job = """
            from driver import *
            start()
            take(4 << 10)
            take(10 << 10)
        """
        failure = self.only(self.record(job, status=1, RESERVE=2 * GIB), "oom", "full", "take(10")
        figures = failure["figures"]
        self.assertEqual((figures["other_process_bytes"], figures["capacity_bytes"]), (0, 14 * GIB))
        findings = self.record(job, status=1, RESERVE=8 * GIB, NVML="integrated")
        self.assertIn(
            "shares the host's memory", self.only(findings, "oom", "full", "take(10")["details"][0]
        )

    def test_a_slow_list_of_processes_is_read_less_often(self):
        job = """
            from driver import *
            start()
            take(1)
            time.sleep(4)
        """
        self.record(job, NVML_TIME=200_000_000)
        self.command(VRAMTRACE, "export", "trace", "--format", "csv", "-o", "events.csv")
        readings = (self.here / "events.csv").read_text().count("process_bytes")
        seconds = self.gpus[0]["end"]["seconds"]
        # After the context, after the block, at the end, and then one in 200 times its cost.
        self.assertIn(readings, range(2, 5 + int(seconds / 40)))


class TorchDifferences(DifferenceTest):
    python = TORCH_PYTHON

    def test_a_launch_that_finds_all_memory_in_the_cache(self):
        job = """
            import torch
            x = torch.empty(1024, device="cuda")
            free, _ = torch.cuda.mem_get_info()
            torch.empty(free - (40 << 20), dtype=torch.uint8, device="cuda")
            x.sort()
        """
        findings = self.record(job, "80GiB", status=1, MODULE_SIZE=64 * MIB)
        self.assertIn("empty_cache", self.only(findings, "oom", "held-by-cache", "x.sort()")["fix"])

    def test_time_in_a_copy_that_blocks_is_no_gap(self):
        job = """
            import time, torch
            model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(10))).cuda()
            with torch.no_grad():
                for step in range(30):
                    time.sleep(0.08)
                    batch = torch.zeros(64, 256).cuda()
                    result = model(batch).cpu()
        """
        self.only(self.record(job, kernel="8ms"), "stall", "gaps", "batch =")

    def test_cudnns_search_empties_the_cache(self):
        job = """
            import time, torch
            torch.backends.cudnn.benchmark = True
            model = torch.nn.Conv2d(3, 64, 3).cuda()
            for step in range(40):
                model(torch.randn(16, 3, 200 + step, 200, device="cuda")).relu().mean().backward()
            time.sleep(0.1)
        """
        fix = self.only(self.record(job), "churn", "releases", "model(")["fix"]
        self.assertIn("cudnn.benchmark", fix)
        self.assertNotIn("empty_cache", fix)

    def test_an_nccl_that_is_out_of_sight_connects_late(self):
        for step in (50, 99):
            job = f"""
                import ctypes, os, time, torch
                nccl = ctypes.CDLL(os.environ["LIBRARIES"] + "/libnccl-lazy.so")
                model = torch.nn.Linear(1024, 1024).cuda()
                nccl.start_proxy()
                nccl.connect_peers(24, 6)
                for step in range(100):
                    model(torch.randn(256, 1024, device="cuda")).square().mean().backward()
                    if step == {step}:
                        nccl.connect_peers(56, 10)
                time.sleep(0.1)
            """
            self.assertEqual(self.record(job), [], self.text)
            self.assertEqual(self.gpus[0]["end"]["sites"][0]["libraries"], {"NCCL": 704 * MIB})

    def test_tensors_that_sleep(self):
        job = """
            import ctypes, os, torch
            path = os.environ["LIBRARIES"] + "/libsleeping_allocator.so"
            library = ctypes.CDLL(path)
            allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "take", "give_back")
            pool = torch.cuda.MemPool(allocator._allocator)
            with torch.cuda.use_mem_pool(pool):
                weights = torch.empty(16 << 30, dtype=torch.uint8, device="cuda")
                cache = torch.empty(44 << 30, dtype=torch.uint8, device="cuda")
            for step in range(12):
                library.go_to_sleep()
                torch.empty(50 << 30, dtype=torch.uint8, device="cuda").zero_()
                torch.cuda.empty_cache()
                library.wake_up()
            library.go_to_sleep()
            del cache
            kept = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
            os._exit(0)
        """
        self.assertEqual(self.record(job, "80GiB"), [], self.text)
        (gpu,) = self.gpus
        self.assertEqual(gpu["max_total_bytes"], 60 * GIB + 343 * MIB)
        self.assertEqual((gpu["peak"]["tensor_bytes"], gpu["peak"]["direct_bytes"]), (60 * GIB, 0))
        self.assertEqual([row["bytes"] for row in gpu["end"]["sites"]], [GIB])
        self.assertEqual(gpu["end"]["total_bytes"], GIB + 343 * MIB)
        self.command(VRAMTRACE, "export", "trace", "--format", "pytorch", "-o", "snapshot")
        entries = pickle.loads((self.here / "snapshot").read_bytes())["device_traces"][0]
        signs = {"alloc": 1, "free_completed": -1}
        live = list(
            itertools.accumulate(signs.get(one["action"], 0) * one["size"] for one in entries)
        )
        self.assertEqual((max(live), live[-1]), (60 * GIB, GIB))

    def test_a_server_of_graphs_that_times_each_request(self):
        job = """
            import torch
            model = torch.nn.Linear(256, 256).cuda().requires_grad_(False)
            graphs, marks = {}, []
            for request in range(10000):
                if (size := 1 + request // 500) not in graphs:
                    batch, graph = torch.zeros(size, 256, device="cuda"), torch.cuda.CUDAGraph()
                    model(batch)
                    with torch.cuda.graph(graph):
                        graphs[size] = graph, model(batch).sum()
                graphs[size][0].replay()
                graphs[size][1].item()
                marks.append(torch.cuda.Event(enable_timing=True))
                marks[-1].record()
        """
        self.assertEqual(self.record(job, EVENT_SIZE=1024), [], self.text)
        self.assertIn("10000 events pile up", self.text)

    def test_no_list_of_processes_is_read_under_the_allocators_lock(self):
        job = """
            import json, os, subprocess, torch
            def lists():
                ledger = json.loads(subprocess.check_output(os.environ["LEDGER"]))
                return ledger["processes"][0]["process_lists"]
            torch.empty(1, device="cuda")
            counts = [lists()]
            for size in range(1, 15):
                torch.empty(size << 30, dtype=torch.uint8, device="cuda")
            counts.append(lists())
            try:
                torch.empty(32 << 30, dtype=torch.uint8, device="cuda")
            except torch.OutOfMemoryError:
                print([*counts, lists(), torch.cuda.memory_stats()["num_alloc_retries"]])
        """
        self.record(job)
        first, grown, failed, retries = json.loads(self.output)
        self.assertGreater(retries, 1)
        self.assertEqual(grown, first)
        self.assertGreater(failed, grown, "the error is made once the lock is free")


class TorchRanksThatConnect(DifferenceTest):
    python = TORCH_PYTHON

    def test_buffers_belong_to_their_collective(self):
        job = """
            import os, torch, torch.distributed as dist
            rank = int(os.environ["RANK"])
            torch.cuda.set_device(rank)
            dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
            model = torch.nn.Linear(1024, 1024).cuda()
            for step in range(40):
                model(torch.randn(256, 1024, device="cuda")).square().mean().backward()
                dist.all_reduce(model.weight.grad)
                if step == 20:
                    parts = [torch.empty_like(model.weight) for _ in range(3)]
                    dist.gather(model.weight.detach(), parts if rank == 0 else None)
            torch.ones(1 << 28, device="cuda")
            dist.destroy_process_group()
        """
        torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 3"
        findings = self.record(job, words=torchrun.split(), gpus=3, NCCL_PEER_SIZE=80 * MIB)
        self.assertEqual(findings, [], self.text)
        taken = {
            row["site"]["source"].split("(")[0]: row["libraries"]["NCCL"] // MIB
            for row in self.gpus[0]["peak"]["sites"]
            if "NCCL" in row["libraries"]
        }
        self.assertEqual(
            taken, {"dist.init_process_group": 32, "dist.all_reduce": 96, "dist.gather": 160}
        )


if __name__ == "__main__":
    unittest.main()
