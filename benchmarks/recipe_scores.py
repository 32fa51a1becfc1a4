"""Train or compare bundled recipes with the command line, and record their test scores."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.processes import KERASREG_COMMAND, create_environment
from benchmarks.reporting import Measurements, add_output_argument, write_results


@dataclass(frozen=True)
class TrainBenchmark:
    """Runs of `kerasreg train` with seeds 0 to `seed_count - 1`."""

    arguments: Sequence[str]
    seed_count: int

    def measure_scores(self, directory: Path) -> Measurements:
        rows = []
        for seed in range(self.seed_count):
            run_directory = directory / f"seed{seed}"
            run_kerasreg("train", *self.arguments, "--seed", str(seed), "--out", str(run_directory))
            rows.append({"seed": seed, "test_accuracy": read_test_accuracy(run_directory)})
        return Measurements(rows)


@dataclass(frozen=True)
class CompareBenchmark:
    """A run of `kerasreg compare`. The first recipe is the baseline; `published` is a reference for the others."""

    recipes: Sequence[str]
    options: Sequence[str] = ("--vary-splits",)
    published: str | None = None

    def measure_scores(self, directory: Path) -> Measurements:
        run_kerasreg("compare", *self.recipes, *self.options, "--out", str(directory))
        run_directories = [sorted(directory.glob(f"{index + 1}-*/seed*")) for index in range(len(self.recipes))]
        errors = [[100 * (1 - read_test_accuracy(path)) for path in paths] for paths in run_directories]
        baseline_error, label_count = statistics.mean(errors[0]), count_validation_labels(run_directories[0][0])
        rows = []
        for index, (recipe, seed_errors) in enumerate(zip(self.recipes, errors, strict=True)):
            mean_error = statistics.mean(seed_errors)
            rows.append(
                {
                    "recipe": recipe,
                    "test_error_percent": mean_error,
                    "seed_errors_percent": seed_errors,
                    "error_reduction": 1 - mean_error / baseline_error if index else None,
                    "published": self.published if index else None,
                    "validation_label_count": label_count,
                }
            )
        return Measurements(rows)


BENCHMARKS: dict[str, TrainBenchmark | CompareBenchmark] = {
    "train.default": TrainBenchmark([], seed_count=3),
    "train.dense": TrainBenchmark(["mlp.mnist.dense"], seed_count=1),
    "compare.coil100": CompareBenchmark(["convnet.coil100.plain", "convnet.coil100.video"], options=()),
    "compare.coil30": CompareBenchmark(["convnet.coil30.plain", "convnet.coil30.video"], options=()),
    "compare.embedding": CompareBenchmark(
        ["mlp.mnist100.plain", "mlp.mnist100.embedding"], published="16.86% (Weston et al., 2008)"
    ),
    "compare.consistency": CompareBenchmark(
        ["convnet.mnist100.augment", "convnet.mnist100.consistency"], published="1.06% (ladder network)"
    ),
    "compare.text": CompareBenchmark([f"window_tagger.ewt10.{variant}" for variant in ("plain", "ranking", "joint")]),
    "compare.multitask": CompareBenchmark(["window_tagger.ewt2.plain", "window_tagger.ewt2.multitask"]),
}


def run_kerasreg(*arguments: str) -> None:
    subprocess.run([*KERASREG_COMMAND, *arguments], env=create_environment(), check=True)


def read_test_accuracy(run_directory: Path) -> float:
    """Return the test accuracy of a run, on its first task if it has several."""
    card = json.loads((run_directory / "card.json").read_text("utf-8"))
    prefix = f"{next(iter(card['class_names']))}_" if isinstance(card["class_names"], dict) else ""
    return card["metrics"]["test"][f"{prefix}accuracy"]


def count_validation_labels(run_directory: Path) -> int:
    """Return the size of the validation split of a supervised, single-task run."""
    # Imported after training, so that this process occupies no TensorFlow memory while the subprocess runs.
    import kerasreg as kr

    recipe = tomllib.loads((run_directory / "recipe.toml").read_text("utf-8"))
    return len(kr.data.load(**recipe["data"]).validation[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    add_output_argument(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measurements = BENCHMARKS[arguments.name].measure_scores(Path(directory))
    print(write_results(arguments.output, arguments.name, measurements))


if __name__ == "__main__":
    main()
