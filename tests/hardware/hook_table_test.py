"""The table of hooks against the newest of NVIDIA's headers."""

import re
import unittest
from pathlib import Path

from scratch import CACHE, ScratchTest

SOURCE = Path(__file__).parents[2]
HEADERS = CACHE / "cuda-newest/nvidia/cu13/include"
ROWS = re.findall(
    r"^(?:STREAM_)?HOOK\((\w+), +(\w+), +(\d+), +(?:(pt\w+), +(\d+),)?",
    (SOURCE / "preload/hooks/driver_table.h").read_text(),
    re.M,
)
REVIEWED_UP_TO = 13000
# What came later, and needs no hook or is listed in docs/support.md as unrecorded.
LEFT_OUT = (
    r"Get|Query|Coredump|Checkpoint|SetParams|ResourceSplit|LaunchHostFunc|TensorMap"
    r"|LogicalEndpoint|FabricCpy|ToCig"
)


class HookTable(ScratchTest):
    def setUp(self):
        super().setUp()
        typedefs = re.findall(
            r"\*PFN_(\w+?)_v(\d+)(?:_(pt\w\w))?\)", (HEADERS / "cudaTypedefs.h").read_text()
        )
        self.offered = {(base, int(version), suffix) for base, version, suffix in typedefs}
        self.hooked = {(base, int(version), "") for _, base, version, _, _ in ROWS}
        self.hooked |= {(base, int(since), suffix) for _, base, _, suffix, since in ROWS if suffix}
        self.assertGreater(len(self.hooked), 150)

    def test_every_later_form_of_a_hooked_function_is_hooked(self):
        later = {
            form
            for form in self.offered
            if any(base == form[0] and version <= form[1] for base, version, _ in self.hooked)
        }
        self.assertEqual(later, self.hooked)

    def test_every_new_function_is_hooked_or_left_out_on_purpose(self):
        new = {base for base, version, _ in self.offered - self.hooked if version > REVIEWED_UP_TO}
        self.assertEqual([base for base in new if not re.search(LEFT_OUT, base)], [])

    def test_each_symbol_has_the_type_of_its_row(self):
        lines = ["#include <type_traits>", '#include "preload/cuda/api.h"']
        lines += [
            f"static_assert(std::is_same_v<decltype(&{symbol}), PFN_{base}_v{version}>);"
            for symbol, base, version, _, _ in ROWS
        ]
        (self.here / "types.cpp").write_text("\n".join(lines))
        self.command(
            "c++", "-std=c++20", "-fsyntax-only", "-w", "-I", SOURCE, "-I", HEADERS, "types.cpp"
        )


if __name__ == "__main__":
    unittest.main()
