"""The dataset class, and its construction from a reader's result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from kerasreg.data.preprocessing.registry import Preprocessor
from kerasreg.data.specs import DataSpec, InputSpec, TaskSpec
from kerasreg.data.targets import (
    ClassNames,
    Targets,
    compute_labeled_mask,
    encode_targets,
    from_task_dict,
    to_task_dict,
)
from kerasreg.data.validation import check_split, check_value_range
from kerasreg.utils import lazy_arrays
from kerasreg.utils.splits import split_rows
from kerasreg_base.errors import KerasregError, format_names

# A pair `(x, y)`, where `x` is an array or a `LazyArray`.
type Split = tuple[Any, Targets]

SPLIT_NAMES = ("train", "validation", "test")
CREDITS = {
    "fashion_mnist": "Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017), MIT licence",
    "mnist": "MNIST (LeCun, Cortes and Burges), CC BY-SA 3.0 licence",
    "coil100": "COIL-100 (Nene, Nayar and Murase, Columbia University, 1996), no licence confirmed: for research",
    "en_ewt": "Universal Dependencies English EWT (Silveira et al., 2014), annotations under the CC BY-SA 4.0 licence",
}


@dataclass(frozen=True)
class Dataset:
    """Disjoint training, validation and test splits, as `kr.data.load` returns them.

    Images have shape `(count, height, width, channels)` and pixel values in [0, 255].

    Attributes:
        train: The training split, a pair `(x, y)`. With several tasks, `y` is a dictionary by task.
        validation: The validation split.
        test: The test split.
        class_names: The name of each label 0, 1, ... Empty for regression. With several tasks, a dictionary by task.
        credit: The attribution and license, if the source has them.
        unlabeled: Additional training inputs without targets, for `kr.data.mix`, or None.
        clips: A list of videos, for `kr.data.mix`, or None.
        preprocessing: The fitted `Preprocessor`: a vocabulary for text, a column encoding for a table, or None.
        is_reconstruction: Whether the targets are the inputs.

    Example:
        >>> import numpy as np
        >>> split = np.zeros((6, 4), "float32"), np.arange(6) % 2
        >>> data = kr.data.Dataset(split, split, split, ["no", "yes"])
        >>> data.input_spec.modality, data.task_specs[""].kind, data.num_outputs
        ('table', 'classification', 2)
    """

    train: Split = field(repr=False)
    validation: Split = field(repr=False)
    test: Split = field(repr=False)
    class_names: ClassNames
    credit: str = ""
    unlabeled: Any = field(default=None, repr=False)
    clips: list[lazy_arrays.Array] | None = field(default=None, repr=False)
    preprocessing: Preprocessor | None = field(default=None, repr=False)
    is_reconstruction: bool = field(default=False, repr=False)

    @property
    def spec(self) -> DataSpec:
        """The input spec, the task specs and the preprocessor."""
        return DataSpec.from_metadata(
            self.input_shape,
            self.class_names,
            self.preprocessing,
            dtype=str(self.train[0].dtype),
            is_reconstruction=self.is_reconstruction,
        )

    @property
    def input_spec(self) -> InputSpec:
        """The modality, shape, dtype and value range of the inputs."""
        return self.spec.input_spec

    @property
    def task_specs(self) -> dict[str, TaskSpec]:
        """A `TaskSpec` for each output, by task name. A single output has the name ""."""
        return self.spec.task_specs

    @property
    def splits(self) -> dict[str, Split]:
        """The three splits by name."""
        return {name: getattr(self, name) for name in SPLIT_NAMES}

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one example."""
        return self.train[0].shape[1:]

    @property
    def num_outputs(self) -> Any:
        """The number of classes or regression targets. With several tasks, a dictionary by task."""
        y, class_names = to_task_dict(self.train[1]), to_task_dict(self.class_names)
        return from_task_dict({task: len(class_names[task]) or int(np.prod(y[task].shape[1:])) for task in class_names})

    def to_reconstruction(self) -> "Dataset":
        """Return a copy whose targets are its inputs."""
        train, validation, test = ((x, x) for x, _ in self.splits.values())
        return replace(self, train=train, validation=validation, test=test, class_names=[], is_reconstruction=True)

    def check_value_range(self, source: str) -> None:
        """Raise a `KerasregError` that names `source` if an image has pixels outside `input_spec.value_range`."""
        for x, _ in self.splits.values():
            check_value_range(source, x, self.input_spec)

    def compute_fingerprints(self) -> dict[str, str]:
        """Return a hash of each split. Inputs that are stored on disk are hashed by a sample of their rows."""
        return {name: lazy_arrays.hash_arrays(keras.tree.flatten(split)) for name, split in self.splits.items()}

    def describe(self) -> str:
        """Return a one-line summary of the split sizes, the inputs, the tasks and the preprocessor."""
        split_sizes = [f"{len(x):,} {name}" for name, (x, _) in self.splits.items()]
        if self.unlabeled is not None:
            split_sizes.append(f"{len(self.unlabeled):,} unlabeled")
        if self.clips:
            split_sizes.append(f"{len(self.clips):,} clips with {sum(map(len, self.clips)):,} frames")
        parts = [", ".join(split_sizes), f"inputs {self.input_shape}"]
        for task, class_names in to_task_dict(self.class_names).items():
            summary = f"{len(class_names)} classes ({format_names(class_names, 10)})" if class_names else "regression"
            parts.append(f"{task}: {summary}" if task else summary)
            labeled_masks = [compute_labeled_mask(to_task_dict(y)[task], class_names) for _, y in self.splits.values()]
            if missing_count := sum((~mask).sum() for mask in labeled_masks):
                parts.append(f"{missing_count:,} targets missing")
        if self.preprocessing:
            parts.append(self.preprocessing.describe())
        return "; ".join(parts)


