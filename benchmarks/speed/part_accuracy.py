"""Time and test accuracy of the fast Fashion-MNIST recipe, against stock Keras trained to a target accuracy."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import kerasreg as kr
from benchmarks.processes import TRAIN_COMMAND
from benchmarks.reporting import Measurements
from benchmarks.speed import baselines
from benchmarks.speed.timing import time_keras_import, time_process
from benchmarks.tables import Row

DEFAULT_ROUNDS = 3
# Lower seeds are reserved for selecting the recipe.
FIRST_SEED = 3


def measure_seed(seed: int, directory: Path) -> Iterator[Row]:
    timing = time_process([sys.executable, baselines.__file__, "reference", directory, seed], directory)
    reference = json.loads(timing.output.splitlines()[-1])
    yield {
        "seed": seed,
        "program": "Stock Keras",
        **reference,
        "reached_target": reference["test_accuracy"] >= baselines.TARGET_ACCURACY,
        "speedup": None,
        "peak_megabytes": timing.megabytes,
    }
    import_seconds = time_keras_import(directory)
    command = [*TRAIN_COMMAND, "convnet.fashion_mnist.fast", "--seed", seed, "--out", "run", "--overwrite"]
    for program, fast in (("kerasreg", "true"), ("kerasreg, float32", "false")):
        timing = time_process([*command, "--set", f"training.fast={fast}"], directory)
        seconds = timing.seconds - import_seconds
        accuracy = json.loads((directory / "run" / "card.json").read_text("utf-8"))["metrics"]["test"]["accuracy"]
        yield {
            "seed": seed,
            "program": program,
            "seconds": seconds,
            "epoch_count": None,
            "test_accuracy": accuracy,
            "reached_target": accuracy >= baselines.TARGET_ACCURACY,
            "speedup": reference["seconds"] / seconds,
            "peak_megabytes": timing.megabytes,
        }


def run_benchmark(rounds: int) -> Measurements:
    data = kr.data.load("fashion_mnist")
    x, y = (np.concatenate(arrays) for arrays in zip(data.train, data.validation, strict=True))
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "data.npz"), x_train=x, y_train=y, x_test=data.test[0], y_test=data.test[1])
        rows = [row for seed in range(FIRST_SEED, FIRST_SEED + rounds) for row in measure_seed(seed, Path(directory))]
    return Measurements(rows, {"target_accuracy": baselines.TARGET_ACCURACY})
