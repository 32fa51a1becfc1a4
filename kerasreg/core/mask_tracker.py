"""Padding masks that built-in recurrent layers drop, tracked for losses, metrics and activation penalties.

The masks are not attached to hidden tensors, so every layer computes what it does in the plain network.
"""

import functools

import keras
from keras import layers

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.graph.interception import LayerCall, LayerHook
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import Tree

# Keras 3.16 sets `supports_masking = False` on these layers, although they preserve the time axis.
_MASK_DROPPING_LAYERS = (layers.RNN, layers.Bidirectional, layers.TimeDistributed)


class MaskTracker:
    """The masks of the layer outputs of one forward pass."""

    def __init__(self) -> None:
        self._masked_outputs: list[tuple[Tensor, Tensor | None]] = []

    def create_hooks(self, model_info: ModelInfo) -> list[LayerHook]:
        tracked_layers = model_info.hookable_layers
        if not any(isinstance(layer, _MASK_DROPPING_LAYERS) for layer in tracked_layers):
            return []
        return [(layer, functools.partial(self._record_masks, layer)) for layer in tracked_layers]

    def get_mask(self, tensor: Tensor) -> Tensor | None:
        if (mask := compat.get_mask(tensor)) is not None:
            return mask
        return next((mask for output, mask in reversed(self._masked_outputs) if output is tensor), None)

    def compute_output_masks(
        self, layer: keras.Operation, inputs: Tree[Tensor], outputs: Tree[Tensor]
    ) -> list[Tensor | None]:
        """Return a mask or None for each flattened output of one call of `layer`."""
        flat_outputs = keras.tree.flatten(outputs)
        input_masks = keras.tree.map_structure(self._get_input_mask, inputs)
        masks = []
        if isinstance(layer, _MASK_DROPPING_LAYERS) and getattr(layer, "return_sequences", True):
            # Recurrent states have no time axis.
            mask, rank = keras.tree.flatten(input_masks)[0], len(flat_outputs[0].shape)
            masks = [mask if len(output.shape) == rank else None for output in flat_outputs]
        elif getattr(layer, "supports_masking", False):
            masks = keras.tree.flatten(layer.compute_mask(inputs, input_masks))
        return (masks + [None] * len(flat_outputs))[: len(flat_outputs)]

    def _get_input_mask(self, tensor: Tensor) -> Tensor | None:
        if (mask := compat.get_mask(tensor)) is not None or not keras.ops.is_tensor(tensor):
            return mask
        # Under mixed precision, Keras casts a layer's input before the hook receives it.
        sources = [entry for entry in self._masked_outputs if entry[0] is tensor] or [
            (output, mask)
            for output, mask in self._masked_outputs
            if output.dtype != tensor.dtype and tuple(output.shape) == tuple(tensor.shape)
        ]
        return sources[-1][1] if sources else None

    def _record_masks(self, layer: keras.Layer, call: LayerCall, *args: object, **kwargs: object) -> Tree[Tensor]:
        outputs = call(*args, **kwargs)
        masks = self.compute_output_masks(layer, args[0] if args else next(iter(kwargs.values())), outputs)
        self._masked_outputs += [
            # A container's output already has the mask of its last inner layer.
            (output, self.get_mask(output) if mask is None else mask)
            for output, mask in zip(keras.tree.flatten(outputs), masks, strict=True)
            if keras.ops.is_tensor(output)
        ]
        return outputs
