"""Cost of each technique with default arguments: relative step time, and one epoch of `kerasreg train`."""

import contextlib
import functools
import io
import tempfile
from pathlib import Path

import tomli_w

from benchmarks.reporting import Measurements
from benchmarks.speed.inputs import EXAMPLE_COUNTS, write_input_files
from benchmarks.speed.timing import time_function, time_functions
from kerasreg import techniques
from kerasreg.recipes import builders, datasets
from kerasreg_base import recipe_files
from kerasreg_cli import app

DEFAULT_ROUNDS = 3
BASE_RECIPE = {
    "data": {"source": "images.npz"},
    "model": {"factory": "mlp"},
    "training": {"epochs": 1, "batch_size": 128},
}
# Recipe sections for the techniques that do not apply to an MLP on labeled images.
RECIPE_OVERRIDES: dict[str, dict[str, object]] = {
    "MultiTask": {"data": {"source": "images.npz", "target": ["y", "mean_intensity"]}},
    "StochasticDepth": {"model": {"factory": "resnet", "filters": [8, 16], "depth": 1}},
    "TemporalCoherence": {"data": {"source": "images.npz", "videos": "frames"}},
    "WordRanking": {"data": {"source": "text.conllu"}, "model": {"factory": "window_tagger"}},
}


def write_recipe(directory: Path, technique_name: str) -> Path:
    entries = [] if technique_name == "none" else [{"type": technique_name}]
    recipe = BASE_RECIPE | RECIPE_OVERRIDES.get(technique_name, {}) | {"techniques": entries}
    path = directory / f"{technique_name}.toml"
    path.write_text(tomli_w.dumps(recipe), "utf-8")
    return path


def measure_step_time_ratio(recipe_file: Path, rounds: int) -> float:
    """Return the step time with the techniques divided by that without. Epoch lengths differ with unlabeled data."""
    recipe = recipe_files.read_recipe(recipe_file)
    data = datasets.load_data(recipe)
    fit_functions, step_counts = {}, {}
    for name, variant in {"regularized": recipe, "baseline": recipe.model_copy(update={"techniques": []})}.items():
        fit_arguments, step_counts[name] = datasets.create_fit_inputs(variant, data)
        model = builders.build_model(variant, data, step_counts[name])
        fit_functions[name] = functools.partial(model.fit, **fit_arguments, verbose=0)
    timings = time_functions(fit_functions, rounds)
    step_seconds = {name: timing.seconds / step_counts[name] for name, timing in timings.items()}
    return step_seconds["regularized"] / step_seconds["baseline"]


def run_train_command(recipe_file: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        app.app(["train", str(recipe_file), "--out", str(recipe_file.with_suffix(""))], standalone_mode=False)


def run_benchmark(rounds: int) -> Measurements:
    rows = []
    with tempfile.TemporaryDirectory() as root_directory:
        directories = [Path(root_directory, str(example_count)) for example_count in EXAMPLE_COUNTS]
        for directory, example_count in zip(directories, EXAMPLE_COUNTS, strict=True):
            directory.mkdir()
            write_input_files(directory, example_count)
        for name in ("none", *techniques.__all__):
            paths = [write_recipe(directory, name) for directory in directories]
            timings = [time_function(functools.partial(run_train_command, path)) for path in paths]
            rows.append(
                {
                    "technique": name,
                    "step_time_ratios": [measure_step_time_ratio(path, rounds) for path in paths],
                    "command_seconds": [timing.seconds for timing in timings],
                    "added_megabytes": [timing.megabytes for timing in timings],
                }
            )
    return Measurements(rows, {"example_counts": EXAMPLE_COUNTS})
