"""Steps, scopes and pools, from Python and from C. The expected sizes are the job's own."""

import json
import os
import sys
import unittest
from dataclasses import asdict
from pathlib import Path

from package import PACKAGE, PackageTest
from scratch import MIB, TORCH_PYTHON, VRAMTRACE

sys.path.insert(0, str(PACKAGE))
import vramtrace

SOURCE = Path(__file__).resolve().parents[2]


class MarksTest(PackageTest):
    def read(self, **options):
        return vramtrace.report(self.here / "trace", **options)

    def figures(self):
        """By scope: its entries, and the MiB that it took and left on its first GPU."""
        return {
            scope.name: (
                scope.count,
                scope.gpus[0].peak_bytes / MIB,
                scope.gpus[0].left_bytes / MIB,
            )
            for scope in self.read().processes[0].scopes
        }


class Scopes(MarksTest):
    JOB = """
        from gpu import *
        import vramtrace
        with vramtrace.scope("before CUDA"):
            pass
        with vramtrace.scope("load"):
            weights = take(100)
        @vramtrace.scope("step")
        def step(size):
            batch = take(size)
            with vramtrace.scope("<b>inner"):
                free(take(8))
            free(batch)
            vramtrace.step()
        for size in (10, 30, 20):
            step(size)
        try:
            with vramtrace.scope("eval"):
                free(weights)
                kept = take(6)
                raise KeyError
        except KeyError:
            free(take(500))
    """

    def test_each_has_what_it_took_and_left(self):
        text = self.record(self.JOB).stderr
        expected = {
            "load": (1, 100, 100),
            "step": (3, 38, 0),
            "<b>inner": (3, 8, 0),
            "eval": (1, 0, 6),
        }
        self.assertEqual(self.figures(), expected)
        self.assertRegex(text, r"38.0 MiB +left 0 B +3 x +step +most at job.py:9")
        loop = self.read().processes[0].loop
        self.assertEqual((loop.steps, loop.site.line), (3, 13))

        account = self.read(at="step").processes[0].gpus[0].at
        self.assertEqual((account.direct_bytes, account.scope), (138 * MIB, "<b>inner"))
        self.assertEqual([line.site.line for line in account.sites], [6, 9, 11])
        text = self.command(VRAMTRACE, "report", "trace", "--at", "scope:eval").stdout
        self.assertIn('Peak of scope "eval" on GPU 0 (cuda:0): 443 MiB', text)
        self.assertRegex(text, r"Left at its end: 6.0 MiB\n +6.0 MiB +1 x +job.py:19")
        with self.assertRaisesRegex(vramtrace.Error, "'evl'.* scopes <b>inner, eval, load, step"):
            self.read(at="evl")

    def test_they_do_nothing_unrecorded(self):
        self.write("job.py", self.JOB + "    print(vramtrace.is_recording())")
        result = self.command(VRAMTRACE, "simulate", "--", sys.executable, "job.py")
        self.assertEqual((result.stdout, result.stderr), ("False\n", ""))
        with self.assertRaisesRegex(TypeError, "needs a name"):
            vramtrace.scope(print)

    def test_a_coroutine_is_covered_and_a_generator_refused(self):
        self.record("""
            from gpu import *
            import asyncio, vramtrace
            @vramtrace.scope("request")
            async def serve():
                await asyncio.sleep(0)
                free(take(6))
            asyncio.run(serve())
        """)
        self.assertEqual(self.figures(), {"request": (1, 6, 0)})
        with self.assertRaisesRegex(TypeError, "generator"):
            vramtrace.scope("batches")(lambda: (yield))

    def test_scopes_may_overlap_and_go_too_deep(self):
        self.record("""
            from gpu import *
            import vramtrace
            def task(name, size):
                with vramtrace.scope(name):
                    yield take(size)
            first, second = task("first", 2), task("second", 4)
            next(first), next(second), next(first, None), take(8), next(second, None), take(16)
            def descend(depth):
                with vramtrace.scope("deep"):
                    descend(depth - 1) if depth else free(take(32))
            descend(100)
            take(64)
            for _ in range(70):
                vramtrace.scope("never left").__enter__()
        """)
        expected = {"first": (1, 6, 6), "second": (1, 12, 12), "deep": (64, 32, 0)}
        self.assertEqual(self.figures(), expected | {"never left": (64, 0, 0)})
        self.assertIn("never left, so later ones are left out", self.read().warnings[0])

    def test_a_peak_keeps_its_scope_under_the_size_cap(self):
        self.record(
            """
            from gpu import *
            import random, vramtrace
            with vramtrace.scope("early"):
                free(take(900))
            with vramtrace.scope("all"):
                for _ in range(250_000):
                    with vramtrace.scope(str(random.randrange(2000))):
                        pass
                take(4)
            """,
            "--max-size=1MiB",
            "--no-report",
        )
        report = self.read()
        self.assertGreater(report.processes[0].dropped_events, 0)
        self.assertEqual(report.processes[0].gpus[0].peak.scope, "early")
        self.assertEqual(self.figures()["all"], (1, 4, 4))
        self.assertIn("scopes lack the events that were dropped", " ".join(report.warnings))