@dataclass(frozen=True)
class RawDataset:
    """The splits that a source contains, with unencoded targets. If it has `class_names`, its labels index them."""

    name: str
    splits: dict[str, Split]
    class_names: ClassNames = field(default_factory=list)
    credit: str = ""

    def get_class_names(self, task: str) -> list[str]:
        return to_task_dict(self.class_names).get(task, [])


def select_split_rows(split: Split, indices: np.ndarray) -> Split:
    x, y = split
    targets = {task: values[indices] for task, values in to_task_dict(y).items()}
    return lazy_arrays.select_rows(x, indices), from_task_dict(targets)


def create_dataset(
    raw_data: RawDataset, task_kind: str | Mapping[str, str], fractions: Mapping[str, float], seed: int
) -> Dataset:
    """Validate `raw_data`, encode its targets, and hold out `fractions` of its training split for absent splits."""
    if "train" not in raw_data.splits:
        raise KerasregError(f"{raw_data.name} has no training split. Received: {format_names(raw_data.splits)}")
    for name, (x, y) in raw_data.splits.items():
        check_split(f"The {name} data of {raw_data.name}", x, y, raw_data.splits["train"][0].shape[1:])
    encoded_targets, class_names = {}, {}
    for task in to_task_dict(raw_data.splits["train"][1]):
        targets = {name: to_task_dict(y)[task] for name, (_, y) in raw_data.splits.items()}
        kind = task_kind.get(task, "auto") if isinstance(task_kind, Mapping) else task_kind
        source = f"{task!r} in {raw_data.name}" if task else raw_data.name
        encoded_targets[task], class_names[task] = encode_targets(targets, kind, source, raw_data.get_class_names(task))
    splits = {}
    for name, (x, _) in raw_data.splits.items():
        splits[name] = x, from_task_dict({task: y[name] for task, y in encoded_targets.items()})
    for name, fraction in fractions.items():
        if name not in splits:
            first_targets = next(iter(to_task_dict(splits["train"][1]).values()))
            partition = split_rows(first_targets, fraction, seed)
            splits["train"], splits[name] = [select_split_rows(splits["train"], rows) for rows in partition]
    return Dataset(splits["train"], splits["validation"], splits["test"], from_task_dict(class_names), raw_data.credit)
