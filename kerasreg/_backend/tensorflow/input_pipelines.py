"""Input pipelines: `tf.data`, and host batches, which pass NumPy arrays directly to the traced step.

On a CPU, `tf.data` has no device work to overlap with, and adds overhead to each epoch and step.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from kerasreg._backend.protocol import Backend, Logs, Nest, Tensor


@dataclass(frozen=True)
class _HostBatches:
    make_iterator: Callable[[], Iterator[Nest]]
    has_uniform_batch_size: bool

    def __iter__(self) -> "_HostIterator":
        return _HostIterator(self.has_uniform_batch_size, self._iterate_lazily())

    def _iterate_lazily(self) -> Iterator[Nest]:
        """Defer `make_iterator`, since Keras calls `iter` before `on_epoch_begin` sets the shuffle seed."""
        yield from self.make_iterator()


@dataclass(frozen=True)
class _HostIterator:
    has_uniform_batch_size: bool
    batches: Iterator[Nest]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Nest:
        return keras.tree.map_structure(_convert_to_tensor, next(self.batches), none_is_leaf=False)


class InputPipelinesMixin(Backend):
    def supports_host_batches(self, model: keras.Model) -> bool:
        is_undistributed = not self.has_strategy() and model.distribute_strategy is tf.distribute.get_strategy()
        return is_undistributed and not tf.config.get_visible_devices("GPU")

    def create_host_batches(
        self, make_iterator: Callable[[], Iterator[Nest]], has_uniform_batch_size: bool
    ) -> Iterable[Nest]:
        return _HostBatches(make_iterator, has_uniform_batch_size)

    def wrap_host_batches(
        self, model: keras.Model, step: Callable[[Nest], Logs], keras_function: Callable[..., Nest]
    ) -> Callable[..., Nest]:
        traces_by_spec: dict[str, Callable[[Nest], Logs]] = {}

        def run_batch(batch: Nest, has_uniform_batch_size: bool) -> Logs:
            if model.run_eagerly:
                return step(batch)
            # With an unknown batch size, one trace also handles a partial last batch.
            specs = keras.tree.map_structure(
                lambda x: tf.TensorSpec((x.shape[0] if has_uniform_batch_size else None, *x.shape[1:]), x.dtype),
                batch,
                none_is_leaf=False,
            )
            if (key := repr(specs)) not in traces_by_spec:
                # A new function each time, since one whose first trace raised cannot be traced again.
                traced_step = tf.function(step, autograph=False, jit_compile=model.jit_compile)
                traces_by_spec[key] = traced_step.get_concrete_function(specs)
            return traces_by_spec[key](batch)

        def run_steps(iterator: Iterator[Nest]) -> Logs:
            if not isinstance(iterator, _HostIterator):
                return keras_function(iterator)
            batches = itertools.islice(iterator, model.steps_per_execution)
            logs = [run_batch(batch, iterator.has_uniform_batch_size) for batch in batches]
            if not logs:
                raise StopIteration
            return logs[-1]

        return run_steps

    def create_dataset(self, make_iterator: Callable[[], Iterator[Nest]], specs: Nest) -> tf.data.Dataset:
        return tf.data.Dataset.from_generator(make_iterator, output_signature=specs).prefetch(2)

    def disable_warm_start(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        options = tf.data.Options()
        options.experimental_warm_start = False
        return dataset.with_options(options)


def _convert_to_tensor(array: np.ndarray) -> Tensor:
    return tf.constant(array.astype(keras.config.floatx(), copy=False) if array.dtype.kind == "f" else array)
