"""The base class of readers, and their registry."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from kerasreg.data.dataset import Dataset, RawDataset, create_dataset
from kerasreg.data.file_access import check_exists
from kerasreg.data.label_subsampling import LabeledFractions
from kerasreg.data.preprocessing.images import ImageTransform
from kerasreg.data.preprocessing.registry import Preprocessor
from kerasreg.data.specs import DataSpec
from kerasreg_base.errors import KerasregError


@dataclass(frozen=True)
class ReadOptions:
    """The validated arguments of `kr.data.load`, which documents them.

    `unlabeled_paths` is None if `Dataset.unlabeled` must be None.
    """

    targets: Sequence[str] = ()
    task: str = "auto"
    validation: float = 0.1
    test: float = 0.2
    seed: int = 0
    transform: ImageTransform = field(default_factory=ImageTransform)
    ignore: Sequence[str] = ()
    window: int = 5
    labeled: LabeledFractions = None
    unlabeled_paths: Sequence[Path] | None = None
    preprocessor: Preprocessor | None = None

    @property
    def split_fractions(self) -> dict[str, float]:
        """The fractions to hold out, in the order in which they are split off."""
        return {"test": self.test, "validation": self.validation}


class InputBatch(NamedTuple):
    """Model inputs `x`, and columns that identify each of its rows, such as a file name."""

    identifiers: dict[str, Sequence[object]]
    x: np.ndarray


class Reader:
    """The base class of data formats.

    A format of arrays or images implements `matches` and `read`. A format that fits a preprocessor sets
    `preprocessor_kind`, and overrides `load`, `read_labeled` and `read_inputs` instead of `read`.

    Attributes:
        description: The format's name in error messages.
        priority: Of the readers that match a source, the one with the highest priority reads it.
        preprocessor_kind: The `kind` of the preprocessor that `load` fits, if there is one.
        has_columns: Whether `load` applies `ignore`.
        subsamples_labels: Whether `load` itself applies `labeled` and reads the unlabeled examples.
    """

    description: ClassVar[str] = "images or an .npz file"
    priority: ClassVar[int] = 0
    preprocessor_kind: ClassVar[str | None] = None
    has_columns: ClassVar[bool] = False
    subsamples_labels: ClassVar[bool] = False

    def matches(self, source: str) -> bool:
        """Return whether `source`, a path or a name, is in this format."""
        raise NotImplementedError

    def read(self, source: str, options: ReadOptions) -> RawDataset:
        """Return the splits that `source` contains, with unencoded targets."""
        raise NotImplementedError

    def load(self, source: str, options: ReadOptions) -> Dataset:
        """Return all three splits, with encoded targets."""
        return create_dataset(self.read(source, options), options.task, options.split_fractions, options.seed)

    def read_labeled(
        self, source: str, spec: DataSpec, targets: Sequence[str], training_targets: Sequence[str]
    ) -> RawDataset:
        """Return the splits that `source` contains as inputs of an existing model, with unencoded targets."""
        # A single target has a default name in each format, which may differ from the name in training.
        if not targets and len(training_targets) > 1:
            targets = training_targets
        return self.read(source, ReadOptions(targets, transform=ImageTransform.from_spec(spec.input_spec)))

    def read_inputs(self, path: Path, spec: DataSpec, *, is_only_path: bool) -> InputBatch:
        """Return the examples at `path`, encoded by `spec.preprocessor`, for prediction."""
        raise NotImplementedError

    def read_unlabeled(self, path: Path, spec: DataSpec) -> np.ndarray:
        """Return the examples at `path`, encoded by `spec.preprocessor`, for training."""
        return self.read_inputs(path, spec, is_only_path=True).x


def check_path_without_targets(source: str, options: ReadOptions) -> Path:
    """Return the path of a source whose layout determines its targets. Raise if it is absent or `target` is set."""
    path = check_exists(Path(source))
    if options.targets:
        raise KerasregError(f"{source} takes no `target`. The classes of an image directory are its subdirectories.")
    return path


_READERS: list[Reader] = []


def register_reader[T: Reader](cls: type[T]) -> type[T]:
    """Register a `Reader` subclass with `kr.data.load`. Use it as a class decorator."""
    _READERS.append(cls())
    _READERS.sort(key=lambda reader: -reader.priority)
    return cls


def find_reader(source: str) -> Reader:
    """Return the reader of `source`. The readers of dataset names and of image directories are the fallbacks."""
    return next(reader for reader in _READERS if reader.matches(source))


def find_preprocessor_reader(preprocessor: Preprocessor) -> Reader:
    """Return the reader of the files that `preprocessor` encodes."""
    return next(reader for reader in _READERS if reader.preprocessor_kind == preprocessor.kind)
