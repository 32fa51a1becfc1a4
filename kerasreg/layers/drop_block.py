"""DropBlock (Ghiasi, Lin and Le, 2018)."""

from typing import Any

import keras
from keras import ops
from keras.random import SeedGenerator

from kerasreg._backend import Tensor
from kerasreg.layers.base import RandomLayer
from kerasreg.utils.hyperparameter import Hyperparameter
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_count


def drop_blocks(x: Tensor, rate: Tensor, block_size: int, seed: SeedGenerator) -> Tensor:
    """Apply DropBlock. Blocks may extend past the border, so every value is dropped with probability `rate`."""
    if not 3 <= len(x.shape) <= 5:
        raise KerasregError(f"DropBlock requires inputs with 1 to 3 spatial axes. Received: shape {tuple(x.shape)}")
    batch_size, *spatial_shape, channel_count = ops.shape(x)
    spatial_rank = len(spatial_shape)
    block_start_probability = 1 - ops.power(1 - rate, 1 / block_size**spatial_rank)
    shape = (batch_size, *(size + block_size - 1 for size in spatial_shape), channel_count)
    drop_mask = ops.cast(keras.random.uniform(shape, dtype="float32", seed=seed) < block_start_probability, "float32")
    for axis in range(spatial_rank):
        # Separable pooling is much faster than pooling with a square window.
        window = tuple(block_size if index == axis else 1 for index in range(spatial_rank))
        drop_mask = ops.max_pool(drop_mask, window, strides=1, padding="valid", data_format="channels_last")
    return x * ops.cast((1 - drop_mask) / (1 - rate), x.dtype)


@keras.saving.register_keras_serializable("kerasreg.layers")
class DropBlock(RandomLayer):
    """A layer that zeroes square blocks of each feature map in training, and scales the rest by `1 / (1 - rate)`.

    Inputs have shape `(batch, ..., channels)`, with 1 to 3 spatial axes. Outputs have the same shape.

    Args:
        rate: The probability that a value is dropped. Assigning it later causes no retracing.
        block_size: The side length of a block.
        seed: An integer that makes the masks reproducible.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Raises:
        KerasregError: If `rate` is not in [0, 1), `block_size` is not a positive integer, or the input rank is invalid.

    Example:
        >>> tuple(kr.layers.DropBlock(0.1, block_size=3)(keras.ops.ones((2, 14, 14, 8)), training=True).shape)
        (2, 14, 14, 8)
    """

    rate = Hyperparameter(below=1)

    def __init__(self, rate: float = 0.1, block_size: int = 3, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.rate = rate
        self.block_size = check_count("DropBlock's `block_size`", block_size)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return inputs
        return drop_blocks(inputs, self.get_hyperparameter("rate"), self.block_size, self.create_seed_generator())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"block_size": self.block_size}
