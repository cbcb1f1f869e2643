"""The manual shows what the product prints, and names only what exists."""

import os
import re
import shutil
import unittest
from pathlib import Path

from scratch import BUILD, CACHE, VRAMTRACE, ScratchTest

SOURCE = Path(__file__).resolve().parents[2]
PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md")), SOURCE / "samples/README.md"]


def shown_commands(page):
    """Each command of the page's console blocks, with the lines shown after it."""
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S):
        for part in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *lines = part.splitlines()
            yield command, lines


def without_what_varies(text):
    return re.sub(r"[\d.]+ [mu]?s\b|pid \d+", "SOME", " ".join(text.split()))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class ManualTorchSessions(ScratchTest):
    def test_each_command_prints_the_lines_shown(self):
        shutil.copytree(SOURCE / "samples", self.here / "samples")
        python = Path(os.environ["TORCH_PYTHON"]).parent
        path = f"{VRAMTRACE.parent}:{python}:{CACHE}/pytest/bin:/usr/bin:/bin"
        self.environment["PYTHONPATH"] += f":{BUILD}/lib/vramtrace/python"
        self.environment["TMPDIR"] = str(self.here)
        for page in PAGES:
            for program in re.finditer(
                r"^```python\n(# (\S+\.py)\n.*?)^```", page.read_text(), re.M | re.S
            ):
                (self.here / program[2]).write_text(program[1])
        # The README repeats some, which then run once.
        commands = {}
        for page in PAGES:
            for command, lines in shown_commands(page):
                commands.setdefault(command, []).extend(lines)
        self.assertGreater(len(commands), 1)
        for command, lines in commands.items():
            with self.subTest(command):
                fails = any("the job failed" in line or " failed, " in line for line in lines)
                script = f"{'!' * fails} {command} 2>&1"
                output = self.command("sh", "-c", script, PATH=path, COLUMNS="100").stdout
                for line in lines:
                    self.assertIn(without_what_varies(line), without_what_varies(output))


class ManualReferences(ScratchTest):
    def test_links_lead_somewhere(self):
        for page in PAGES:
            prose = re.sub(r"```.*?```|`.*?`|\n    [^\n]*", "", page.read_text(), flags=re.S)
            for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
                with self.subTest(page=page.name, target=target, anchor=anchor):
                    linked = page.parent / target if target else page
                    self.assertTrue(linked.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(linked))

    def test_named_scripts_exist(self):
        for page in PAGES:
            for script in re.findall(r"\bscripts/[\w-]+", page.read_text()):
                self.assertTrue((SOURCE / script).exists(), f"{page.name}: {script}")

    def test_the_readme_lists_every_command(self):
        table = (SOURCE / "README.md").read_text().split("## Commands")[1].split("## ")[0]
        overview = self.command(VRAMTRACE, "--help").stdout.split("Subcommands:\n")[1]
        offered = re.findall(r"^  (\w+)  ", overview.split("\n\n")[0], re.M)
        self.assertCountEqual(re.findall(r"^\| `(\w+)", table, re.M), offered)


if __name__ == "__main__":
    unittest.main()
