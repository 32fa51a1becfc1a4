"""Decomposition of Dense and convolution layers into linear maps of their kernels."""

import functools
from collections.abc import Callable

import keras
from keras import layers, ops

from kerasreg._backend import Tensor
from kerasreg.graph.kernels import DEPTHWISE_LAYERS, TRANSPOSED_LAYERS
from kerasreg_base.errors import KerasregError

type LinearMap = Callable[[Tensor, Tensor], Tensor]

_CONVOLUTION_LAYERS = (layers.Conv1D, layers.Conv2D, layers.Conv3D)
_SEPARABLE_LAYERS = (layers.SeparableConv1D, layers.SeparableConv2D)


def is_linear_layer(layer: keras.Operation) -> bool:
    """Return whether `layer` computes `activation(linear_maps(x) + bias)`. A subclass that overrides `call` may not."""
    base_classes = (layers.Dense, *_CONVOLUTION_LAYERS, *DEPTHWISE_LAYERS, *TRANSPOSED_LAYERS, *_SEPARABLE_LAYERS)
    return any(isinstance(layer, base) and type(layer).call is base.call for base in base_classes)


def check_not_quantized(layer: keras.Layer) -> None:
    if layer.quantization_mode:
        raise KerasregError(
            f"DropConnect cannot mask the kernel of the layer {layer.name!r}, which has "
            f"quantization_mode={layer.quantization_mode!r}. Apply it to other layers, or use Dropout."
        )


def get_linear_maps(layer: keras.Layer) -> list[tuple[LinearMap, Tensor]]:
    """Return the layer's `(linear_map, kernel)` pairs in order. A map is called as `linear_map(inputs, kernel)`."""
    check_not_quantized(layer)
    if isinstance(layer, layers.Dense):
        return [(ops.matmul, layer.kernel)]
    if isinstance(layer, layers.Conv1D):
        return [(functools.partial(_apply_conv_1d, layer), layer.kernel)]
    if isinstance(layer, _CONVOLUTION_LAYERS):
        return [(layer.convolution_op, layer.kernel)]
    options = {name: getattr(layer, name) for name in ("strides", "padding", "dilation_rate", "data_format")}
    if isinstance(layer, TRANSPOSED_LAYERS):
        return [(functools.partial(ops.conv_transpose, output_padding=layer.output_padding, **options), layer.kernel)]
    depthwise_conv = functools.partial(ops.depthwise_conv, **options)
    if isinstance(layer, DEPTHWISE_LAYERS):
        return [(depthwise_conv, layer.kernel)]
    pointwise_conv = functools.partial(ops.conv, data_format=layer.data_format)
    return [(depthwise_conv, layer.depthwise_kernel), (pointwise_conv, layer.pointwise_kernel)]


def _apply_conv_1d(layer: keras.Layer, x: Tensor, kernel: Tensor) -> Tensor:
    padding = layer.padding
    if padding == "causal":
        pad_widths, time_axis = [(0, 0)] * 3, 1 if layer.data_format == "channels_last" else 2
        pad_widths[time_axis] = (layer.dilation_rate[0] * (kernel.shape[0] - 1), 0)
        x, padding = ops.pad(x, pad_widths), "valid"
    return ops.conv(x, kernel, layer.strides, padding, layer.data_format, layer.dilation_rate)


def get_channel_shape(layer: keras.Layer, x: Tensor, batch_size: Tensor) -> list[Tensor]:
    """Return a shape that broadcasts to `x`, with size 1 on all but the batch and channel axes."""
    axis = 1 if getattr(layer, "data_format", None) == "channels_first" else len(x.shape) - 1
    return [batch_size] + [x.shape[index] if index == axis else 1 for index in range(1, len(x.shape))]


def reshape_bias(layer: keras.Layer, x: Tensor) -> Tensor:
    """Return the layer's bias in the dtype of `x`, with a shape that broadcasts to `x`."""
    return ops.reshape(ops.cast(layer.bias, x.dtype), get_channel_shape(layer, x, 1))
