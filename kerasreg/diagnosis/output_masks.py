"""The padding masks of a model's outputs, which `predict` does not return."""

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg.diagnosis.sampling import Arrays
from kerasreg.graph.traversal import is_builtin, list_layers
from kerasreg.training import preprocessing
from kerasreg.training.regularized import Regularized
from kerasreg.utils import lazy_arrays

_BATCH_SIZE = 256


def compute_output_masks(model: keras.Model, x: Arrays, outputs: Arrays) -> list[np.ndarray | None]:
    """Return a mask that is false at padding, or None, for each of the flattened `outputs` of `model` on `x`."""
    network, flat_outputs = compat.get_network(model), keras.tree.flatten(outputs)
    if all(output.ndim < 2 for output in flat_outputs) or not any(map(_creates_mask, list_layers(network))):
        return [None] * len(flat_outputs)
    # Its forward pass also tracks the masks that recurrent layers drop.
    regularized, masks_by_batch = Regularized(network, seed=0), []
    for start in range(0, lazy_arrays.count_rows(x), _BATCH_SIZE):
        batch = lazy_arrays.take_rows(x, slice(start, start + _BATCH_SIZE))
        inputs = preprocessing.preprocess_eagerly(network, (batch, None, None))[0]
        inputs = keras.tree.map_structure(keras.ops.convert_to_tensor, inputs)
        masks = list(map(compat.get_mask, keras.tree.flatten(regularized.bind(inputs).compute_outputs(inputs, False))))
        if all(mask is None for mask in masks):
            return masks
        masks_by_batch.append(masks)
    return [None if masks[0] is None else np.concatenate(masks) for masks in zip(*masks_by_batch, strict=True)]


def _creates_mask(layer: keras.Operation) -> bool:
    if isinstance(layer, keras.layers.Masking) or getattr(layer, "mask_zero", False):
        return True
    is_custom_layer = isinstance(layer, keras.Layer) and not is_builtin(layer)
    return is_custom_layer and type(layer).compute_mask is not keras.Layer.compute_mask