class TorchScopes(MarksTest):
    def test_findings_name_their_scope_and_compiled_code_stays_whole(self):
        self.record(
            """
            import torch, vramtrace
            model = torch.nn.Linear(512, 512).to(1)
            @torch.compile(fullgraph=True, backend="eager")
            def loss_of(batch):
                with vramtrace.scope("compiled"):
                    return model(batch).sum()
            with vramtrace.scope("log"):
                torch.cuda.synchronize()
            with vramtrace.scope("train"):
                for _ in range(30):
                    loss_of(torch.ones(512, 512, device=1)).backward()
                    vramtrace.step()
            with vramtrace.scope("eval"):
                torch.empty(1 << 40, device=1)
            """,
            python=TORCH_PYTHON,
            status=1,
        )
        report = self.read()
        scopes = {finding.kind: finding.scope for finding in report.findings if finding.scope}
        self.assertEqual(scopes, {"stray-context": "log", "oom": "eval"})
        train = report.processes[0].scopes[1]
        use = next(use for use in train.gpus if use.gpu == 1)
        self.assertEqual(use.left_bytes, (512 * 512 + 512) * 4, "the gradients, and no workspace")
        self.assertGreater(use.setup_bytes, 8 * MIB)
        self.assertEqual(report.findings[0].request.step, 31)
        os.chdir(self.here)
        self.addCleanup(os.chdir, "/")
        self.assert_has_all_of(asdict(self.read()), self.report("trace"))
        self.assertEqual(
            next(f for f in report.findings if f.kind == "oom").request.shape, [1 << 40]
        )

    def assert_has_all_of(self, objects, printed):
        if isinstance(printed, dict):
            for key, value in printed.items():
                self.assert_has_all_of(objects[key], value)
        elif isinstance(printed, list):
            for one, other in zip(objects, printed, strict=True):
                self.assert_has_all_of(one, other)
        else:
            self.assertEqual(objects, printed)


class TorchMarkedTrial(MarksTest):
    def test_calls_of_backward_before_the_first_mark_are_no_steps(self):
        self.write(
            "job.py",
            """
            import torch, vramtrace
            model = torch.nn.Linear(64, 64).cuda()
            while True:
                for _ in range(8):
                    model(torch.ones(64, device="cuda")).sum().backward()
                vramtrace.step()
            """,
        )
        fit = [VRAMTRACE, "fit", "--gpus=1", "--steps=3", "--json", "--", TORCH_PYTHON, "job.py"]
        self.assertEqual(json.loads(self.command(*fit).stdout)["steps"], 3)


