"""Moment matching for DropConnect inference: the mean activation under a Gaussian pre-activation."""

import math
import statistics
from collections.abc import Callable

import keras
import numpy as np
from keras import activations, layers, ops

from kerasreg._backend import Tensor
from kerasreg.graph.interception import LayerCall, LayerHook
from kerasreg.layers.linear_maps import get_linear_maps, is_linear_layer, reshape_bias
from kerasreg_base.errors import KerasregError

INFERENCE_MODES = ("mean", "sampled", "relu")


def check_inference_mode(inference: str, layer: keras.Layer, activation_layer: keras.Layer) -> None:
    """Raise unless `activation_layer`, which is `layer` or its successor, supports the `inference` mode."""
    if not is_linear_layer(layer) or getattr(activation_layer, "activation", None) is activations.linear:
        raise KerasregError(
            f"inference={inference!r} requires a Dense or convolution layer directly followed by an activation. "
            f"Use inference='mean' for other layers. Received: layer={layer.name!r}"
        )
    if inference == "relu" and not _is_relu(activation_layer):
        raise KerasregError(
            "inference='relu' requires a ReLU activation. Use 'sampled' for others. "
            f"Received: layer={activation_layer.name!r}"
        )


def create_hooks(
    layer: keras.Layer, activation_layer: keras.Layer, rate: Tensor, inference: str, sample_count: int
) -> list[LayerHook]:
    def compute_expectation(activation: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor) -> Tensor:
        stddev = ops.sqrt(ops.maximum(variance, 1e-30))
        if inference == "relu":
            return ops.cast(_compute_relu_mean(ops.cast(mean, "float32"), stddev), mean.dtype)
        return _estimate_mean(activation, mean, stddev, sample_count)

    pending_variances = []

    def call_layer(_: LayerCall, inputs: Tensor, **kwargs: object) -> Tensor:
        mean, variance = _compute_moments(layer, inputs, rate)
        if activation_layer is layer:
            return compute_expectation(layer.activation, mean, variance)
        pending_variances.append(variance)
        return mean

    def call_activation(call: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return compute_expectation(call, inputs, pending_variances.pop(0))

    if activation_layer is layer:
        return [(layer, call_layer)]
    return [(layer, call_layer), (activation_layer, call_activation)]


def _compute_moments(layer: keras.Layer, inputs: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
    drop_odds = rate / (1 - rate)
    mean, variance = inputs, ops.zeros_like(inputs, "float32")
    for linear_map, kernel in get_linear_maps(layer):
        input_variance = drop_odds * ops.square(ops.cast(mean, "float32")) + (1 + drop_odds) * variance
        mean, variance = linear_map(mean, kernel), linear_map(input_variance, ops.square(ops.cast(kernel, "float32")))
    if layer.use_bias:
        mean = mean + reshape_bias(layer, mean)
        variance = variance + drop_odds * ops.square(reshape_bias(layer, variance))
    return mean, variance


def _compute_relu_mean(mean: Tensor, stddev: Tensor) -> Tensor:
    z = ops.clip(mean / stddev, -30.0, 30.0)
    cdf = 0.5 * (1 + ops.erf(z / math.sqrt(2)))
    return mean * cdf + stddev * ops.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def _estimate_mean(activation: Callable[[Tensor], Tensor], mean: Tensor, stddev: Tensor, sample_count: int) -> Tensor:
    """Average `activation` over a Latin hypercube, which is deterministic and more accurate than random samples."""
    quantiles = [statistics.NormalDist().inv_cdf((index + 0.5) / sample_count) for index in range(sample_count)]
    unit_quantiles = np.random.default_rng(0).permuted(np.tile(quantiles, (mean.shape[-1] or 1, 1)), axis=1)
    normal_samples = ops.convert_to_tensor(unit_quantiles.T, "float32")

    def add_sample(index: Tensor, activation_sum: Tensor) -> Tensor:
        sample = mean + ops.cast(stddev * ops.take(normal_samples, index, axis=0), mean.dtype)
        return activation_sum + ops.cast(activation(sample), "float32")

    return ops.cast(ops.fori_loop(0, sample_count, add_sample, ops.zeros_like(stddev)) / sample_count, mean.dtype)


def _is_relu(layer: keras.Layer) -> bool:
    if isinstance(layer, layers.ReLU):
        return layer.max_value is None and not layer.negative_slope and not layer.threshold
    return getattr(layer, "activation", None) is activations.relu
