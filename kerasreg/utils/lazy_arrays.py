"""Arrays whose rows are read on demand, and row operations on nested structures of arrays."""

import contextlib
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from kerasreg_base.errors import KerasregError
from kerasreg_base.hashing import hash_chunks

_MAX_SAMPLED_VALUES = 2**22


class LazyArray:
    """An array-like that is indexed along its first axis and reads only the requested rows."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | ArrayLike) -> np.ndarray:
        row_indices = np.asarray(range(len(self))[index] if isinstance(index, slice) else index)
        row_indices = np.flatnonzero(row_indices) if row_indices.dtype == bool else row_indices.astype(int)
        if ((row_indices < -len(self)) | (row_indices >= len(self))).any():
            raise IndexError(f"Index out of range for an array with {len(self)} rows. Received: {index!r}")
        return self.read_rows(row_indices.reshape(-1) % len(self)).reshape(*row_indices.shape, *self.shape[1:])


type Array = np.ndarray | LazyArray


class DiskArray(LazyArray):
    """Rows of uint8 in an anonymous temporary file. A memory map would count toward the resident set size."""

    def __init__(self, rows: Iterable[np.ndarray], row_shape: Sequence[int]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        row_count = 0
        for row in rows:
            row_count += 1
            try:
                self._file.write(row.astype("uint8").tobytes())
            except OSError as error:
                raise KerasregError(
                    f"Cannot write decoded images to {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a directory with more free space."
                ) from error
        self.shape, self.dtype = (row_count, *row_shape), np.dtype("uint8")

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        output = np.empty((len(rows), *self.shape[1:]), self.dtype)
        with self._lock:
            for output_row, row in zip(output, rows, strict=True):
                self._file.seek(int(row) * output_row.nbytes)
                self._file.readinto(output_row.data)
        return output


class RowSubset(LazyArray):
    """A view of some rows of another array."""

    def __init__(self, array: Array, indices: np.ndarray | range) -> None:
        self._array, self._indices = array, indices
        self.shape, self.dtype = (len(indices), *array.shape[1:]), array.dtype

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        indices = self._indices
        return self._array[indices.start + rows * indices.step if isinstance(indices, range) else indices[rows]]


class ConcatenatedArray(LazyArray):
    """A view of several arrays concatenated along the first axis and multiplied by `factor`."""

    def __init__(self, parts: Sequence[Array], factor: float = 1.0) -> None:
        self._parts, self._factor = list(parts), factor
        self._offsets = np.cumsum([0, *map(len, parts)])
        self.shape = (int(self._offsets[-1]), *parts[0].shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts}) if factor == 1 else np.dtype("float32")

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        output = np.empty((len(rows), *self.shape[1:]), self.dtype)
        part_indices = np.searchsorted(self._offsets, rows, side="right") - 1
        for index in np.unique(part_indices):
            is_in_part = part_indices == index
            output[is_in_part] = self._parts[index][rows[is_in_part] - self._offsets[index]]
        return output if self._factor == 1 else output * np.float32(self._factor)


def convert_to_array(data: object) -> Any:
    """Return a `LazyArray` unchanged, and anything else as a NumPy array."""
    if isinstance(data, LazyArray):
        return data
    array = np.asarray(data)
    if array.dtype == object:
        # For example, a DataFrame with numeric and boolean columns, or targets that contain None.
        with contextlib.suppress(TypeError, ValueError):
            return array if any(isinstance(value, str | bytes) for value in array.flat) else array.astype("float32")
    return array


def convert_structure(data: Any, description: str) -> Any:
    """Convert a nested structure to arrays with equal row counts. A nested list of numbers is one array."""
    if isinstance(data, dict):
        arrays: Any = {name: convert_structure(part, description) for name, part in data.items()}
    elif isinstance(data, list | tuple) and data and all(np.ndim(part) and hasattr(part, "shape") for part in data):
        arrays = tuple(convert_structure(part, description) for part in data)
    else:
        arrays = convert_to_array(data)
    row_counts = sorted({array.shape[0] if array.shape else 0 for array in keras.tree.flatten(arrays)})
    if len(row_counts) != 1 or not row_counts[0]:
        raise KerasregError(
            f"{description} must be arrays of equal length, with at least one example. Received: lengths {row_counts}"
        )
    return arrays


def count_rows(arrays: Any) -> int:
    return len(keras.tree.flatten(arrays)[0])


def take_rows(arrays: Any, indices: np.ndarray | slice) -> Any:
    """Read the same rows from every array in a nested structure."""
    return keras.tree.map_structure(lambda array: array[indices], arrays)


def select_rows(array: Array, indices: np.ndarray) -> Array:
    """Return the rows at `indices`, lazily if `array` is lazy."""
    return RowSubset(array, indices) if isinstance(array, LazyArray) else array[indices]


def concatenate_rows(arrays: Iterable[Any]) -> Any:
    """Concatenate the arrays that are not None, lazily if any is lazy. Return None if there are none."""
    parts = [array for array in arrays if array is not None]
    if len(parts) < 2:
        return parts[0] if parts else None
    return ConcatenatedArray(parts) if any(isinstance(part, LazyArray) for part in parts) else np.concatenate(parts)


def sample_rows(array: Array, max_values: int = _MAX_SAMPLED_VALUES) -> np.ndarray:
    """Return evenly spaced rows with about `max_values` values in total."""
    row_count = min(len(array), max(max_values // max(int(np.prod(array.shape[1:])), 1), 2))
    return array[np.linspace(0, len(array) - 1, row_count).astype(int)]


def hash_arrays(arrays: Iterable[Array]) -> str:
    """Return a short digest of the shapes and values. A lazy array contributes a sample of its rows."""

    def generate_chunks() -> Iterator[str | memoryview]:
        for array in arrays:
            yield repr(array.shape)
            yield np.ascontiguousarray(sample_rows(array) if isinstance(array, LazyArray) else array).data

    return hash_chunks(generate_chunks())[:16]


def predict_in_batches(model: keras.Model, x: Any, batch_size: int = 256) -> Any:
    """Run `model.predict` on a nested structure of arrays, without the overhead of `tf.data`."""
    offsets = range(0, count_rows(x), batch_size)
    batches = [model.predict_on_batch(take_rows(x, slice(offset, offset + batch_size))) for offset in offsets]
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)
