"""Faster CPU implementations of built-in layers for training: bfloat16 matmuls and fused batch normalization."""

import functools
import math

import keras
import numpy as np
from keras import layers, ops

from kerasreg._backend import Tensor, backend
from kerasreg.graph.interception import LayerCall, LayerHook
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import Tree, is_normalization
from kerasreg.layers.linear_maps import get_linear_maps

_MATMUL_LAYERS = (layers.Dense, layers.Conv2D)
# These layers compute in the dtype of their inputs, so they run in bfloat16 if their inputs are bfloat16.
_DTYPE_PRESERVING_LAYERS = (
    layers.Activation,
    layers.Add,
    layers.Concatenate,
    layers.Dropout,
    layers.Flatten,
    layers.Identity,
    layers.MaxPooling2D,
    layers.ReLU,
    layers.Reshape,
)
# Below this number of multiplications for each example, the casts cost more time than bfloat16 saves.
_MIN_MULTIPLICATIONS = 100_000
_ASSUMED_AXIS_SIZE = 32  # For dynamic axes, when counting multiplications.
# At this ratio, the bfloat16 rounding error is about 3% of the standard deviation.
_MAX_MEAN_TO_STDDEV = 20
# TensorFlow's fused normalization clamps `epsilon` to at least this value.
_MIN_EPSILON = 1.001e-5


def create_hooks(model_info: ModelInfo, use_bfloat16: bool) -> tuple[list[LayerHook], list[LayerHook]]:
    """Return the hooks to apply inside the techniques' hooks, and those to apply outside them.

    Every layer still receives and returns float32, but the casts between two bfloat16 layers are skipped.
    Weights, statistics and output layers stay in float32.
    """
    if not backend.has_cpu_kernels():
        return [], []
    candidates = model_info.hookable_layers
    norm_layers = [layer for layer in candidates if _is_fusable_norm(layer)]
    inner_hooks: list[LayerHook] = [(layer, functools.partial(_call_fused_norm, layer)) for layer in norm_layers]
    if not (use_bfloat16 and backend.has_bfloat16()):
        return inner_hooks, []
    cast_hooks: list[LayerHook] = []
    for layer in candidates:
        if layer.dtype_policy.name != "float32" or layer.activity_regularizer:
            continue
        if is_hidden_matmul := type(layer) in _MATMUL_LAYERS and layer not in model_info.output_layers:
            inner_hooks.append((layer, functools.partial(_call_matmul_layer, layer)))
        if is_hidden_matmul or type(layer) in _DTYPE_PRESERVING_LAYERS or layer in norm_layers:
            cast_hooks.append((layer, functools.partial(_call_in_bfloat16, layer)))
    return inner_hooks, cast_hooks


def is_bfloat16_safe(model_info: ModelInfo, inputs: Tree[Tensor]) -> bool:
    """Return whether `abs(mean) <= _MAX_MEAN_TO_STDDEV * stddev` for each non-constant, unnormalized input feature."""
    for index, x in enumerate(model_info.flatten_inputs(inputs)):
        consumers = model_info.graph.inputs[index].consumers if model_info.graph else []
        is_normalized = consumers and all(is_normalization(node.layer) for node in consumers)
        if x is None or is_normalized or not (backend.is_dense(x) and x.dtype.is_numeric and len(x.shape) > 1):
            continue
        values = np.reshape(x, (-1, x.shape[-1])).astype("float64")
        stddevs = values.std(axis=0)
        if np.any((np.abs(values.mean(axis=0)) > _MAX_MEAN_TO_STDDEV * stddevs) & (np.ptp(values, axis=0) > 0)):
            return False
    return True


def _call_in_bfloat16(
    layer: keras.Layer, call: LayerCall, inputs: Tree[Tensor], *args: object, **kwargs: object
) -> Tensor:
    bfloat16_inputs = keras.tree.map_structure(backend.strip_upcast, inputs)
    is_bfloat16 = all(x.dtype == "bfloat16" for x in keras.tree.flatten(bfloat16_inputs))
    if not (is_bfloat16 or _is_large_matmul(layer, inputs)) or kwargs.get("mask") is not None:
        return call(inputs, *args, **kwargs)
    bfloat16_inputs = keras.tree.map_structure(lambda x: ops.cast(x, "bfloat16"), bfloat16_inputs)
    return ops.cast(call(bfloat16_inputs, *args, **kwargs), "float32")


def _is_large_matmul(layer: keras.Layer, x: Tensor) -> bool:
    if type(layer) not in _MATMUL_LAYERS or not backend.is_dense(x):
        return False
    position_count = math.prod(size or _ASSUMED_AXIS_SIZE for size in x.shape[1:-1])
    return math.prod(layer.kernel.shape) * position_count >= _MIN_MULTIPLICATIONS


def _call_matmul_layer(layer: keras.Layer, call: LayerCall, x: Tensor, *args: object, **kwargs: object) -> Tensor:
    if x.dtype != "bfloat16":
        return call(x, *args, **kwargs)
    ((linear_map, kernel),) = get_linear_maps(layer)
    x = linear_map(x, ops.cast(kernel, x.dtype))
    if layer.use_bias:
        x = backend.add_bias(x, layer.bias, getattr(layer, "data_format", "channels_last"))
    return layer.activation(x)


def _is_fusable_norm(layer: keras.Layer) -> bool:
    return (
        type(layer) is layers.BatchNormalization
        and layer.built
        and layer.trainable
        and layer.input_spec.ndim == 4
        and layer.axis in (-1, 3)
        and layer.epsilon >= _MIN_EPSILON
        and layer.dtype_policy.name in ("float32", "mixed_bfloat16")
        and not (layer.synchronized or layer.renorm)
    )


def _call_fused_norm(
    layer: keras.Layer, call: LayerCall, x: Tensor, training: bool | None = None, mask: Tensor = None
) -> Tensor:
    if training is not True or mask is not None:
        return call(x, training=training, mask=mask)
    scale = layer.gamma.value if layer.scale else ops.ones(x.shape[-1:], "float32")
    offset = layer.beta.value if layer.center else ops.zeros(x.shape[-1:], "float32")
    outputs, *moments = backend.apply_fused_batch_norm(x, scale, offset, layer.epsilon)
    for moving_average, value in zip((layer.moving_mean, layer.moving_variance), moments, strict=True):
        moving_average.assign(moving_average * layer.momentum + value * (1 - layer.momentum))
    return outputs
