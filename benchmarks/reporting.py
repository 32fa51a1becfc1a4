"""Write and read the result files in benchmarks/results/."""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TypedDict

from benchmarks.tables import Row, format_results

ROOT = Path(__file__).resolve().parent.parent
RESULTS_DIRECTORY = ROOT / "benchmarks" / "results"
FORMAT_VERSION = 1
_LIBRARIES = ("keras", "tensorflow", "numpy", "scikit-learn", "optuna", "torch", "keras-tuner", "statsmodels")


@dataclass(frozen=True)
class Measurements:
    """The output of a benchmark: table rows, and values that apply to the whole table."""

    rows: Sequence[Row]
    summary: Mapping[str, object] = field(default_factory=dict)


class ResultFile(TypedDict):
    """The contents of a result file. None marks a value that was not recorded."""

    format: int
    command: str | None
    hardware: str | None
    versions: dict[str, str] | None
    commit: str | None
    elapsed_seconds: float | None
    notes: list[str]
    summary: Mapping[str, object]
    rows: Sequence[Row]


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=RESULTS_DIRECTORY,
        metavar="DIR",
        help="the directory for the JSON results (default: benchmarks/results)",
    )


def write_results(
    output_directory: Path,
    name: str,
    measurements: Measurements,
    command: str | None = None,
    elapsed_seconds: float | None = None,
) -> str:
    """Write `NAME.json` and return its table as Markdown. `command` defaults to that of this process."""
    results = ResultFile(
        format=FORMAT_VERSION,
        command=command or get_command(),
        hardware=get_hardware(),
        versions=get_versions(),
        commit=get_commit(),
        elapsed_seconds=elapsed_seconds,
        notes=[],
        summary=measurements.summary,
        rows=measurements.rows,
    )
    text = json.dumps(results, indent=2, default=lambda scalar: scalar.item())
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / f"{name}.json").write_text(text + "\n", "utf-8")
    return format_results(name, measurements.rows, measurements.summary)


def read_results(name: str, directory: Path = RESULTS_DIRECTORY) -> ResultFile:
    return json.loads((directory / f"{name}.json").read_text("utf-8"))


def get_command() -> str:
    """Return the command line of this process without its output directories, which do not affect the results."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--output", "--out")
    script = Path(os.path.relpath(Path(sys.argv[0]).resolve(), ROOT)).as_posix()
    return shlex.join(["python", script, *parser.parse_known_args()[1]])


def get_hardware() -> str:
    """Return the CPU model and the number of cores that this process may use."""
    if sys.platform != "linux":
        return f"{platform.machine()}, cores: {os.cpu_count()}"
    match = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("utf-8"))
    return f"{match[1] if match else platform.machine()}, cores: {len(os.sched_getaffinity(0))}"


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that the benchmarks use."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        if distribution := next(iter(metadata.distributions(name=library)), None):
            versions[library] = distribution.version
    return versions


def get_commit() -> str | None:
    """Return the abbreviated commit hash, with `-dirty` if code was modified, or None outside a git checkout."""
    try:
        commit = _run_git("rev-parse", "--short", "HEAD")
        modified_files = _run_git("diff", "--name-only", "HEAD", "--", ":!benchmarks/results", ":!docs")
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{commit}-dirty" if modified_files else commit


def _run_git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()
