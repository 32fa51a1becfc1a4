"""Reading labeled and unlabeled data for an existing model, of any modality."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kerasreg.data.dataset import RawDataset, Split
from kerasreg.data.file_access import check_exists
from kerasreg.data.preprocessing.images import ImageTransform
from kerasreg.data.readers import npz, unlabeled_files
from kerasreg.data.readers.registry import InputBatch, Reader, find_preprocessor_reader, find_reader
from kerasreg.data.specs import DataSpec, InputSpec
from kerasreg.data.targets import Targets, from_task_dict, map_labels, to_task_dict
from kerasreg.data.validation import check_inputs, check_split, check_value_range
from kerasreg.utils.lazy_arrays import Array
from kerasreg_base.catalog import is_table
from kerasreg_base.errors import KerasregError, format_names

_IMAGE_BATCH_SIZE = 1024


class LabeledSplit(NamedTuple):
    """A pair `(x, y)`, and a description such as "the test split of digits.npz"."""

    split: Split
    description: str


def read_labeled_split(
    source: str,
    spec: DataSpec,
    split_name: str | None = None,
    targets: Sequence[str] = (),
    training_targets: Sequence[str] = (),
) -> LabeledSplit:
    """Read one split of a source as the inputs and targets of an existing model.

    Args:
        source: A path or a dataset name, as for `kr.data.load`.
        spec: The model's specification.
        split_name: The split. By default "test", or the whole source if it has only one split.
        targets: The names of the targets in `source`, in the order of the model's tasks.
        training_targets: The `target` argument in training, from which the default for `targets` follows.

    Raises:
        KerasregError: If the format, shape, value range or classes do not match `spec`, or the split is absent.
    """
    reader = find_reader(source)
    expected_reader = find_preprocessor_reader(spec.preprocessor) if spec.preprocessor else Reader
    if reader.preprocessor_kind != expected_reader.preprocessor_kind:
        raise KerasregError(f"This model is scored on {expected_reader.description}. Received: {source}")
    raw_data = reader.read_labeled(source, spec, targets, training_targets)
    if split_name is None and len(raw_data.splits) == 1:
        split_name, description = next(iter(raw_data.splits)), f"all of {raw_data.name}"
    else:
        split_name = split_name or "test"
        description = f"the {split_name} split of {raw_data.name}"
    if split_name not in raw_data.splits:
        available_splits = format_names(raw_data.splits)
        raise KerasregError(f"{raw_data.name} has no split {split_name!r}. Available splits: {available_splits}.")
    x, y = raw_data.splits[split_name]
    check_split(f"The data of {raw_data.name}", x, y, spec.input_spec.shape)
    check_value_range(raw_data.name, x, spec.input_spec)
    return LabeledSplit((x, _encode_targets(x, y, raw_data, spec)), description)


def read_input_batches(paths: Sequence[Path], spec: DataSpec) -> Iterator[InputBatch]:
    """Yield an existing model's inputs: a row for each image, array entry, table row or word under `paths`.

    Raises:
        KerasregError: If a path does not exist, or its contents do not match `spec`.
    """
    for path in paths:
        check_exists(path)
    if spec.preprocessor:
        reader = find_preprocessor_reader(spec.preprocessor)
        yield from (reader.read_inputs(path, spec, is_only_path=len(paths) == 1) for path in paths)
        return
    files = [file for path in paths for file in (unlabeled_files.find_images(path) if path.is_dir() else [path])]
    for is_numpy_file, group in itertools.groupby(files, npz.is_numpy_file):
        if is_numpy_file:
            yield from (_read_array_batch(file, spec.input_spec) for file in group)
        else:
            batches = itertools.batched(group, _IMAGE_BATCH_SIZE)
            yield from (_read_image_batch(batch, spec.input_spec) for batch in batches)


def read_unlabeled(path: Path, spec: DataSpec) -> Array:
    """Return the examples at `path` as unlabeled training inputs."""
    if spec.preprocessor:
        return find_preprocessor_reader(spec.preprocessor).read_unlabeled(path, spec)
    if not npz.is_numpy_file(path):
        return unlabeled_files.read_images(path, get_image_shape(spec.input_spec, path))
    return _convert_array(npz.read_input_array(path, ["train"]), path, spec.input_spec)


def get_image_shape(input_spec: InputSpec, path: Path) -> tuple[int, ...]:
    """Return the shape to which the images at `path` are converted. Raise unless the inputs are images."""
    if input_spec.modality != "image":
        raise KerasregError(f"{path} is read as images, but the labeled inputs have shape {input_spec.shape}.")
    return input_spec.shape


def _encode_targets(x: Array, y: Targets, raw_data: RawDataset, spec: DataSpec) -> Targets:
    """Match the source's targets to the model's tasks, by name or else by position."""
    source_targets, encoded_targets = to_task_dict(y), {}
    for index, (task, task_spec) in enumerate(spec.task_specs.items()):
        source_task = task if task in source_targets else list(source_targets)[index]
        values = source_targets[source_task]
        if task_spec.kind == "reconstruction":
            values = x
        elif task_spec.is_classification:
            values = map_labels(task_spec.class_names, values, raw_data.name, raw_data.get_class_names(source_task))
        elif values.dtype.kind in "US":
            raise KerasregError(f"The model requires numeric targets. Received: strings in {raw_data.name}")
        encoded_targets[task] = values
    return from_task_dict(encoded_targets)


def _convert_array(x: np.ndarray, path: Path, input_spec: InputSpec) -> np.ndarray:
    x = ImageTransform.from_spec(input_spec).transform_batch(x, str(path))
    check_inputs(f"The data of {path}", x, input_spec.shape)
    return x


def _read_array_batch(path: Path, input_spec: InputSpec) -> InputBatch:
    x, shape = npz.read_input_array(path), input_spec.shape
    is_single_example = x.shape == shape or (input_spec.modality == "image" and x.shape == shape[:2])
    x = _convert_array(x[None] if is_single_example else x, path, input_spec)
    check_value_range(str(path), x, input_spec)
    return InputBatch({"input": [f"{path}[{row}]" for row in range(len(x))]}, x)


def _read_image_batch(files: Sequence[Path], input_spec: InputSpec) -> InputBatch:
    if input_spec.modality != "image":
        raise KerasregError(
            f"The model takes rows of shape {input_spec.shape} in an .npy or .npz file. Received: {files[0]}"
        )
    if is_table(files[0].name):
        raise KerasregError(f"The model takes images. Received: {files[0]}")
    x = np.stack(list(map(ImageTransform.from_spec(input_spec).read_file, files)))
    if black_files := [file for file, image in zip(files, x, strict=True) if not image.any()]:
        warnings.warn(f"Images are entirely black or transparent: {format_names(black_files, 5)}", stacklevel=2)
    return InputBatch({"input": list(map(str, files))}, x)
