"""DropConnect (Wan et al., 2013), with per-example masks that are never materialized."""

import functools
import math
from typing import Any

import keras
from keras import layers, ops
from keras.random import SeedGenerator

from kerasreg._backend import Tensor, backend
from kerasreg.graph.interception import Hook, LayerCall, LayerHook, override_variables
from kerasreg.graph.kernels import collect_kernels
from kerasreg.layers import moment_matching
from kerasreg.layers.base import RandomWrapper
from kerasreg.layers.linear_maps import get_channel_shape, get_linear_maps, is_linear_layer, reshape_bias
from kerasreg.utils.hyperparameter import Hyperparameter
from kerasreg.utils.random import get_per_example_shape, sample_bytes, sample_keep_mask, sample_signs
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice, check_count

SUPPORTED_LAYERS = "Dense, convolution and recurrent layers"
_MAX_RATE = 255 / 256
# The kernel size above which the special case for rate 0.5 saves more time than `ops.cond` costs.
_MIN_SIZE_FOR_COND = 10_000


def is_supported_layer(layer: keras.Operation) -> bool:
    return is_linear_layer(layer) or isinstance(layer, layers.RNN | layers.Bidirectional)


def create_hook(layer: keras.Layer, rate: Tensor, seed: SeedGenerator) -> Hook:
    """Return a hook that computes `layer` with dropped connections, rescaled to preserve the mean."""
    backend.reuse_freed_memory()
    hook: Hook = _call_linear_layer if is_linear_layer(layer) else _call_recurrent_layer
    return functools.partial(hook, layer, rate, seed)


def _call_linear_layer(
    layer: keras.Layer, rate: Tensor, seed: SeedGenerator, _: LayerCall, inputs: Tensor, **kwargs: object
) -> Tensor:
    """Compute `layer` with per-example weights `(weight_sum + weight_difference * outer(*signs)) / 2`."""
    # As in Flipout, each example's two sign vectors are applied to the inputs and outputs instead of the weights.
    x, batch_size = inputs, ops.shape(inputs)[0]
    linear_maps, rate = get_linear_maps(layer), ops.minimum(rate, _MAX_RATE)
    for index, (linear_map, kernel) in enumerate(linear_maps):
        weight_sum, weight_difference = _sample_sum_and_difference(ops.cast(kernel, x.dtype), rate, seed)
        sum_term = linear_map(x, weight_sum)
        input_signs = sample_signs(get_channel_shape(layer, x, batch_size), x.dtype, seed.next())
        difference_term = linear_map(x * input_signs, weight_difference)
        if layer.use_bias and index == len(linear_maps) - 1:
            # The bias is the weight of an additional input with the constant value 1.
            weight_sum, weight_difference = _sample_sum_and_difference(reshape_bias(layer, sum_term), rate, seed)
            sum_term += weight_sum
            difference_term += weight_difference * sample_signs(get_per_example_shape(sum_term), x.dtype, seed.next())
        output_signs = sample_signs(get_channel_shape(layer, difference_term, batch_size), x.dtype, seed.next())
        x = (sum_term + difference_term * output_signs) * ops.cast(0.5 / (1 - rate), x.dtype)
    return layer.activation(x)


def _sample_sum_and_difference(weights: Tensor, rate: Tensor, seed: SeedGenerator) -> tuple[Tensor, Tensor]:
    """Return the sum and the difference of `weights` under two masks, of which each example uses one.

    The masks differ at as many positions as `rate` allows. At rate 0.5 they are complementary, which is faster.
    """
    shape, dtype, key = tuple(weights.shape), weights.dtype, seed.next()
    # Stochastic rounding of the threshold keeps the expected rate exact with 8-bit samples.
    threshold = ops.floor(256 * rate + keras.random.uniform((), dtype="float32", seed=seed))

    def apply_complementary_masks() -> tuple[Tensor, Tensor]:
        return weights, weights * sample_signs(shape, dtype, key)

    def apply_overlapping_masks() -> tuple[Tensor, Tensor]:
        byte_threshold, random_bytes = ops.cast(ops.minimum(threshold, 255), "uint8"), sample_bytes(shape, key)
        first_mask = ops.cast(random_bytes >= byte_threshold, "int8")
        second_mask = ops.cast(random_bytes <= 255 - byte_threshold, "int8")
        return weights * ops.cast(first_mask + second_mask, dtype), weights * ops.cast(first_mask - second_mask, dtype)

    if math.prod(shape) > _MIN_SIZE_FOR_COND:
        return ops.cond(rate == 0.5, apply_complementary_masks, apply_overlapping_masks)
    return apply_overlapping_masks()


def _call_recurrent_layer(
    layer: keras.Layer, rate: Tensor, seed: SeedGenerator, call: LayerCall, *args: object, **kwargs: object
) -> Tensor:
    """Call `layer` with one mask on its recurrent kernel for all examples and timesteps (Merity et al., 2018)."""
    variables = [kernel.variable for kernel in collect_kernels([layer]) if kernel.variable.name == "recurrent_kernel"]
    if not variables:
        raise KerasregError(f"DropConnect requires a weight named 'recurrent_kernel'. Received: layer={layer.name!r}")
    masked_values = [
        (variable, variable.value * sample_keep_mask(tuple(variable.shape), rate, variable.dtype, seed))
        for variable in variables
    ]
    with override_variables(masked_values, owner=layer):
        return call(*args, **kwargs)


@keras.saving.register_keras_serializable("kerasreg.layers")
class DropConnect(RandomWrapper):
    """A wrapper that randomly drops a layer's connections in training, and scales the rest by `1 / (1 - rate)`.

    In a Dense or convolution layer, each example has its own mask over the kernel and bias, at the cost of one
    additional matrix product. In a recurrent layer, the batch shares one mask over the recurrent kernel.

    Args:
        layer: A Dense, convolution or recurrent layer.
        rate: The probability of dropping a connection. Assigning it later causes no retracing.
        inference: `"mean"` uses the plain layer. `"sampled"` and `"relu"` average the layer's activation over a
            Gaussian with the moments of the pre-activation, by sampling or in closed form.
        samples: The number of samples for `inference="sampled"`.
        seed: An integer that makes the masks reproducible.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Raises:
        KerasregError: If `layer` is not supported, `rate` is not in [0, 1), or `inference` does not match the
            layer's activation.

    Example:
        >>> layer = kr.layers.DropConnect(keras.layers.Dense(8, "relu"), 0.5)
        >>> tuple(layer(keras.ops.ones((2, 4)), training=True).shape)
        (2, 8)
    """

    rate = Hyperparameter(below=1)

    def __init__(
        self,
        layer: keras.Layer,
        rate: float = 0.5,
        inference: str = "mean",
        samples: int = 100,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, seed, **kwargs)
        if not is_supported_layer(layer):
            raise KerasregError(f"DropConnect supports {SUPPORTED_LAYERS}. Received: {type(layer).__name__}")
        self.rate = rate
        self.inference = check_choice("`inference`", inference, moment_matching.INFERENCE_MODES)
        self.samples = check_count("DropConnect's `samples`", samples)
        if inference != "mean":
            moment_matching.check_inference_mode(inference, layer, layer)

    def create_hooks(self, training: bool) -> list[LayerHook]:
        rate = self.get_hyperparameter("rate")
        if training and self.layer.trainable:
            return [(self.layer, create_hook(self.layer, rate, self.create_seed_generator()))]
        if self.inference != "mean":
            return moment_matching.create_hooks(self.layer, self.layer, rate, self.inference, self.samples)
        return []

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"inference": self.inference, "samples": self.samples}
