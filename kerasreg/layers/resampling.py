"""Resampling of images under affine transformations."""

import functools
import math

from keras import ops

from kerasreg._backend import Tensor, backend

FILL_MODES = ("nearest", "constant", "reflect")
INTERPOLATIONS = ("bilinear", "nearest")
_MIN_FUSED_IMAGE_SIZE = 400


def resample(images: Tensor, matrices: Tensor, interpolation: str, fill_mode: str, fill_value: float) -> Tensor:
    """Return float32 images whose pixel `(x, y)` is read from `(a*x + b*y + c, d*x + e*y + f)`.

    Args:
        images: A tensor with shape `(batch, height, width, channels)`.
        matrices: One row `[a, b, c, d, e, f]` for each image.
    """
    images = ops.cast(images, "float32")
    resample_function = functools.partial(
        resample_by_gathering, interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value
    )
    # TensorFlow's kernel for `affine_transform` has no XLA version.
    if backend.is_under_xla():
        return resample_function(images, matrices)
    # XLA recompiles for each shape, so images of unknown size use `affine_transform`.
    if backend.has_cpu_kernels() and math.prod(size or 0 for size in images.shape[1:]) >= _MIN_FUSED_IMAGE_SIZE:
        return backend.call_fused(resample_function, images, matrices)
    transforms = ops.pad(matrices, ((0, 0), (0, 2)))
    return ops.image.affine_transform(images, transforms, interpolation, fill_mode, fill_value, "channels_last")


def resample_by_gathering(
    images: Tensor, matrices: Tensor, interpolation: str, fill_mode: str, fill_value: float
) -> Tensor:
    """Compute `resample` from elementary operations, which XLA can compile."""
    batch_size, height, width, channel_count = ops.shape(images)
    rows = ops.cast(ops.arange(height), "float32")[None, :, None]
    columns = ops.cast(ops.arange(width), "float32")[None, None, :]
    a, b, c, d, e, f = (matrices[:, index, None, None] for index in range(6))
    pixels = ops.reshape(images, (-1, channel_count))
    row_offsets = ops.arange(batch_size, dtype="int32")[:, None, None] * height
    outputs = 0.0
    row_neighbors = _find_neighbors(d * columns + e * rows + f, height, interpolation, fill_mode)
    column_neighbors = _find_neighbors(a * columns + b * rows + c, width, interpolation, fill_mode)
    for row, row_weight, row_mask in row_neighbors:
        for column, column_weight, column_mask in column_neighbors:
            values = backend.gather_rows(pixels, (row_offsets + row) * width + column)
            if fill_mode == "constant":
                values = ops.where(ops.logical_and(row_mask, column_mask)[..., None], values, fill_value)
            outputs = outputs + values * (row_weight * column_weight)[..., None]
    return outputs


def _find_neighbors(
    coordinates: Tensor, size: Tensor, interpolation: str, fill_mode: str
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return the index, weight and in-bounds mask of each pixel to interpolate along one axis."""
    extent = ops.cast(size, "float32")
    if fill_mode == "reflect":
        # This avoids `mod`, which XLA computes one value at a time.
        periods = ops.floor((coordinates + 0.5 + extent) / (2 * extent))
        coordinates = ops.abs(coordinates + 0.5 - 2 * extent * periods) - 0.5
    if fill_mode != "constant":
        coordinates = ops.clip(coordinates, 0.0, extent - 1)
    if interpolation == "nearest":
        neighbors = [(ops.floor(coordinates + 0.5), ops.ones_like(coordinates))]
    else:
        lower_index = ops.floor(coordinates)
        neighbors = [(lower_index, 1 - (coordinates - lower_index)), (lower_index + 1, coordinates - lower_index)]
    return [
        (ops.cast(ops.clip(index, 0.0, extent - 1), "int32"), weight, ops.logical_and(index >= 0, index < extent))
        for index, weight in neighbors
    ]
