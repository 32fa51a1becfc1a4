"""Repeatedly kill a training run with SIGKILL and resume it, then compare it with an uninterrupted run.

Every second kill occurs during a file write. The exit status is 1 unless the weights and the history are equal.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.processes import TRAIN_COMMAND
from benchmarks.reporting import ROOT, Measurements, write_results

RECIPE = """
[model]
factory = "convnet"
filters = [4]
hidden = [64]
[training]
epochs = {epochs}
batch_size = 100
schedule = "cosine"
[data]
source = "data.npz"
[early_stopping]
patience = {epochs}
[[techniques]]
type = "Augment"
[[techniques]]
type = "Dropout"
[[techniques]]
type = "L1"
[[techniques]]
type = "WeightAveraging"
"""


def start_training(directory: Path, run_name: str) -> subprocess.Popen[str]:
    command = [*TRAIN_COMMAND, "recipe.toml", "--out", run_name]
    return subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True)


def find_partial_files(run_directory: Path) -> list[str]:
    return [name for _, _, names in os.walk(run_directory) for name in names if name.startswith(".partial.")]


def kill_training(directory: Path, is_during_write: bool, rng: random.Random) -> bool:
    """Resume the run, kill it after one epoch, and return whether a partially written file remains."""
    with start_training(directory, "killed") as process:
        assert process.stdout
        # An epoch's line is printed just before its state is written.
        line = next((line for line in process.stdout if line.startswith("epoch")), None)
        if line is None:
            sys.exit("The training process exited before it could be killed.")
        if is_during_write:
            while process.poll() is None and not find_partial_files(directory / "killed"):
                pass
        else:
            time.sleep(rng.uniform(0, 0.3))
        process.kill()
    partial_files = find_partial_files(directory / "killed")
    print("killed after", *line.split()[:2], *(f"while writing {name}" for name in partial_files), flush=True)
    return bool(partial_files)


def read_weights_and_history(run_directory: Path) -> tuple[list[bytes], str]:
    weights = []

    def collect_weight(name: str, node: h5py.Group | h5py.Dataset) -> None:
        if isinstance(node, h5py.Dataset):
            weights.append(node[()].tobytes())

    with zipfile.ZipFile(run_directory / "model.keras") as archive, h5py.File(archive.open("model.weights.h5")) as file:
        file.visititems(collect_weight)
    return weights, (run_directory / "history.csv").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="the number of kills")
    parser.add_argument("--output", type=Path, metavar="DIR", help="also write kill_and_resume.json to this directory")
    arguments = parser.parse_args()
    kill_count, rng = arguments.kills, random.Random(0)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        with np.load(ROOT / "kerasreg" / "data" / "fashion_sample.npz") as sample:
            np.savez(directory / "data.npz", x=sample["x_train"][:1000], y=sample["y_train"][:1000])
        (directory / "recipe.toml").write_text(RECIPE.format(epochs=4 * kill_count + 6))
        with start_training(directory, "reference") as reference_process:
            partial_write_count = sum(kill_training(directory, index % 2 == 0, rng) for index in range(kill_count))
            with start_training(directory, "killed") as resumed_process:
                resumed_process.communicate()
            reference_process.communicate()
        expected = read_weights_and_history(directory / "reference")
        is_identical = read_weights_and_history(directory / "killed") == expected
    status = "equal" if is_identical else "DIFFER"
    print(f"{kill_count} kills, {partial_write_count} with a partially written file: weights and history {status}")
    if arguments.output:
        row = {"kill_count": kill_count, "partial_write_count": partial_write_count, "is_identical": is_identical}
        write_results(arguments.output, "kill_and_resume", Measurements([row]))
    sys.exit(0 if is_identical else 1)


if __name__ == "__main__":
    main()
