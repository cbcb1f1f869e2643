"""Writes the stream of analyzer/reports/export/tables.cpp as Parquet: see docs/fleets.md.

`vramtrace export` runs this file with the folder. With none, it only shows that pyarrow is there.
"""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# Spark has no unsigned types.
_TYPES = {
    "text": pa.string(),
    "int": pa.int32(),
    "long": pa.int64(),
    "real": pa.float64(),
    "bool": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
    "ints": pa.list_(pa.int32()),
}
_SITE = "file:text line:long function:text source:text"
_COLUMNS = {
    "processes": "process:int run_id:text host:text pid:long rank:long command:text started:time "
    "seconds:real exit_status:int complete:bool simulated:bool events:long dropped_events:long "
    "steps:long gpu:long gpu_name:text capacity_bytes:long max_total_bytes:long "
    "max_tensor_bytes:long peak_live_bytes:long context_bytes:long",
    "findings": f"kind:text severity:text cause:text bytes:long processes:ints gpus:ints {_SITE} "
    "keeper:text scope:text summary:text fix:text simulated:bool",
    "stacks": f"process:int stack:long {_SITE} api:text library:text phase:text peak_bytes:long "
    "end_bytes:long allocated_bytes:long allocations:long",
    "frames": f"process:int stack:long depth:int {_SITE} is_user:bool",
    "events": "process:int microseconds:long event:text kind:text gpu:long amount:long "
    "address:long thread:long duration_us:long live_bytes:long total_bytes:long stack:long "
    "freeing_stack:long step:long scope:text",
}
_ROWS_IN_GROUP = 65536


def _schema(table: str, notes: list[str]) -> Any:
    columns = (column.split(":") for column in f"job:text {_COLUMNS[table]}".split())
    return pa.schema(
        [(name, _TYPES[kind]) for name, kind in columns], {"vramtrace_notes": json.dumps(notes)}
    )


class _Table:
    """One job's file of one table. It has a hidden name until it is whole."""

    def __init__(self, folder: Path, job: str, schema: Any) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.job, self.schema = job, schema
        self.path = folder / (re.sub(r"^[._]|[^\w.-]", "-", job[-200:], flags=re.A) + ".parquet")
        self.draft = folder / f".{self.path.name}.{os.getpid()}.partial"
        self.file = self.draft.open("wb")
        self.rows: list[dict[str, Any]] = []
        # Times and levels seldom repeat, so a dictionary of them would only cost time.
        rising = {"microseconds", "live_bytes"} & set(schema.names)
        self.writer = pq.ParquetWriter(
            self.file,
            schema,
            compression="zstd",
            use_dictionary=[name for name in schema.names if name not in rising],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        )

    def add_rows(self, rows: list[dict[str, Any]]) -> None:
        self.rows += ({**row, "job": self.job} for row in rows)
        if len(self.rows) >= _ROWS_IN_GROUP:
            self.flush()

    def add_events(self, batch: dict[str, Any], stream: BinaryIO) -> None:
        count = batch["count"]
        words = pa.array(batch["words"], pa.string())
        columns = {"job": pa.repeat(self.job, count), "process": pa.repeat(batch["process"], count)}
        for name in batch["columns"]:
            data = stream.read(8 * count)
            if len(data) < 8 * count:
                raise EOFError
            values = pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(data)])
            values = pc.if_else(pc.less(values, 0), None, values)
            is_text = self.schema.field(name).type == pa.string()
            columns[name] = words.take(values) if is_text else values
        if count > 0:
            self.writer.write_table(pa.table(columns).select(self.schema.names).cast(self.schema))

    def flush(self) -> None:
        if self.rows:
            self.writer.write_table(pa.Table.from_pylist(self.rows, self.schema))
        self.rows = []

    def close(self) -> None:
        self.flush()
        self.writer.close()
        self.file.close()

    def discard(self) -> None:
        self.draft.unlink(missing_ok=True)
        self.writer.close()


def _next_batch(stream: BinaryIO) -> Any:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return json.loads(line)


def _write(folder: Path, stream: BinaryIO) -> None:
    head = _next_batch(stream)
    with ExitStack() as cleanup:
        tables = {}
        for name in _COLUMNS:
            tables[name] = _Table(folder / name, head["job"], _schema(name, head["notes"]))
            cleanup.callback(tables[name].discard)
        while "end" not in (batch := _next_batch(stream)):
            if "rows" in batch:
                tables[batch["table"]].add_rows(batch["rows"])
            else:
                tables["events"].add_events(batch, stream)
        for table in tables.values():
            table.close()
        for table in tables.values():
            table.draft.replace(table.path)


def main(words: list[str]) -> int:
    # The program gets these too, and the stream then ends early.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    try:
        if words:
            _write(Path(words[0]), sys.stdin.buffer)
    except EOFError:
        pass  # The program says why.
    except (OSError, OverflowError, pa.ArrowException) as error:
        print(f"vramtrace: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
