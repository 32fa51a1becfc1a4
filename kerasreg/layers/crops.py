"""Per-image random rectangles: crops, and box masks for erasing and pasting."""

import functools

import keras
from keras import ops
from keras.random import SeedGenerator

from kerasreg._backend import Tensor
from kerasreg.graph.interception import LayerCall, LayerHook
from kerasreg.graph.traversal import list_layers


def sample_box_mask(images: Tensor, heights: Tensor, widths: Tensor, seed: SeedGenerator) -> Tensor:
    """Return a `(batch, height, width, 1)` mask that is 1 inside a randomly positioned box in each image.

    `heights` and `widths` are the sizes of the boxes, as fractions of the image size.
    """
    batch_size, height, width, _ = ops.shape(images)

    def sample_interval_mask(size: Tensor, fractions: Tensor) -> Tensor:
        extent = ops.cast(size, "float32")
        lengths = ops.round(ops.clip(fractions, 0.0, 1.0) * extent)[:, None]
        starts = ops.floor(keras.random.uniform((batch_size, 1), dtype="float32", seed=seed) * (extent - lengths + 1))
        indices = ops.cast(ops.arange(size), "float32")[None]
        return ops.cast(ops.logical_and(indices >= starts, indices < starts + lengths), "float32")

    row_mask, column_mask = sample_interval_mask(height, heights), sample_interval_mask(width, widths)
    return row_mask[:, :, None, None] * column_mask[:, None, :, None]


def create_crop_hooks(parent: keras.Layer) -> list[LayerHook]:
    """Return hooks that make `RandomCrop` layers sample one offset for each image instead of one for the batch."""
    crop_layers = [layer for layer in list_layers(parent) if isinstance(layer, keras.layers.RandomCrop)]
    return [(layer, functools.partial(_crop_per_image, layer)) for layer in crop_layers]


def _crop_per_image(layer: keras.Layer, call: LayerCall, data: Tensor, training: bool = True) -> Tensor:
    if not training or isinstance(data, dict) or len(data.shape) != 4 or layer.data_format != "channels_last":
        return call(data, training=training)
    crop_sizes = ((1, layer.height), (2, layer.width))
    if any(data.shape[axis] is None or data.shape[axis] < size for axis, size in crop_sizes):
        return call(data, training=training)
    images = ops.cast(data, layer.compute_dtype)
    for axis, size in crop_sizes:
        starts = keras.random.randint((ops.shape(data)[0], 1), 0, data.shape[axis] - size + 1, seed=layer.generator)
        indices = ops.expand_dims(starts + ops.arange(size, dtype=starts.dtype), (3 - axis, 3))
        images = ops.take_along_axis(images, indices, axis=axis)
    return images
