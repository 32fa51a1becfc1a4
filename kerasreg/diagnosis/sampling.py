"""Deterministic samples of bounded size from arrays and datasets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError

type Arrays = np.ndarray | Sequence[Arrays] | Mapping[str, Arrays]

_MIN_EXAMPLES, _MAX_EXAMPLES, _MAX_VALUES = 200, 5000, 2**26
# The read limit is required because a dataset may be infinite.
_MAX_EXAMPLES_READ = 200_000


class Sample(NamedTuple):
    """Inputs, targets, their row indices in the source, and any sample weights."""

    x: Arrays
    y: Arrays
    row_indices: np.ndarray
    sample_weight: Arrays | None = None


def draw_sample(data: object, split: str) -> Sample:
    """Return a seeded random sample of arrays, or evenly spaced examples of a dataset. Errors name `split`."""
    data = getattr(data, "arrays", None) or data
    if hasattr(data, "shape"):
        raise KerasregError(f"`{split}` must be `(x, y)` or a dataset. Received: one array of shape {data.shape}")
    return _sample_arrays(data, split) if isinstance(data, tuple | list) else _sample_dataset(data, split)


def _sample_arrays(data: Sequence[object], split: str) -> Sample:
    if len(data) not in (2, 3):
        raise KerasregError(f"`{split}` must be `(x, y)` or a dataset. Received: a sequence of length {len(data)}")
    arrays = tuple(lazy_arrays.convert_structure(part, f"`{split}`") for part in (*data[:2], *_get_weights(data)))
    x_count, *other_counts = map(lazy_arrays.count_rows, arrays)
    for name, count in zip(("targets", "sample weights"), other_counts, strict=False):
        if count != x_count:
            raise KerasregError(f"`{split}` must have as many {name} as inputs. Received: {count} and {x_count}")
    indices = np.sort(np.random.default_rng(0).permutation(x_count)[: _compute_max_examples(arrays)])
    x, y, *weights = lazy_arrays.take_rows(arrays, indices)
    return Sample(x, y, indices, *weights)


def _sample_dataset(dataset: object, split: str) -> Sample:
    def concatenate_batches(*batches: np.ndarray) -> np.ndarray:
        if len(shapes := {batch.shape[1:] for batch in batches}) > 1:
            raise KerasregError(f"The examples of `{split}` must be padded to one shape. Received: {sorted(shapes)}")
        return np.concatenate(batches)

    subsets = []
    read_count, stride = 0, 1
    for batch in compat.iterate_numpy_batches(dataset):
        if not isinstance(batch, tuple) or len(batch) < 2 or not all(map(np.ndim, keras.tree.flatten(batch))):
            raise KerasregError(f"`{split}` must yield batches of `(x, y)`. Call `batch` on an unbatched dataset.")
        indices = read_count + np.arange(lazy_arrays.count_rows(batch))
        subsets.append(lazy_arrays.take_rows((*batch[:2], indices, *_get_weights(batch)), indices % stride == 0))
        read_count += len(indices)
        # The sample must span the whole dataset, which may be sorted by class.
        if read_count > stride * _compute_max_examples(batch[:2]):
            stride *= 2
            subsets = [lazy_arrays.take_rows(subset, subset[2] % stride == 0) for subset in subsets]
        if read_count >= _MAX_EXAMPLES_READ:
            break
    if not subsets:
        raise KerasregError(f"`{split}` must yield at least one batch. Received: an empty dataset")
    return Sample(*keras.tree.map_structure(concatenate_batches, *subsets))


def _get_weights(data: Sequence[object]) -> list[object]:
    """Return a list with the sample weights of `(x, y, sample_weight)`, or an empty list if there are none."""
    return [weights for weights in data[2:3] if weights is not None]


def _compute_max_examples(arrays: Arrays) -> int:
    example_size = sum(int(np.prod(array.shape[1:])) for array in keras.tree.flatten(arrays))
    return int(np.clip(_MAX_VALUES // max(example_size, 1), _MIN_EXAMPLES, _MAX_EXAMPLES))
