"""`report --json` as objects. docs/commands.md says what each key means. Sizes are bytes."""

# The annotations are read at run time, so they are written as Python 3.8 can evaluate them.
import json
import os
from dataclasses import dataclass, field, is_dataclass
from functools import lru_cache
from typing import Any, Dict, Iterable, List, Optional, Union, get_args, get_origin, get_type_hints

from . import _program


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str
    source: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Keeper:
    """What holds tensors, and the line that stores them there."""

    path: str
    text: str
    type: str
    kind: str
    count: int
    bytes: int
    used_bytes: int
    step: int
    graphs: bool
    others: List[str]
    site: Optional[Site]
    probably: bool
    rivals: List[Site]


@dataclass(frozen=True)
class Line:
    """The blocks of one line in an account."""

    site: Site
    bytes: int
    count: int
    via: Optional[Site]
    libraries: Dict[str, int]
    autograd_nodes: Dict[str, int]
    stack: List[Site] = field(repr=False)


@dataclass(frozen=True)
class Module:
    name: str
    type: str
    bytes: int
    count: int
    layers: int


@dataclass(frozen=True)
class Account:
    """What a process held on a GPU at one moment."""

    seconds: float
    step: Optional[int]
    phase: Optional[str]
    scope: Optional[str]
    total_bytes: int
    tensor_bytes: int
    cached_bytes: int
    direct_bytes: int
    context_bytes: Optional[int]
    unattributed_bytes: Optional[int]
    tensor_roles: Dict[str, int]
    sites: List[Line] = field(repr=False)
    cache_sites: List[Line] = field(repr=False)
    modules: List[Module] = field(repr=False)


@dataclass(frozen=True)
class Context:
    bytes: Optional[int]
    estimated: bool
    discovered: bool
    seen_by_cupti: bool
    api: str
    library: Optional[str]
    site: Site
    stack: List[Site] = field(repr=False)


@dataclass(frozen=True)
class HiddenGrowth:
    site: Site
    bytes: int
    seconds: float
    evidence: str
    library: Optional[str]


@dataclass(frozen=True)
class Gpu:
    """One process's use of one GPU."""

    gpu: int
    ordinal: int
    uuid: str
    name: str
    capacity_bytes: int
    max_tensor_bytes: int
    max_total_bytes: int
    context: Context
    hidden_growth: List[HiddenGrowth]
    peak: Account
    end: Account
    at: Optional[Account]


@dataclass(frozen=True)
class Pinned:
    peak: Account
    end: Account


@dataclass(frozen=True)
class Loop:
    steps: int
    exact: bool
    seconds_per_step: float
    site: Site


@dataclass(frozen=True)
class ScopeLine:
    site: Site
    bytes: int
    count: int
    keeper: Optional[Keeper]


@dataclass(frozen=True)
class ScopeUse:
    """The most that one entry into a scope took and left on one GPU."""

    gpu: int
    peak_bytes: int
    left_bytes: int
    setup_bytes: int
    peak_sites: List[ScopeLine]
    left_sites: List[ScopeLine]


@dataclass(frozen=True)
class Scope:
    name: str
    count: int
    seconds: float
    gpus: List[ScopeUse]


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    rank: Optional[int]
    command: List[str]
    complete: bool
    exit_status: Optional[int]
    events: int
    dropped_events: int
    loop: Optional[Loop]
    gpus: List[Gpu]
    pinned: Pinned = field(repr=False)
    scopes: List[Scope] = field(repr=False)


@dataclass(frozen=True)
class Request:
    """What did not fit."""

    operator: Optional[str]
    shape: Optional[List[int]]
    dtype: Optional[str]
    module: Optional[str]
    module_type: Optional[str]
    autograd_node: Optional[str]
    phase: Optional[str]
    step: Optional[int]
    scope: Optional[str]


@dataclass(frozen=True)
class Held:
    role: str
    bytes: int
    scales_with_batch: bool
    where: str


@dataclass(frozen=True)
class Remedy:
    name: str
    text: str
    frees_bytes: int
    frees_at_least: bool
    needs_next: bool


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str
    summary: str
    details: List[str]
    fix: str
    gpus: List[int]
    pids: List[int]
    bytes: int
    figures: Dict[str, float]
    cause: Optional[str]
    part_of: Optional[int]
    site: Optional[Site]
    keeper: Optional[Keeper]
    scope: Optional[str]
    basis: str
    via: Optional[Site]
    api: Optional[str]
    library: Optional[str]
    imports: List[Site]
    other_sites: List[Site]
    stack: List[Site] = field(repr=False)
    request: Optional[Request]
    held: List[Held]
    remedies: List[Remedy]


@dataclass(frozen=True)
class Report:
    """No findings is an all-clear only where `gaps` is empty and a process has `gpus`."""

    schema: int
    simulated: bool
    gaps: List[str]
    warnings: List[str]
    processes: List[Process]
    findings: List[Finding]
    suppressed: int


@lru_cache(maxsize=None)
def _fields_of(kind: type) -> Dict[str, Any]:
    return get_type_hints(kind)


def _build(kind: Any, value: Any) -> Any:
    """Keys of a later release are left out."""
    origin = get_origin(kind)
    if origin is list:
        return [_build(get_args(kind)[0], item) for item in value or ()]
    if value is None:
        return None
    if origin is Union:
        return _build(get_args(kind)[0], value)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{key: _build(hint, value.get(key)) for key, hint in _fields_of(kind).items()})
    return value


Path = Union[str, "os.PathLike[str]"]


def report(
    trace: Path,
    *more_traces: Path,
    at: Union[str, float] = "peak",
    expect_gpus: Optional[Iterable[int]] = None,
    user_code: Iterable[str] = (),
    suppress: Iterable[Path] = (),
    redact: bool = False,
) -> Report:
    """Reads a trace, which may still be growing. The options are those of `vramtrace report`.

    Raises vramtrace.Error, with the cause, when it cannot.
    """
    words = ["report", "--json", f"--at={at}"]
    if expect_gpus is not None:
        words.append("--expect-gpus=" + ",".join(map(str, expect_gpus)))
    for option, given in (("--user-code", user_code), ("--suppress", suppress)):
        values = [given] if isinstance(given, (str, os.PathLike)) else given
        words += [f"{option}={os.fspath(value)}" for value in values]
    if redact:
        words.append("--redact")
    text = _program.run(*words, "--", trace, *more_traces)
    built: Report = _build(Report, json.loads(text))
    return built
