"""Gaussian noise on a layer's kernels."""

from typing import Any

import keras
from keras import ops
from keras.random import SeedGenerator

from kerasreg._backend import Tensor
from kerasreg.graph.interception import LayerCall, LayerHook, override_variables
from kerasreg.graph.kernels import collect_kernels
from kerasreg.layers.base import RandomWrapper, Shape
from kerasreg.utils.hyperparameter import Hyperparameter
from kerasreg_base.errors import KerasregError


def add_noise(x: Tensor, stddev: Tensor, seed: SeedGenerator) -> Tensor:
    return x + ops.cast(stddev * keras.random.normal(ops.shape(x), dtype="float32", seed=seed), x.dtype)


@keras.saving.register_keras_serializable("kerasreg.layers")
class WeightNoise(RandomWrapper):
    """A wrapper that adds Gaussian noise to a layer's trainable kernels in training, sampled once for each batch.

    The gradient is computed at the noisy weights. The noise is not added to the stored weights.

    Args:
        layer: A layer with kernels and one input.
        stddev: The standard deviation of the noise. Assigning it later causes no retracing.
        seed: An integer that makes the noise reproducible.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Raises:
        KerasregError: If `stddev` is negative, or `layer` has no kernel or is quantized to integers.

    Example:
        >>> layer = kr.layers.WeightNoise(keras.layers.Dense(8), 0.05)
        >>> tuple(layer(keras.ops.ones((2, 3)), training=True).shape)
        (2, 8)
    """

    stddev = Hyperparameter()

    def __init__(self, layer: keras.Layer, stddev: float = 0.01, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(layer, seed, **kwargs)
        self.stddev = stddev

    def build(self, inputs_shape: Shape) -> None:
        super().build(inputs_shape)
        if not collect_kernels([self.layer]):
            raise KerasregError(f"WeightNoise requires a layer with kernels. Received: layer={self.layer.name!r}")

    def create_hooks(self, training: bool) -> list[LayerHook]:
        return [(self.layer, self._call_with_noise)] if training else []

    def _call_with_noise(self, call: LayerCall, *args: object, **kwargs: object) -> Tensor:
        stddev, seed = self.get_hyperparameter("stddev"), self.create_seed_generator()
        kernels = collect_kernels([self.layer])
        if any(kernel.is_integer_quantized for kernel in kernels):
            raise KerasregError(f"WeightNoise requires float kernels. Received: quantized layer {self.layer.name!r}")
        # Under LoRA, noise on the frozen kernel is noise on the effective kernel.
        variables = [kernel.variable for kernel in kernels if kernel.is_trainable]
        noisy_values = [(variable, add_noise(variable.value, stddev, seed)) for variable in variables]
        with override_variables(noisy_values, owner=self.layer):
            return call(*args, **kwargs)
