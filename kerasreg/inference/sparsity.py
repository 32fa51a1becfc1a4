"""Feature selection from a network trained with L1 or the group lasso."""

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg.graph import selection
from kerasreg.graph.kernels import collect_kernels
from kerasreg.graph.selection import Where
from kerasreg.graph.topology import Graph
from kerasreg.graph.traversal import list_layer_refs
from kerasreg.training.regularized import Regularized
from kerasreg_base.errors import KerasregError, format_names


def surviving_inputs(model: keras.Model, where: Where = None) -> list[int]:
    """Return the indices of the input features, channels or tokens that have a nonzero weight.

    Args:
        model: A plain or regularized Keras model.
        where: The layers whose inputs to inspect. Defaults to the first layers with kernels.

    Returns:
        The indices, in ascending order.

    Raises:
        KerasregError: If the selected layers have different inputs or integer-quantized kernels, or if `model`
            is subclassed and `where` is `None`.

    Example:
        >>> kr.surviving_inputs(kr.models.mlp((3,), 2))
        [0, 1, 2]
    """
    network = model.network if isinstance(model, Regularized) else model
    if selectors := selection.parse_selectors(where):
        candidates = [layer_ref for layer_ref in list_layer_refs(network)[1:] if collect_kernels([layer_ref.layer])]
        layer_refs = selection.select_layers(selectors, candidates, "surviving_inputs", "layers with kernels")
        layers = [layer_ref.layer for layer_ref in layer_refs]
    elif functional := compat.get_functional(network):
        layers = Graph(functional).find_first_kernel_layers()
    else:
        raise KerasregError("`where` must select the first layer of a subclassed model. Received: where=None")
    kernels = [kernel for kernel in collect_kernels(layers) if kernel.reads_layer_inputs and not kernel.is_auxiliary]
    if quantized_names := {kernel.layer.name for kernel in kernels if kernel.is_integer_quantized}:
        raise KerasregError(
            "`surviving_inputs` requires floating-point kernels. "
            f"Received: quantized layers {format_names(quantized_names)}"
        )
    nonzero_masks = [
        np.any(keras.ops.convert_to_numpy(kernel.compute_value()) != 0, axis=kernel.outgoing_axes).ravel()
        for kernel in kernels
    ]
    if len(set(map(len, nonzero_masks))) != 1 or (not selectors and len(network.inputs) > 1 and len(layers) > 1):
        layer_names = format_names(layer.name for layer in layers)
        raise KerasregError(f"`where` must select layers with the same inputs. Received: layers {layer_names}")
    return np.flatnonzero(np.any(nonzero_masks, axis=0)).tolist()
