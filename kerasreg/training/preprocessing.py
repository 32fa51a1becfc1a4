"""Applying a KerasHub task's preprocessor, which its own `fit`, `evaluate` and `predict` run outside `call`."""

import functools
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, backend
from kerasreg.data.batch_sources import ArrayBatches, MixedBatches
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError


def has_preprocessor(network: keras.Model) -> bool:
    method = getattr(network, "preprocess_samples", None)
    return method is not None and (method.__qualname__ != "Task.preprocess_samples" or network.preprocessor is not None)


def preprocess_eagerly(network: keras.Model, batch: tuple[Nest, Nest, Nest]) -> tuple[Nest, Nest, Nest]:
    """Return the `(x, y, sample_weight)` of `batch`, preprocessed as in the `*_on_batch` methods of `network`."""
    if not has_preprocessor(network):
        return batch
    return keras.utils.unpack_x_y_sample_weight(_preprocess_batch(network.preprocess_samples, convert_to_arrays(batch)))


def _preprocess_batch(preprocess_samples: Callable[..., Nest], batch: Nest) -> Nest:
    """Return the `(x,)`, `(x, y)` or `(x, y, sample_weight)` that the network receives, as NumPy arrays."""
    samples = preprocess_samples(*keras.utils.unpack_x_y_sample_weight(batch))
    arrays = tuple(part for part in keras.utils.unpack_x_y_sample_weight(samples) if part is not None)
    return keras.tree.map_structure(keras.ops.convert_to_numpy, arrays)


def convert_to_arrays(data: Nest) -> Nest:
    """Convert to arrays as KerasHub does: tuples and dicts are structure, and a list is one array."""
    if isinstance(data, dict):
        return {name: convert_to_arrays(part) for name, part in data.items()}
    if isinstance(data, tuple):
        return tuple(map(convert_to_arrays, data))
    if not (isinstance(data, list) or hasattr(data, "__array__")):
        return data
    array = np.asarray(data)
    return array.astype(object) if array.dtype.kind in "SU" else array


def preprocess_data(network: keras.Model, data: Sequence[Nest], batch_size: int | None, shuffle: bool = False) -> Nest:
    """Return a dataset of the preprocessed batches of arrays, of a dataset or of a generator."""
    x = data[0]
    # A task's `fit` traces the preprocessor too. Called eagerly, it would round resized integer images.
    preprocess = functools.partial(_preprocess_batch, backend.compile_function(network.preprocess_samples))
    if isinstance(x, MixedBatches):
        raise KerasregError(
            "kr.data.mix requires preprocessed inputs. Apply `network.preprocessor` to them and set it to None."
        )
    if hasattr(x, "element_spec"):
        return x.map(network.preprocess_samples).prefetch(1)
    if isinstance(x, Iterator):
        return (preprocess(batch) for batch in x)
    arrays = convert_to_arrays(tuple(data))
    if compat.are_arrays(arrays) or isinstance(x, lazy_arrays.LazyArray):
        return ArrayBatches(arrays, batch_size, shuffle, preprocess)
    if not isinstance(x, keras.utils.PyDataset):
        raise KerasregError(
            "A network with a preprocessor requires arrays, a tf.data.Dataset, a PyDataset or a generator. "
            f"Received: {type(x).__name__}"
        )
    return _MappedDataset(x, preprocess)


class _MappedDataset(keras.utils.PyDataset):
    def __init__(self, dataset: keras.utils.PyDataset, transform: Callable[[Nest], Nest]) -> None:
        super().__init__()
        self._dataset, self._transform = dataset, transform
        self.on_epoch_begin, self.on_epoch_end = dataset.on_epoch_begin, dataset.on_epoch_end

    @property
    def num_batches(self) -> int | None:
        return self._dataset.num_batches

    def __getitem__(self, index: int) -> Nest:
        return self._transform(self._dataset[index])
