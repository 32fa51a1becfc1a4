"""Keras's data adapters, which supply the batches of `fit`, `evaluate` and `predict`."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras.src.trainers.data_adapters import array_slicing, get_data_adapter
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.trainers.data_adapters.data_adapter import DataAdapter
from keras.src.trainers.data_adapters.data_adapter_utils import class_weight_to_sample_weights, get_tensor_spec
from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter
from keras.src.trainers.epoch_iterator import EpochIterator

from kerasreg._backend import Nest, backend
from kerasreg_base.errors import KerasregError


class ShuffledArrayAdapter(ArrayDataAdapter):
    """Keras's array adapter, with the order of each epoch seeded by `get_seed()`.

    Keras seeds the order with a Python integer, which TensorFlow freezes at zero when it traces the dataset.
    """

    def __init__(self, get_seed: Callable[[], int], *args: Any, use_host_batches: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._get_seed, self._use_host_batches = get_seed, use_host_batches
        self._epoch = keras.Variable(0, dtype="int32", trainable=False)

    def get_tf_dataset(self) -> Iterable[Nest]:
        if self._use_host_batches and _are_numeric_arrays(self._inputs) and self._shuffle != "batch":
            return backend.create_host_batches(self._iterate_epoch, not self.has_partial_batch or self.num_batches == 1)
        return backend.disable_warm_start(super().get_tf_dataset())

    def _iterate_epoch(self) -> Iterator[Nest]:
        """Yield the batches in the order of the `tf.data` dataset."""
        order, arrays = np.arange(self._num_samples), keras.tree.lists_to_tuples(self._inputs)
        order = self._tf_shuffle(order).numpy() if self._shuffle else order
        for indices in np.split(order, range(self._batch_size, len(order), self._batch_size)):
            yield keras.tree.map_structure(operator.itemgetter(indices), arrays, none_is_leaf=False)

    def on_epoch_begin(self) -> None:
        self._epoch.assign(self._get_seed())

    def on_epoch_end(self) -> None:
        """Do nothing, since the base method would increment `_epoch`, which stores the seed."""


class BatchSourceAdapter(DataAdapter):
    """An adapter that calls `make_iterator()` for each epoch. Unlike a `PyDataset`, it needs no random access."""

    batch_size = partial_batch_size = has_partial_batch = None
    num_batches: int | None = None

    def __init__(
        self,
        make_iterator: Callable[[], Iterator[Nest]],
        steps: int | None,
        has_uniform_batch_size: bool,
        class_weight: Mapping[int, float] | None,
        use_host_batches: bool,
    ) -> None:
        self._make_iterator, self.num_batches, self._is_uniform = make_iterator, steps, has_uniform_batch_size
        self._class_weight, self._use_host_batches = class_weight, use_host_batches

    def get_numpy_iterator(self) -> Iterator[Nest]:
        for batch in self._make_iterator():
            if not self._class_weight:
                yield batch
            elif len(batch) > 2 or keras.tree.is_nested(batch[1]):
                raise KerasregError("`class_weight` requires a single target and no sample weights.")
            else:
                yield *batch, class_weight_to_sample_weights(batch[1], self._class_weight)

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Nest]:
        return GeneratorDataAdapter(self.get_numpy_iterator()).get_jax_iterator(super_batch)

    def get_tf_dataset(self) -> Iterable[Nest]:
        first_batch = next(self.get_numpy_iterator())
        if self._use_host_batches and _are_numeric_arrays(first_batch):
            return backend.create_host_batches(self.get_numpy_iterator, self._is_uniform)
        specs = get_tensor_spec([first_batch])
        return backend.disable_warm_start(backend.create_dataset(self.get_numpy_iterator, specs))


def create_fit_adapter(arguments: Mapping[str, Any]) -> tuple[DataAdapter, int | None]:
    """Return the training data adapter and the number of steps that `fit` would derive from its `arguments`."""
    argument_names = ("x", "y", "sample_weight", "batch_size", "steps_per_epoch", "shuffle", "class_weight")
    iterator = EpochIterator(**{name: arguments[name] for name in argument_names})
    return iterator.data_adapter, iterator.num_batches


def get_adapter_epoch(adapter: object) -> int | None:
    """Return the epoch count by which Keras's own adapters shuffle: arrays under JAX, and a `PyDataset`."""
    epoch = getattr(adapter, "_epoch", None)
    return epoch if isinstance(epoch, int) else None


def set_adapter_epoch(adapter: object, epoch: int | None) -> None:
    if epoch is not None:
        vars(adapter)["_epoch"] = epoch


def iterate_numpy_batches(data: object) -> Iterator[Nest]:
    """Iterate once over any `x` that `fit` accepts without `y`."""
    return get_data_adapter(data).get_numpy_iterator()


def take_rows(arrays: Nest, indices: np.ndarray) -> Nest:
    """Index every array in a structure: NumPy, pandas, sparse, ragged or a backend's tensors."""
    sliceable_arrays = array_slicing.convert_to_sliceable(arrays)
    return keras.tree.map_structure(lambda array: None if array is None else array[indices], sliceable_arrays)


def _are_numeric_arrays(arrays: Nest) -> bool:
    leaves = keras.tree.flatten(arrays)
    return all(leaf is None or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf") for leaf in leaves)
