"""Digests of arbitrary values that are equal across processes when the contents are equal."""

import enum
import functools
import math
import random
import types
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import keras
import numpy as np

from kerasreg.data.batch_sources import ArrayBatches, MixedBatches
from kerasreg.fingerprints import user_code
from kerasreg.fingerprints.datasets import describe_py_dataset, describe_tf_dataset
from kerasreg.fingerprints.keras_objects import describe_keras_object, describe_network
from kerasreg.utils.lazy_arrays import LazyArray
from kerasreg_base.hashing import hash_chunks

UNKNOWN = "unknown"
_CHUNK_VALUE_COUNT = 2**22


class Hasher:
    """Hashes values by content.

    Args:
        references: Objects that are hashed as their index in this list, such as the layers of the model in training.
    """

    def __init__(self, references: Iterable[object] = ()) -> None:
        # Each entry references its object, so that no `id` is reused.
        self._cache = {id(value): (value, f"reference {index}") for index, value in enumerate(references)}
        self._is_finite = True

    def compute_digest(self, value: object, is_finite: bool = True) -> str:
        """Return the SHA-256 digest of `value`, or `UNKNOWN` if part of it cannot be read, such as a generator.

        Args:
            value: Any object.
            is_finite: Whether the datasets in `value` that do not report a cardinality are known to end.
        """
        self._is_finite, previous_cache = is_finite, dict(self._cache)
        try:
            return self._hash_value(value)
        # `value` is arbitrary, and an object that cannot be hashed must not prevent training.
        except Exception:
            self._cache = previous_cache
            return UNKNOWN

    def _hash_value(self, value: object) -> str:
        if value is None or isinstance(value, str | bytes | int | float):
            return hash_chunks([repr(value)])
        if isinstance(value, Mapping):
            return hash_chunks(["mapping", *sorted(map(self._hash_value, value.items()))])
        if isinstance(value, Set):
            return hash_chunks(["set", *sorted(map(self._hash_value, value))])
        if isinstance(value, list | tuple):
            return hash_chunks(["sequence", *map(self._hash_value, value)])
        if isinstance(value, np.ndarray | np.generic | LazyArray):
            return hash_chunks(_iterate_array_chunks(value))
        if id(value) not in self._cache:
            # The placeholder terminates reference cycles.
            self._cache[id(value)] = value, "cycle"
            self._cache[id(value)] = value, self._hash_value(self._describe_object(value))
        return self._cache[id(value)][1]

    def _describe_object(self, value: Any) -> object:
        """Return the values that determine the behavior of `value`."""
        if isinstance(value, type):
            return value.__qualname__, user_code.list_class_attributes(value)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, types.FunctionType):
            return user_code.describe_function(value)
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property | functools.cached_property):
            return value.fget if isinstance(value, property) else value.func
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random | keras.random.SeedGenerator):
            return type(value).__name__
        if isinstance(value, keras.Layer):
            return describe_network(value), value.weights
        if hasattr(value, "get_config"):
            return describe_keras_object(value)
        if isinstance(value, MixedBatches):
            return value.arguments
        if isinstance(value, ArrayBatches):
            # The batch size, order and transform are determined by the arguments of `fit` and by the network.
            return value.arrays
        if hasattr(value, "element_spec") and not isinstance(value, Iterator):
            return describe_tf_dataset(value, _hash_without_cache, self._is_finite)
        if isinstance(value, keras.utils.PyDataset):
            return describe_py_dataset(value, _hash_without_cache)
        if (tensor_description := _describe_tensor(value)) is not None:
            return tensor_description
        if hasattr(value, "__wrapped__"):
            return value.__wrapped__
        if user_code.is_kerasreg_module(type(value).__module__) and not isinstance(value, enum.Enum):
            # Class and attribute names are omitted, since they may change between releases.
            return sorted(map(self._hash_value, vars(value).values()))
        # Fall back to the pickle protocol, which raises TypeError for generators, open files and locks.
        reduce_value = value.__reduce_ex__(4)
        if isinstance(reduce_value, str):
            return reduce_value
        return [list(item) if isinstance(item, Iterator) else item for item in reduce_value]


def _describe_tensor(value: Any) -> object:
    """Return the contents of a symbolic, ragged, sparse or dense tensor, or None for any other object."""
    if isinstance(value, keras.KerasTensor) or type(value).__name__.endswith(("SymbolicTensor", "Tracer")):
        return str(value.shape), str(value.dtype)
    if hasattr(value, "to_list") and hasattr(value, "row_splits"):
        return value.to_list()
    if hasattr(value, "dense_shape"):
        return value.indices, value.values, value.dense_shape
    if hasattr(value, "tocoo"):
        return value.shape, value.tocoo().coords, value.tocoo().data
    if hasattr(value, "__array__"):
        return np.asarray(value), list(getattr(value, "columns", ()))
    return None


def _hash_without_cache(value: object) -> str:
    """Hash one element of a dataset. A shared cache would keep every element in memory."""
    return Hasher()._hash_value(value)


def _iterate_array_chunks(array: Any) -> Iterator[str | bytes]:
    yield f"{tuple(map(int, array.shape))}{array.dtype}"
    rows = array if array.shape else array.reshape(1)
    chunk_size = max(_CHUNK_VALUE_COUNT // max(math.prod(rows.shape[1:]), 1), 1)
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        yield _hash_without_cache(chunk.tolist()) if chunk.dtype.kind in "OT" else chunk.tobytes()
