"""Memory is told by the library's lines and by modules, and the user's package is the user's.

The expected bytes follow from the sizes in kit/__init__.py.
"""

import json
import shutil
import unittest
import zipfile
from pathlib import Path

from scratch import MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest

HERE = Path(__file__).parent
LAB = ["-m", "lab.train"]


class InstalledTest(ScratchTest):
    def setUp(self):
        super().setUp()
        files = {
            str(path.relative_to(HERE)): path.read_text() for path in HERE.glob("[kl]*/*.py")
        } | {
            "lab-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: lab\nVersion: 1\n",
            "lab-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "lab-1.dist-info/entry_points.txt": "[console_scripts]\nlab-train = lab.train:main\n",
            "lab-1.dist-info/RECORD": "",
        }
        with zipfile.ZipFile(self.here / "lab-1-py3-none-any.whl", "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)
        install = "python3 -m pip install --no-index --disable-pip-version-check --prefix env"
        self.command(*install.split(), wheel.filename)
        self.packages = next(self.here.glob("env/**/lab")).parent
        self.script = next(self.here.glob("env/**/bin/lab-train"))

    def record(self, trace, *words, options=(), status=0):
        run = [VRAMTRACE, "run", "--simulate", "1", "-o", trace, *options, "--", TORCH_PYTHON]
        path = f"{self.packages}:{self.environment['PYTHONPATH']}"
        return self.command(*run, *words, status=status, PYTHONPATH=path).stderr

    def text(self, *words):
        return self.command(VRAMTRACE, *words).stdout

    def peak(self, trace, *options):
        processes = self.report(trace, *options)["processes"]
        return next(gpu["peak"] for process in processes for gpu in process["gpus"])

    def blamed(self, trace, *options):
        return self.peak(trace, *options)["sites"][0]["site"]["source"]


def modules_of(account):
    return {row["name"]: (row["type"], row["bytes"] // MIB) for row in account["modules"]}


class TorchPlaces(InstalledTest):
    def test_rows_under_one_line(self):
        self.record("small", self.script, "8192", "16384", "8192")
        self.assertEqual(self.blamed("small"), "kit.fit(rows)")
        peak = self.peak("small")
        self.assertEqual((peak["step"], peak["phase"]), (2, "backward"))
        nodes = [row["autograd_nodes"] for row in peak["sites"] if row["autograd_nodes"]]
        self.assertIn("MmBackward0", str(nodes))
        text = self.text("report", "small")
        self.assertIn("in step 2, backward", text)
        for output in (text, self.text("top", "small", "--once")):
            self.assertNotIn("*args", output)
        self.assertRegex(text, r"768 MiB +3 x +kit/__init__.py:17 +active = nn.functional.gelu")

        self.assertIn("4 more", self.text("report", "small", "--top", "2"))
        self.assertNotIn(" more", self.text("report", "small", "--top", "50"))
        self.assertIn(
            "no process that ran out",
            self.command(VRAMTRACE, "report", "small", "--at", "oom", status=2).stderr,
        )

        # A block has 16 MiB of weights in each layer, and its own call makes the GELU's result.
        # PyTorch 2.10 also keeps cuBLAS's workspace of 8 MiB, from the first product on.
        ask = "from importlib.metadata import version; print(version('torch'))"
        workspaces = int(self.command(TORCH_PYTHON, "-c", ask).stdout.startswith("2.10."))
        size = 768 + 3 * 16 + 8 * workspaces
        self.assertEqual(modules_of(peak)["blocks.*.up"], ("Linear", size))
        self.assertRegex(
            self.text("report", "small", "--by", "module"),
            rf"{size} MiB +{6 + workspaces} x +blocks\.\*\.up +Linear +\(3 of them\)",
        )

        self.record("large", *LAB, "8192", "32768", options=["--no-keepers"])
        self.assertEqual(self.blamed("large"), "kit.fit(rows)")
        self.assertEqual(
            [row["name"] for row in self.peak("large")["modules"]][:2], ["Linear", "Block"]
        )
        diff = self.text("diff", "small", "large")
        self.assertRegex(diff, r"\+768 MiB .*kit/__init__.py:16 +wide = self.up\(hidden\)")
        self.assertRegex(diff, r"command: .*8192 16384 8192 -> .*-m lab.train 8192 32768")
        self.assertEqual(len(self.text("diff", "small", "small").splitlines()), 3)
        sites = json.loads(self.text("diff", "small", "large", "--json", "--user-code", "*/kit"))
        self.assertIn("/kit/", sites["gpus"][0]["sites"][0]["site"]["file"])

    def test_a_failure_in_backward(self):
        # The forward pass saves 100 KiB a row and fits. Its first gradients do not.
        rows = 140_000
        text = self.record(
            "full", *LAB, "64", str(rows), options=["--user-code", "*/kit"], status=1
        )
        self.assertRegex(text, r"kit/__init__.py:42 in fit\n +model\(batch\).sum\(\).backward\(\)")
        report = self.report("full", "--at", "oom")
        failure = next(one for one in report["findings"] if one["kind"] == "oom")
        request = {"operator": "mm", "shape": [rows, 4096], "dtype": "float32", "step": 2}
        request |= {"phase": "backward", "autograd_node": "MmBackward0", "module": "blocks.2.down"}
        self.assertLessEqual(request.items(), failure["request"].items())
        account = report["processes"][0]["gpus"][0]["at"]
        self.assertEqual(account["tensor_bytes"], failure["figures"]["tensor_bytes"])
        self.assertEqual(account["tensor_roles"]["parameters"], 96 * MIB)
        text = self.text("report", "full", "--at", "oom", "--by", "module", "--html", "page.html")
        self.assertRegex(text, r"At the failure on GPU 0.* in step 2, backward")
        self.assertIn("after: it ran out of memory", self.text("diff", "full", "full"))
        self.assertIn("for MmBackward0 of blocks.2.down (Linear)", text)


class TorchOwnPackages(InstalledTest):
    def test_a_spawned_rank(self):
        self.record("trace", self.script, "spawn", "8192")
        self.assertEqual(self.blamed("trace"), "kit.fit(rows)")

    def test_under_a_launcher(self):
        launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1".split()
        self.record("trace", *launcher, *LAB, "8192")
        self.assertEqual(self.blamed("trace"), "kit.fit(rows)")

    def test_a_package_that_a_script_imports_is_a_library(self):
        (self.here / "go.py").write_text("import lab.train\nlab.train.main()\n")
        self.record("trace", "go.py", "8192")
        self.assertEqual(self.blamed("trace"), "lab.train.main()")

    def test_a_test_runner_is_not_the_users(self):
        (self.packages / "pytest.py").write_text(
            "import test_it\ntest_it.test()\nimport kit\nkit.fit([1])\n"
        )
        (self.here / "test_it.py").write_text("def test():\n    import kit\n    kit.fit([8192])\n")
        self.record("trace", "-m", "pytest")
        self.assertEqual(self.blamed("trace"), "kit.fit([8192])")
        self.assertNotIn("pytest.py", self.text("report", "trace", "--at", "end"))


class TorchCompiledPlaces(ScratchTest):
    def leak(self, *options):
        shutil.copy(HERE / "compiled.py", self.here)
        self.environment["TORCHINDUCTOR_CACHE_DIR"] = str(self.here / "ic")
        run = [VRAMTRACE, "run", "--simulate", "1", "-o", "trace", *options, "--"]
        text = self.command(*run, TORCH_PYTHON, "compiled.py").stderr
        self.assertNotIn("ic/", text)
        self.assertNotIn("changed after", text)
        (leak,) = self.report("trace")["findings"]
        return leak["site"]["source"]

    def test_a_compiled_line_leads_to_its_source(self):
        self.assertEqual(self.leak(), "return self.second(hidden)")

    def test_without_keepers_it_leads_to_the_function(self):
        self.assertEqual(self.leak("--no-keepers"), "def forward(self, batch):")


if __name__ == "__main__":
    unittest.main()
