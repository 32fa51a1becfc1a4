"""Summary statistics of a network's kernels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import keras
import numpy as np

from kerasreg.graph.kernels import get_own_kernels
from kerasreg.graph.traversal import list_layer_refs

_HISTOGRAM_BIN_COUNT, _MAX_FILTERS = 41, 64


@dataclass(frozen=True)
class KernelSummary:
    """Summary statistics of one kernel.

    Attributes:
        max_unit_norm: The largest norm of a unit's incoming weights, which `MaxNorm` bounds.
        sparsity: The fraction of weights that are exactly zero.
        histogram: The counts in equal-width bins over `[-max_abs_value, max_abs_value]`.
    """

    name: str
    shape: tuple[int, ...]
    norm: float
    max_unit_norm: float
    sparsity: float
    max_abs_value: float
    histogram: list[int]


def summarize_kernels(network: keras.Model) -> Iterator[KernelSummary]:
    for layer_ref in list_layer_refs(network):
        kernels = get_own_kernels(layer_ref.layer)
        for kernel in kernels:
            values = np.nan_to_num(kernel.variable.numpy().astype("float32"))
            limit, squared_norms = float(np.abs(values).max()) or 1.0, np.sum(values**2, axis=kernel.incoming_axes)
            name = f"{layer_ref.path}/{kernel.variable.name}" if len(kernels) > 1 else layer_ref.path or network.name
            histogram = np.histogram(values, _HISTOGRAM_BIN_COUNT, (-limit, limit))[0].tolist()
            norm, max_unit_norm = math.sqrt(squared_norms.sum()), math.sqrt(squared_norms.max())
            yield KernelSummary(name, values.shape, norm, max_unit_norm, float(np.mean(values == 0)), limit, histogram)


def get_first_layer_filters(network: keras.Model, image_shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the first kernel as filters of shape `(count, height, width, channels)`, or None if it has none."""
    kernel = next((kernel for ref in list_layer_refs(network) for kernel in get_own_kernels(ref.layer)), None)
    if kernel is None:
        return None
    values = kernel.variable.numpy().astype("float32")
    if values.ndim == 2 and len(values) == math.prod(image_shape):
        values = values.reshape(*image_shape, -1)
    return np.moveaxis(values, -1, 0)[:_MAX_FILTERS] if values.ndim == 4 else None
