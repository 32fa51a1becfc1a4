"""NumPy's .npz and .npy formats, read without unpickling."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kerasreg.data.dataset import CREDITS, SPLIT_NAMES, RawDataset
from kerasreg.data.readers.registry import Reader, ReadOptions, register_reader
from kerasreg.data.targets import SINGLE_TASK, from_task_dict
from kerasreg.utils.splits import SPLIT_ALIASES
from kerasreg_base import files
from kerasreg_base.catalog import SAMPLE_DATASET
from kerasreg_base.errors import KerasregError, format_names, suggest_names

_INPUT_NAMES = ("x", "images", "image", "data", "features", "inputs")
_TARGET_NAMES = ("y", "labels", "label", "targets", "target")


@register_reader
class NpzReader(Reader):
    """The reader of .npz files."""

    def matches(self, source: str) -> bool:
        return Path(source).suffix.lower() == ".npz"

    def read(self, source: str, options: ReadOptions) -> RawDataset:
        """Read arrays named like `x_train`, `y_train`, `x_test`, ..., or `train_images`, ..., or `x` and `y`."""
        path, targets = Path(source).expanduser(), options.targets
        arrays = _read_arrays(path)
        stems_by_task: dict[str, Sequence[str]] = {SINGLE_TASK: _TARGET_NAMES}
        if targets:
            stems_by_task = {target if len(targets) > 1 else SINGLE_TASK: [target.lower()] for target in targets}
        splits = {}
        for split in SPLIT_NAMES:
            x = _find_array(arrays, _INPUT_NAMES, split)
            y = {task: _find_array(arrays, stems, split) for task, stems in stems_by_task.items()}
            missing_targets = [name for name, task in zip(targets or ["y"], y, strict=True) if y[task] is None]
            if x is not None and not missing_targets:
                splits[split] = (options.transform.transform_batch(x, str(path)), from_task_dict(y))
            elif x is not None:
                default_hint = f"Set `target` to one of: {format_names(arrays)}."
                hint = suggest_names(missing_targets[0], arrays) if targets else default_hint
                raise KerasregError(f"{path} has {split} inputs, but no target array {missing_targets[0]!r}. {hint}")
            elif not missing_targets or (split == "test" and not splits):
                raise KerasregError(f"{path} lacks inputs, such as 'x' or 'x_{split}'. Arrays: {format_names(arrays)}.")
        return RawDataset(str(path), splits, np.ravel(arrays.get("class_names", [])).astype(str).tolist())


@register_reader
class SampleReader(NpzReader):
    """The reader of the bundled sample of Fashion-MNIST."""

    def matches(self, source: str) -> bool:
        return source == SAMPLE_DATASET

    def read(self, source: str, options: ReadOptions) -> RawDataset:
        sample = super().read(str(Path(__file__).parents[1] / f"{SAMPLE_DATASET}.npz"), options)
        return replace(sample, name=SAMPLE_DATASET, credit=CREDITS["fashion_mnist"])


def is_numpy_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file by lowercase name. The array of an .npy file is named "x"."""
    try:
        files.check_archive_size(path)
        with path.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return {"x": content}
            return {name.lower(): np.asarray(content[name]) for name in content.files}
    except KerasregError:
        raise
    except MemoryError as error:
        raise KerasregError(f"Cannot read {path}: it does not fit in memory, or is corrupt ({error}).") from error
    except OSError as error:
        raise KerasregError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = "it is corrupt, is not a NumPy file, or contains Python objects instead of numbers or strings"
        raise KerasregError(f"Cannot read {path}: {reason}.") from error


def read_input_array(path: Path, splits: Sequence[str] = ("test", "train")) -> np.ndarray:
    """Return a file's only array, or the inputs of the first of `splits` that it has. `x` counts as "train"."""
    arrays = _read_arrays(path)
    for split in splits:
        array = next(iter(arrays.values())) if len(arrays) == 1 else _find_array(arrays, _INPUT_NAMES, split)
        if array is not None and array.dtype.kind in "biuf":
            return array
    raise KerasregError(f"{path} has no numeric inputs, such as 'x' or 'x_test'. Arrays: {format_names(arrays)}.")


def _find_array(arrays: dict[str, np.ndarray], stems: Sequence[str], split: str) -> np.ndarray | None:
    aliases = [alias for alias, name in SPLIT_ALIASES.items() if name == split]
    candidate_names = [name for stem in stems for alias in aliases for name in (f"{stem}_{alias}", f"{alias}_{stem}")]
    if split == "train":
        candidate_names += stems
    return next((arrays[name] for name in candidate_names if name in arrays), None)
