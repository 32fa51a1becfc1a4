"""Time of each CLI command including startup, and of the equivalent Python calls, at two input sizes."""

import contextlib
import io
import tempfile
import timeit
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

import kerasreg as kr
from benchmarks.processes import KERASREG_COMMAND
from benchmarks.reporting import Measurements
from benchmarks.speed.inputs import EXAMPLE_COUNTS, write_input_files
from benchmarks.speed.timing import Timing, aggregate_timings, time_keras_import, time_process

DEFAULT_ROUNDS, EPOCHS = 1, 2
EPOCHS_OPTION = f"--set training.epochs={EPOCHS}"
TABLE_OPTIONS = f"--data table.csv --target label {EPOCHS_OPTION}"


def compile_classifier(model: keras.Model) -> keras.Model:
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model


def create_workloads(directory: Path) -> dict[str, Callable[[], object]]:
    """Map each command line to equivalent Python code. Later commands read the outputs of earlier ones."""
    photos, table = kr.data.load(directory / "photos"), kr.data.load(directory / "table.csv", "label")

    def train_model(source: str, target: str | None, factory: Callable[..., keras.Model], dropout: bool = True) -> None:
        data = kr.data.load(directory / source, target)
        techniques = [kr.Dropout(0.3, where="dense*")] if dropout else []
        model = compile_classifier(kr.regularize(factory(data.input_shape, 10), techniques, fast=True))
        model.fit(*data.train, 64, EPOCHS, 0, validation_data=data.validation)

    def load_model() -> keras.Model:
        return kr.load_pretrained(directory / "run")

    def predict_table() -> None:
        data = kr.data.load(directory / "table.csv", "label", preprocessing=kr.load_preprocessing(directory / "rows"))
        x = np.concatenate([data.train[0], data.validation[0], data.test[0]])
        kr.load_pretrained(directory / "rows").predict(x, 256, verbose=0)

    def export_model() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            load_model().export(directory / "exported", verbose=False)
            load_model().export(directory / "exported.tflite", "litert", verbose=False)

    def compare_techniques() -> None:
        for dropout in (False, True, False, True):
            train_model("table.csv", "label", kr.models.mlp, dropout)

    def build_mlp() -> keras.Model:
        return compile_classifier(kr.models.mlp(table.input_shape, 10, (128, 128)))

    return {
        f"train --data photos {EPOCHS_OPTION} --out run --overwrite": lambda: train_model(
            "photos", None, kr.models.convnet
        ),
        f"train {TABLE_OPTIONS} --out rows --overwrite": lambda: train_model("table.csv", "label", kr.models.mlp),
        "evaluate run --split train": lambda: compile_classifier(load_model()).evaluate(*photos.train, 256, verbose=0),
        "predict run photos": lambda: load_model().predict(photos.train[0], 256, verbose=0),
        "predict rows table.csv": predict_table,
        "diagnose run --out page.html": lambda: kr.diagnose(load_model(), photos.train, photos.validation).to_html(),
        "export run --overwrite": export_model,
        f"compare {TABLE_OPTIONS} --techniques none --techniques Dropout(0.3) --seeds 2": compare_techniques,
        f"tune {TABLE_OPTIONS} --trials 6": lambda: kr.tune(
            build_mlp, table.train, table.validation, 6, epochs=EPOCHS, batch_size=64, storage=None, verbose=False
        ),
        "list": kr.list_pretrained,
    }


def run_benchmark(rounds: int) -> Measurements:
    # Both are keyed by the command line, then by the example count.
    command_timings: dict[str, dict[int, list[Timing]]] = defaultdict(lambda: defaultdict(list))
    python_seconds: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for example_count in EXAMPLE_COUNTS * rounds:
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            write_input_files(directory, example_count)
            for command, function in create_workloads(directory).items():
                timing = time_process([*KERASREG_COMMAND, *command.split()], directory)
                command_timings[command][example_count].append(timing)
                python_seconds[command][example_count].append(timeit.timeit(function, number=1))
    rows = []
    for command, timings_by_size in command_timings.items():
        timings = [aggregate_timings(timings_by_size[count]) for count in EXAMPLE_COUNTS]
        rows.append(
            {
                "command": " ".join(word for word in command.split()[:3] if not word.startswith("--")),
                "command_seconds": [timing.seconds for timing in timings],
                "peak_megabytes": [timing.megabytes for timing in timings],
                "python_seconds": [np.median(python_seconds[command][count]) for count in EXAMPLE_COUNTS],
            }
        )
    return Measurements(rows, {"example_counts": EXAMPLE_COUNTS, "keras_import_seconds": time_keras_import(Path.cwd())})
