"""Stochastic depth (Huang et al., 2016)."""

from typing import Any

import keras
from keras.random import SeedGenerator

from kerasreg._backend import Tensor
from kerasreg.layers.base import RandomLayer
from kerasreg.utils.hyperparameter import Hyperparameter
from kerasreg.utils.random import get_per_example_shape, sample_keep_mask


def drop_branch(x: Tensor, rate: Tensor, seed: SeedGenerator) -> Tensor:
    return x * sample_keep_mask(get_per_example_shape(x), rate, x.dtype, seed)


@keras.saving.register_keras_serializable("kerasreg.layers")
class StochasticDepth(RandomLayer):
    """A layer that zeroes whole examples in training, and scales the rest by `1 / (1 - rate)`.

    Apply it at the end of a residual branch, before the sum.

    Args:
        rate: The probability of skipping the branch. Assigning it later causes no retracing.
        seed: An integer that makes the masks reproducible.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Raises:
        KerasregError: If `rate` is not in [0, 1).

    Example:
        >>> x = keras.Input((16,))
        >>> y = x + kr.layers.StochasticDepth(0.1)(keras.layers.Dense(16)(x))
    """

    rate = Hyperparameter(below=1)

    def __init__(self, rate: float = 0.1, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.rate = rate

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return inputs
        return drop_branch(inputs, self.get_hyperparameter("rate"), self.create_seed_generator())
