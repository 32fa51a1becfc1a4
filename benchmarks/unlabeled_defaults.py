"""Evaluate the semi-supervised techniques' default hyperparameters on data that was not used to select them."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerasreg as kr
from benchmarks.reporting import Measurements, add_output_argument, write_results
from kerasreg.data.dataset import Split
from kerasreg.utils.splits import split_rows

STEPS, WIDTHS = 800, (32, 512)


@dataclass(frozen=True)
class Task:
    """Labeled examples, an evaluation split, and either unlabeled examples or video clips."""

    labeled: Split
    evaluation: Split
    unlabeled: np.ndarray | None = None
    clips: list[np.ndarray] | None = None


def subsample_labels(train: Split, evaluation: Split, label_count: int, seed: int) -> Task:
    x, y = train
    unlabeled_indices, labeled_indices = split_rows(y, label_count / len(y), seed)
    return Task((x[labeled_indices], y[labeled_indices]), evaluation, unlabeled=x[unlabeled_indices])


def load_fashion_task(seed: int, split: str) -> Task:
    data = kr.data.load("fashion_sample")
    return subsample_labels(data.train, getattr(data, split), 100, seed)


def load_digits_task(seed: int, split: str) -> Task:
    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype("float32")
    train_indices, held_out_indices = split_rows(y, 0.4)
    indices = held_out_indices[1::2] if split == "test" else held_out_indices[::2]
    return subsample_labels((x[train_indices], y[train_indices]), (x[indices], y[indices]), 50, seed)


def load_rotated_fashion_task(seed: int, split: str) -> Task:
    """Return upright labeled images, clips of rotating unlabeled images, and randomly rotated evaluation images."""
    task = load_fashion_task(seed, split)
    assert task.unlabeled is not None
    angles, rng = np.arange(-42, 43, 6), np.random.default_rng(0)

    def rotate_image(image: np.ndarray, angle: np.integer) -> np.ndarray:
        return ndimage.rotate(image, angle, reshape=False, order=1)

    clips = [np.stack([rotate_image(image, angle) for angle in angles]) for image in task.unlabeled[:500]]
    images = np.stack([rotate_image(image, rng.choice(angles)) for image in task.evaluation[0]])
    return Task(task.labeled, (images, task.evaluation[1]), clips=clips)


TASKS: dict[str, tuple[Callable[[int, str], Task], Sequence[str]]] = {
    "Digits, 50 labels": (load_digits_task, ["NeighborEmbedding", "VAT", "Consistency"]),
    "Rotated Fashion, 100 labels": (load_rotated_fashion_task, ["TemporalCoherence"]),
    "Fashion, 100 labels": (load_fashion_task, ["NeighborEmbedding", "VAT", "Consistency"]),
}


def measure_error_rate(task: Task, technique_name: str, width: int, seed: int) -> float:
    x, y = task.labeled
    techniques = [] if technique_name == "none" else [getattr(kr, technique_name)()]
    keras.utils.set_random_seed(seed)
    model = kr.regularize(kr.models.mlp(x.shape[1:], 10, (128, width)), techniques)
    learning_rate = keras.optimizers.schedules.CosineDecay(2e-3, STEPS)
    model.compile(keras.optimizers.Adam(learning_rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = kr.data.mix(
        x,
        y,
        unlabeled=task.unlabeled if techniques else None,
        neighbors=10 if technique_name == "NeighborEmbedding" else None,
        clips=task.clips if techniques else None,
        unlabeled_batch_size=64,
        steps_per_epoch=STEPS,
    )
    model.fit(batches, verbose=0)
    return float(np.mean(np.argmax(model(task.evaluation[0]), axis=1) != task.evaluation[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="the evaluation split")
    add_output_argument(parser)
    arguments = parser.parse_args()
    rows = []
    for task_name, (load_task, technique_names) in TASKS.items():
        tasks = [load_task(seed, arguments.split) for seed in range(arguments.seeds)]
        for name in ("none", *technique_names):
            errors = [
                np.mean([measure_error_rate(task, name, width, seed) for seed, task in enumerate(tasks)])
                for width in WIDTHS
            ]
            rows.append({"task": task_name, "technique": name, "errors": errors})
    measurements = Measurements(rows, {"split": arguments.split, "widths": WIDTHS})
    print(write_results(arguments.output, "unlabeled_defaults", measurements))


if __name__ == "__main__":
    main()
