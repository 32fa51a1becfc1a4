"""Measure the time and memory of functions and subprocesses. Requires Linux, since memory is read from /proc."""

import os
import re
import signal
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import create_environment

type Command = Sequence[object]


@dataclass(frozen=True)
class Timing:
    """Elapsed time, peak resident memory and, for a subprocess, its output."""

    seconds: float
    megabytes: float
    output: str = ""


def aggregate_timings(timings: Sequence[Timing]) -> Timing:
    """Return the median time, the maximum memory and the last output."""
    seconds = statistics.median(timing.seconds for timing in timings)
    return Timing(seconds, max(timing.megabytes for timing in timings), timings[-1].output)


def time_function(function: Callable[[], object], call_count: int = 1) -> Timing:
    """Return the mean time per call, and the peak increase in this process's resident memory."""
    # Writing 5 resets the peak (VmHWM) to the current resident size.
    Path("/proc/self/clear_refs").write_text("5", "utf-8")
    initial_megabytes = _read_megabytes("self", "VmRSS")
    seconds = timeit.timeit(function, number=call_count) / call_count
    return Timing(seconds, max(_read_megabytes("self", "VmHWM") - initial_megabytes, 0))


def time_functions(
    functions: Mapping[str, Callable[[], object]], rounds: int, call_count: int = 1
) -> dict[str, Timing]:
    """Time each function after one warm-up call. Rounds are interleaved, so that drift affects all equally."""
    for function in functions.values():
        function()
    timings = [
        {name: time_function(function, call_count) for name, function in functions.items()} for _ in range(rounds)
    ]
    return {name: aggregate_timings([round_timings[name] for round_timings in timings]) for name in functions}


def time_process(command: Command, directory: Path) -> Timing:
    start_time = time.perf_counter()
    with _start_process(command, directory) as process:
        assert process.stdout
        output, peak_megabytes = b"", 0.0
        # A child's `ru_maxrss` starts at its parent's resident size, so poll /proc instead.
        os.set_blocking(process.stdout.fileno(), False)
        while process.poll() is None:
            peak_megabytes = max(peak_megabytes, _read_megabytes(process.pid, "VmHWM"))
            output += process.stdout.read() or b""
            time.sleep(0.02)
        output += process.stdout.read() or b""
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}:\n{output.decode()}")
    return Timing(time.perf_counter() - start_time, peak_megabytes, output.decode())


def time_keras_import(directory: Path) -> float:
    return time_process([sys.executable, "-c", "import keras, os; os._exit(0)"], directory).seconds


def time_epochs(commands: Mapping[str, Command], rounds: int, directory: Path) -> dict[str, Timing]:
    """Time the epochs of programs that print a line starting with "epoch" after each one.

    The programs alternate by epoch, and only one runs at a time. The first epoch is not timed.
    """
    processes: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for name, command in commands.items():
            processes[name] = _start_process(command, directory)
            _time_next_epoch(processes[name])
        timings = [{name: _time_next_epoch(process) for name, process in processes.items()} for _ in range(rounds)]
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
    return {name: aggregate_timings([round_timings[name] for round_timings in timings]) for name in commands}


def _start_process(command: Command, directory: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        list(map(str, command)),
        cwd=directory,
        env=create_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def _time_next_epoch(process: subprocess.Popen[bytes]) -> Timing:
    assert process.stdout
    start_time, output = time.perf_counter(), ""
    process.send_signal(signal.SIGCONT)
    for line in process.stdout:
        if line.startswith(b"epoch"):
            process.send_signal(signal.SIGSTOP)
            return Timing(time.perf_counter() - start_time, _read_megabytes(process.pid, "VmHWM"), line.decode())
        output += line.decode()
    raise RuntimeError(f"{process.args!r} exited before finishing an epoch:\n{output}")


def _read_megabytes(process_id: int | str, key: str) -> float:
    match = re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text("utf-8"))
    return int(match[1]) / 1024 if match else 0.0
