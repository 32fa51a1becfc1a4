"""Stateless PRNG keys, and fast sampling of masks and signs."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import keras
import numpy as np
from keras import ops

from kerasreg._backend import Tensor, backend

_DRAW_STRIDE, _AUXILIARY_STRIDE, _STREAM_STRIDE, _REPLICA_STRIDE = 1_009, 1_299_709, 15_485_863, 104_395_301
_BYTE_TO_SIGNS = 2 * np.unpackbits(np.arange(256, dtype="uint8")[:, None], axis=1).astype("float32") - 1


class StatelessSeedGenerator(keras.random.SeedGenerator):
    """A seed generator without a variable, whose seeds depend only on a key and the number of previous calls.

    Generators with equal arguments return equal seeds, so a step can replay its forward pass with the same masks.
    Each replica has an independent sequence.

    Args:
        key: A seed from a `keras.random.SeedGenerator`.
        stream: An index that distinguishes generators with the same `key`.
    """

    def __init__(self, key: Tensor, stream: Tensor = 0) -> None:
        self.key = offset_key(offset_key(key, stream, _STREAM_STRIDE), backend.get_replica_index(), _REPLICA_STRIDE)
        self._draw_count = 0

    def next(self, ordered: bool = True) -> Tensor:
        self._draw_count += 1
        return offset_key(self.key, self._draw_count, _DRAW_STRIDE)


def offset_key(key: Tensor, index: Tensor, stride: int) -> Tensor:
    """Add `index * stride` to `key[0]`. Keras increments `key[1]`, so no later step has the resulting key."""
    return key + ops.cast(index, key.dtype) * ops.convert_to_tensor([stride, 0], key.dtype)


def derive_auxiliary_key(key: Tensor, pass_index: int) -> Tensor:
    """Return the key of a step's auxiliary forward pass `pass_index`."""
    return offset_key(key, pass_index, _AUXILIARY_STRIDE)


def get_seed_states(layer: keras.Layer) -> list[keras.Variable]:
    """Return the state variables of all seed generators in `layer`."""
    return [variable for variable in layer.variables if variable.name == "seed_generator_state"]


@contextlib.contextmanager
def offset_replica_seeds(layer: keras.Layer) -> Iterator[None]:
    """Give each replica distinct seeds in `layer` within the context. Keras uses the same seeds on all replicas."""
    seed_states = get_seed_states(layer) if backend.get_replica_count() > 1 else []
    for state in seed_states:
        state.assign(offset_key(backend.read_value(state), backend.get_replica_index(), _REPLICA_STRIDE))
    yield
    for state in seed_states:
        state.assign(offset_key(backend.read_value(state), backend.get_replica_index(), -_REPLICA_STRIDE))


def sample_keep_mask(shape: Tensor, rate: Tensor, dtype: str, seed: keras.random.SeedGenerator) -> Tensor:
    """Return a mask that is 0 with probability `rate` and otherwise `1 / (1 - rate)`, so its mean is 1."""
    # 16-bit samples are several times faster than floats, and represent `rate` to within 1e-5.
    samples = _truncate_to_shape(shape, backend.sample_bits((math.prod(shape) + 1) // 2, seed.next(), "uint16"))
    keep_mask = samples >= ops.cast(ops.minimum(rate * 2**16 + 0.5, 2**16 - 1), "uint16")
    return ops.cast(keep_mask, dtype) * ops.cast(1 / (1 - rate), dtype)


def sample_bytes(shape: Sequence[Tensor], key: Tensor) -> Tensor:
    """Return uniform uint8 values, which need a quarter of the random bits of floats."""
    return _truncate_to_shape(shape, backend.sample_bits((math.prod(shape) + 3) // 4, key))


def sample_signs(shape: Sequence[Tensor], dtype: str, key: Tensor) -> Tensor:
    """Return values of 1 or -1, from one random bit each."""
    random_bytes = ops.cast(backend.sample_bits((math.prod(shape) + 31) // 32, key), "int32")
    return _truncate_to_shape(shape, backend.gather_rows(ops.cast(_BYTE_TO_SIGNS, dtype), random_bytes))


def _truncate_to_shape(shape: Sequence[Tensor], values: Tensor) -> Tensor:
    return ops.reshape(ops.reshape(values, (-1,))[: math.prod(shape)], shape)


def get_per_example_shape(x: Tensor) -> tuple[Tensor, ...]:
    """Return the shape `(batch_size, 1, ..., 1)`, with the rank of `x`."""
    return (ops.shape(x)[0],) + (1,) * (len(x.shape) - 1)