class ReportObjects(MarksTest):
    def test_options_and_errors_are_the_commands(self):
        trace = self.here / self.trace("ranks")
        report = vramtrace.report(trace, expect_gpus=[1], at="end", redact=True)
        self.assertEqual([process.rank for process in report.processes], [0, 1])
        stray = next(one for one in report.findings if one.kind == "stray-context")
        self.assertEqual((stray.gpus, stray.remedies, stray.request), ([0], [], None))
        with self.assertRaisesRegex(vramtrace.Error, "^-missing does not exist"):
            vramtrace.report("-missing")


class HeaderInC(MarksTest):
    def test_it_compiles_strictly_and_runs_with_and_without_the_recorder(self):
        self.write(
            "job.c",
            """
            #include <vramtrace.h>
            int main(void) {
              int (*take)(void**, size_t);
              void* block;
              *(void**)&take = dlsym(dlopen("libcudart.so.13", RTLD_NOW), "cudaMalloc");
              vramtrace_scope_begin("load");
              take(&block, 2 << 20);
              vramtrace_scope_end();
              take(&block, 4 << 20);
              vramtrace_step();
              return dlerror() != NULL;
            }
            """,
        )
        flags = ["-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{SOURCE}/include"]
        self.command(os.environ["C_COMPILER"], "-std=c99", *flags, "job.c", "-o", "job", "-ldl")
        self.command(
            os.environ["C_COMPILER"], "-std=c++11", *flags, "-fsyntax-only", "-xc++", "job.c"
        )
        self.command(VRAMTRACE, "simulate", "--", "./job")
        self.command(VRAMTRACE, "run", "--simulate", "1", "-o", "trace", "--", "./job")
        self.assertEqual(self.figures(), {"load": (1, 2, 2)})


class OwnPools(MarksTest):
    POOL = """
        from gpu import *
        api = ctypes.CDLL(None)
        def grow(mib):
            api.vramtrace_pool_grow_begin()
            reserve = take(mib)
            api.vramtrace_pool_grow_end()
            return reserve
        def hand_out(reserve, at, mib, device=0):
            address = ctypes.c_void_p(reserve.value + (at << 20))
            api.vramtrace_pool_alloc(address, ctypes.c_size_t(mib << 20), device)
            return address
    """

    def test_blocks_lie_inside_the_reserve_and_go_with_it(self):
        self.record(
            self.POOL
            + """
        kept, dropped = grow(64), grow(32)
        hand_out(kept, 0, 10)
        api.vramtrace_pool_free(hand_out(kept, 10, 2))
        hand_out(dropped, 0, 20)
        free(dropped)
        """
        )
        report = self.read()
        gpu = report.processes[0].gpus[0]
        self.assertEqual((gpu.peak.direct_bytes, gpu.peak.cached_bytes), (30 * MIB, 66 * MIB))
        self.assertEqual((gpu.end.direct_bytes, gpu.end.cached_bytes), (10 * MIB, 54 * MIB))
        self.assertEqual([line.site.source for line in gpu.end.sites], ["hand_out(kept, 0, 10)"])
        self.assertEqual((gpu.end.unattributed_bytes, report.warnings), (0, []))

    def test_nothing_is_counted_twice(self):
        self.record(
            self.POOL
            + """
        hand_out(take(64), 0, 10)
        reserve = grow(8)
        hand_out(reserve, 0, 9), hand_out(reserve, 0, 1, 1), hand_out(reserve, 0, 1, -5)
        api.vramtrace_pool_free(reserve)
        """
        )
        report = self.read()
        end = report.processes[0].gpus[0].end
        self.assertEqual((end.direct_bytes, end.cached_bytes), (64 * MIB, 8 * MIB))
        self.assertIn("vramtrace_pool_alloc are left out", report.warnings[0])

    def test_a_pool_that_cannot_grow_is_out_of_memory(self):
        self.record(self.POOL + "    grow(10_000), grow(10_000)", status=1)
        failure = self.read().findings[0]
        self.assertEqual((failure.kind, failure.severity), ("oom", "error"))


if __name__ == "__main__":
    unittest.main()
