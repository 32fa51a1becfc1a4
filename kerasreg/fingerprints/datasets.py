"""Descriptions of a `PyDataset` and of a `tf.data.Dataset` that do not depend on their random order."""

import contextlib
import os
import random
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import keras
import numpy as np

from kerasreg._backend import Nest
from kerasreg.fingerprints.user_code import get_used_attributes, list_class_attributes
from kerasreg_base.hashing import hash_file

if TYPE_CHECKING:
    from kerasreg._backend.tensorflow.datasets import TFDataset

type HashFunction = Callable[[object], str]

_CHUNK_ROW_COUNT = 256
_FILE_OPERATION_PATTERN = re.compile(r"ReadFile|(Record|TextLine|CSV)Dataset")
# These stages may read a finite prefix of an infinite input.
_TRUNCATING_OPERATION_PATTERN = re.compile("Take|Zip|Repeat|Directed")


def describe_py_dataset(dataset: keras.utils.PyDataset, hash_value: HashFunction) -> object:
    """Return the sorted row digests or, if rows are random or infinite, the code, attributes and constant targets."""
    definition = list_class_attributes(type(dataset)), get_used_attributes(dataset)
    if dataset.num_batches is None:
        return definition

    def hash_epoch() -> tuple[list[str], list[str]]:
        row_digests: list[str] = []
        target_digests: list[str] = []
        for index in range(dataset.num_batches):
            batch = dataset[index]
            row_digests += map(hash_value, _split_rows(batch))
            target_digests += map(hash_value, _split_rows(keras.utils.unpack_x_y_sample_weight(batch)[1]))
        return sorted(row_digests), sorted(target_digests)

    with _preserve_random_state():
        (row_digests, target_digests), (repeated_row_digests, repeated_target_digests) = hash_epoch(), hash_epoch()
    if row_digests == repeated_row_digests:
        return dataset.num_batches, row_digests
    return definition, target_digests if target_digests == repeated_target_digests else None


def describe_tf_dataset(dataset: "TFDataset", hash_value: HashFunction, is_finite: bool) -> object:
    """Return the element digests of the deterministic part of the pipeline, and the definitions of later stages."""
    # Imported here, since the JAX backend does not require TensorFlow.
    from kerasreg._backend.tensorflow import datasets

    reads_files = has_hashed_files = False

    def describe_pipeline(stage: "TFDataset", later_operations: str, is_finite: bool) -> object:
        nonlocal reads_files, has_hashed_files
        stages = datasets.list_stages(stage)
        calls_python = "PyFunc" in " ".join(map(datasets.join_operation_types, stages))
        may_be_infinite = calls_python and not is_finite and stage.cardinality() < 0
        if not (
            may_be_infinite
            or any(map(datasets.is_random_stage, stages))
            or any(map(datasets.is_infinite_stage, stages))
        ):
            with _preserve_random_state():
                element_digests = _hash_elements(stage, later_operations, hash_value)
                if not calls_python or element_digests == _hash_elements(stage, later_operations, hash_value):
                    has_hashed_files |= any(file_digests for _, file_digests in element_digests)
                    return element_digests
        operations, sources = datasets.join_operation_types(stage), datasets.get_input_datasets(stage)
        if "GeneratorDataset" in operations or not (sources or "RandomDataset" in operations):
            raise TypeError("The source of the dataset is random or may be infinite.")
        reads_files |= bool(_FILE_OPERATION_PATTERN.search(operations))
        is_finite = is_finite and not _TRUNCATING_OPERATION_PATTERN.search(operations)
        inputs = [describe_pipeline(source, f"{later_operations} {operations}", is_finite) for source in sources]
        return datasets.describe_stage(stage), inputs

    description = describe_pipeline(dataset, "", is_finite)
    if reads_files and not has_hashed_files:
        raise TypeError("The dataset reads files whose paths it computes.")
    return description


def _hash_elements(
    dataset: "TFDataset", later_operations: str, hash_value: HashFunction
) -> list[tuple[str, tuple[str, ...]]]:
    """Return the digest of each element and, if a later stage may read files, of the files that it names."""
    elements: Iterable[Nest] = dataset
    specs = keras.tree.flatten(dataset.element_spec)
    if all(type(spec).__name__ == "TensorSpec" and spec.shape.is_fully_defined() for spec in specs):
        elements = (row for batch in dataset.batch(_CHUNK_ROW_COUNT) for row in _split_rows(batch))
    may_read_files = "PyFunc" in later_operations or _FILE_OPERATION_PATTERN.search(later_operations)
    digests = [(hash_value(element), _hash_files(element) if may_read_files else ()) for element in elements]
    return sorted(digests) if "Shuffle" in later_operations else digests


def _hash_files(element: Nest) -> tuple[str, ...]:
    """Return the digests of the files whose paths occur in `element`."""
    string_arrays = [array for array in map(np.asarray, keras.tree.flatten(element)) if array.dtype.kind in "OS"]
    return tuple(hash_file(path) for array in string_arrays for path in array.ravel().tolist() if os.path.isfile(path))


def _split_rows(batch: Nest) -> Iterator[tuple[np.ndarray, ...]]:
    return zip(*(np.asarray(leaf) for leaf in keras.tree.flatten(batch) if leaf is not None), strict=False)


@contextlib.contextmanager
def _preserve_random_state() -> Iterator[None]:
    """Restore the global generators, so that reading an augmented dataset does not change the training run."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
