"""Conversion of the data arguments of `fit`, `evaluate` and `predict` to Keras data adapters."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
from keras.utils import unpack_x_y_sample_weight

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, backend
from kerasreg.core.mixed_inputs import split_mixed_inputs
from kerasreg.data.batch_sources import ArrayBatches, BatchSource, MixedBatches
from kerasreg.training import preprocessing
from kerasreg.utils.lazy_arrays import LazyArray
from kerasreg_base.errors import KerasregError

type Arguments = dict[str, Any]

DATA_ARGUMENTS = ("x", "y", "sample_weight")


def get_data_arguments(arguments: Mapping[str, Any]) -> Sequence[Nest]:
    return tuple(map(arguments.get, DATA_ARGUMENTS))


def convert_data(network: keras.Model, data: Sequence[Nest], batch_size: int | None, shuffle: bool) -> Sequence[Nest]:
    """Return `(x, y, sample_weight)`, with `x` as batches if it is lazy or if `network` has a preprocessor."""
    if preprocessing.has_preprocessor(network):
        return preprocessing.preprocess_data(network, data, batch_size, shuffle), None, None
    if isinstance(data[0], LazyArray):
        return ArrayBatches(data, batch_size, shuffle), None, None
    return data


def create_adapter(
    model: keras.Model,
    data: Sequence[Nest],
    batch_size: int | None,
    steps: int | None,
    shuffle: bool | str = False,
    class_weight: Mapping[int, float] | None = None,
    get_seed: Callable[[], int] = lambda: 0,
) -> Nest:
    """Return an adapter for the result of `convert_data`, or `x` itself if Keras's default adapter suffices."""
    x, use_host_batches = data[0], backend.supports_host_batches(model)
    if isinstance(x, BatchSource):
        return compat.BatchSourceAdapter(
            lambda: x.iterate_epoch(get_seed()), x.steps, x.has_uniform_batch_size, class_weight, use_host_batches
        )
    if (shuffle or use_host_batches) and x is not None and compat.are_arrays(tuple(data)):
        options = (batch_size, steps, shuffle, class_weight)
        return compat.ShuffledArrayAdapter(get_seed, *data, *options, use_host_batches=use_host_batches)
    return x


def adapt_evaluation_data(
    model: keras.Model, data: Sequence[Nest], batch_size: int | None, steps: int | None
) -> Sequence[Nest]:
    """Return the `(x, y, sample_weight)` to pass to Keras for validation or `evaluate`."""
    check_not_mixed(data[0])
    data = convert_data(model.network, data, batch_size, shuffle=False)
    return create_adapter(model, data, batch_size, steps), *data[1:]


def adapt_prediction_data(network: keras.Model, x: Nest, batch_size: int | None) -> Nest:
    """Return the `x` to pass to Keras's `predict`, which does not accept host batches."""
    check_not_mixed(x)
    x = convert_data(network, (x, None, None), batch_size, shuffle=False)[0]
    if isinstance(x, BatchSource):
        return compat.BatchSourceAdapter(
            lambda: x.iterate_epoch(0), x.steps, x.has_uniform_batch_size, None, use_host_batches=False
        )
    return x


def check_not_mixed(x: Nest) -> None:
    if isinstance(x, MixedBatches):
        raise KerasregError("The batches of kr.data.mix are for training. Validate and predict on plain inputs.")


def peek_first_batch(x: Nest, batch_size: int = 1) -> tuple[Nest, Nest]:
    """Return a replacement for `x` that still yields every batch, and the inputs of its first batch."""
    if iterate_inputs := create_input_iterator(x, batch_size):
        return x, next(iterate_inputs())
    first_batch = next(x)
    return (batch for batch in itertools.chain([first_batch], x)), unpack_x_y_sample_weight(first_batch)[0]


def create_input_iterator(x: Nest, batch_size: int | None) -> Callable[[], Iterator[Nest]] | None:
    """Return a function that iterates over the inputs in `x`, or None if `x` can be read only once.

    Arrays are shuffled with a fixed seed, since callers read only the first batches.
    """
    if isinstance(x, Iterator):
        return None

    def iterate_batches() -> Iterator[Nest]:
        source = ArrayBatches([x], batch_size, shuffle=True) if isinstance(x, LazyArray) else x
        if isinstance(source, BatchSource):
            return source.iterate_epoch(0)
        if compat.are_arrays(source):
            source = compat.ShuffledArrayAdapter(lambda: 0, source, batch_size=batch_size, shuffle=True)
        return compat.iterate_numpy_batches(source)

    return lambda: (split_mixed_inputs(unpack_x_y_sample_weight(batch)[0])[0] for batch in iterate_batches())
