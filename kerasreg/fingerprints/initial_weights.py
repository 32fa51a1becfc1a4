"""The digest of the weights that were loaded, adapted or frozen before training."""

import keras
import numpy as np

from kerasreg.fingerprints.hasher import Hasher
from kerasreg.graph.traversal import is_builtin, list_layers


def hash_loaded_weights(network: keras.Model) -> str:
    """Return a digest of the weights, except those drawn by an initializer, which differ between unseeded runs."""
    trainable_ids = set(map(id, network.trainable_weights))
    layers = [layer for layer in list_layers(network) if isinstance(layer, keras.Layer)]
    # `list_layers` returns sublayers after their parents, so each weight maps to the layer that owns it.
    weights_by_id = {id(weight): (weight, layer) for layer in layers for weight in layer.weights}
    loaded_weights = []
    for weight, layer in weights_by_id.values():
        has_initializer = is_builtin(layer) and hasattr(layer, f"{weight.name.removesuffix('_kernel')}_initializer")
        initializers = [value for value in vars(layer).values() if isinstance(value, keras.Initializer)]
        has_known_origin = has_initializer or id(weight) not in trainable_ids
        if has_known_origin and not any(_is_drawn_by(initializer, weight, layer) for initializer in initializers):
            loaded_weights.append(weight.numpy())
    return Hasher().compute_digest(loaded_weights)


def _is_drawn_by(initializer: keras.Initializer, weight: keras.Variable, layer: keras.Layer) -> bool:
    """Return whether `initializer` reproduces `weight`."""
    # A custom initializer may not be reproducible, and calling it may advance a global generator.
    if not is_builtin(initializer):
        return True
    try:
        initial_values = keras.ops.convert_to_numpy(initializer(weight.shape, dtype=weight.dtype))
    except (ValueError, TypeError):
        return False
    # `EinsumDense` draws from a copy of its initializer with another scale.
    if isinstance(layer, keras.layers.EinsumDense):
        return np.array_equal(np.sign(initial_values), np.sign(weight.numpy()))
    return np.array_equal(initial_values, weight.numpy())
