"""Training examples per second in scripts/train.py, in stock Keras and, if it is installed, in PyTorch."""

import importlib.util
import json
import math
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tomli_w

import kerasreg as kr
from benchmarks.processes import TRAIN_COMMAND
from benchmarks.reporting import Measurements
from benchmarks.speed import baselines
from benchmarks.speed.timing import Command, time_epochs, time_functions
from benchmarks.tables import Row
from kerasreg._backend import backend

DEFAULT_ROUNDS, VALIDATION_COUNT = 4, 1000


@dataclass(frozen=True)
class Case:
    """A network from `kr.models` and its training data."""

    name: str
    factory: str
    arguments: Mapping[str, object]
    example_count: int
    batch_size: int = 128
    image_size: int | None = None


CASES = [
    Case("MLP, 800-800", "mlp", {"hidden": [800, 800]}, 51_200),
    Case("Two convolutions", "convnet", {"batch_norm": False}, 20_480),
    Case("Five convolutions, batch norm", "convnet", {"filters": [32, 64, 128], "depth": [1, 2, 2]}, 7680),
    Case("Held-out: 5x5 kernels, 36x36 images", "convnet", {"filters": [24, 40], "kernel_size": 5}, 8000, 50, 36),
]


def measure_peak_gflops(dtype: str) -> float:
    """Return the GFLOP/s of a large matrix multiplication."""
    x = tf.ones((2048, 2048), dtype)
    return 2 * 2048**3 / time_functions({"matmul": lambda: tf.matmul(x, x)}, 7)["matmul"].seconds / 1e9


def count_flops(network: keras.Model) -> int:
    """Return the forward and backward FLOPs of the kernel layers per example. The inputs need no gradient."""
    kernel_layers = [layer for layer in network.layers if hasattr(layer, "kernel")]
    matmul_sizes = [math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:-1]) for layer in kernel_layers]
    return 6 * sum(matmul_sizes) - 2 * matmul_sizes[0]


def write_case_files(directory: Path, case: Case, epochs: int) -> keras.Model:
    """Write the data, the recipe and the network for all programs, and return the network."""
    x, y = kr.data.load("fashion_mnist", size=case.image_size).train
    x_val, y_val = x[-VALIDATION_COUNT:], y[-VALIDATION_COUNT:]
    x, y = x[: case.example_count], y[: case.example_count]
    np.savez(directory / "data.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val, x_test=x_val, y_test=y_val)
    recipe = {
        "data": {"source": "data.npz"},
        "model": {"factory": case.factory, **case.arguments},
        "training": {"epochs": epochs, "batch_size": case.batch_size},
    }
    (directory / "recipe.toml").write_text(tomli_w.dumps(recipe), "utf-8")
    network = getattr(kr.models, case.factory)(x.shape[1:], 10, **case.arguments)
    network.save(directory / "network.keras")
    configs = [(type(layer).__name__, layer.get_config(), layer.input.shape[-1]) for layer in network.layers[1:]]
    (directory / "layers.json").write_text(json.dumps(configs), "utf-8")
    return network


def create_commands(batch_size: int, epochs: int) -> dict[str, Command]:
    baseline_command = [sys.executable, baselines.__file__]
    commands: dict[str, Command] = {
        "Stock Keras": [*baseline_command, "keras", ".", batch_size, epochs],
        "kerasreg": [*TRAIN_COMMAND, "recipe.toml"],
        "kerasreg, float32": [*TRAIN_COMMAND, "recipe.toml", "--set", "training.fast=false"],
    }
    if importlib.util.find_spec("torch"):
        commands["PyTorch"] = [*baseline_command, "torch", ".", batch_size, epochs, int(backend.has_bfloat16())]
    return commands


def measure_case(case: Case, rounds: int, peak_gflops: float) -> Iterator[Row]:
    # The first epoch is a warm-up, and the process must still be running after the last timed epoch.
    epochs = rounds + 2
    with tempfile.TemporaryDirectory() as directory:
        network = write_case_files(Path(directory), case, epochs)
        timings = time_epochs(create_commands(case.batch_size, epochs), rounds, Path(directory))
    speeds = {program: case.example_count / timing.seconds for program, timing in timings.items()}
    for program, speed in speeds.items():
        is_default = program == "kerasreg"
        yield {
            "network": case.name,
            "program": program,
            "examples_per_second": speed,
            "speedup_over_keras": speed / speeds["Stock Keras"] if program.startswith("kerasreg") else None,
            "speedup_over_torch": speed / speeds["PyTorch"] if is_default and "PyTorch" in speeds else None,
            "peak_flops_fraction": speed * count_flops(network) / (1e9 * peak_gflops) if is_default else None,
            "validation_accuracy": float(re.findall(r"val_accuracy ([\d.]+)", timings[program].output)[0]),
            "peak_megabytes": timings[program].megabytes,
        }


def run_benchmark(rounds: int) -> Measurements:
    float32_gflops = measure_peak_gflops("float32")
    bfloat16_gflops = measure_peak_gflops("bfloat16") if backend.has_bfloat16() else None
    rows = [row for case in CASES for row in measure_case(case, rounds, max(float32_gflops, bfloat16_gflops or 0))]
    peak_gflops = {"float32": float32_gflops, "bfloat16": bfloat16_gflops}
    return Measurements(rows, {"epoch_count": rounds + 1, "peak_gflops": peak_gflops})
