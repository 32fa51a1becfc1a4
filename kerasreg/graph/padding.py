"""Padding that a `Masking` layer detects by value, and that a perturbation upstream of the layer must preserve."""

import contextlib
import functools
from collections.abc import Iterator

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.graph import interception
from kerasreg.graph.interception import LayerCall, LayerHook
from kerasreg.graph.model_info import ModelInfo


class _AllMasksTraced(BaseException):
    """A signal that ends a forward pass early. It is not an `Exception`, which Keras would catch and rewrite."""


def find_padding(model_info: ModelInfo, inputs: list[Tensor]) -> list[Tensor]:
    """Return, for each flat input, a boolean tensor of its shape that is true at padding.

    A value is padding if a masked timestep has a gradient with respect to it, even after reshaping,
    rescaling and concatenation. An entry is None if the input is not continuous or the model has no `Masking` layer.
    """
    continuous_indices = model_info.find_continuous_inputs(inputs) if model_info.masking_layers else []

    def sum_masked_values(values: dict[int, Tensor]) -> Tensor:
        calls = _trace_masking(model_info, [values.get(index, x) for index, x in enumerate(inputs)])
        terms = (ops.sum(ops.where(mask[..., None], 0.0, ops.cast(x, "float32"))) for _, x, mask in calls)
        return sum(terms, ops.zeros((), "float32"))

    values = {index: ops.cast(inputs[index], "float32") for index in continuous_indices}
    gradients = ops.grad(sum_masked_values)(values) if values else {}
    return [ops.not_equal(gradients[index], 0) if index in gradients else None for index in range(len(inputs))]


def restore_padding(padding: Tensor, original: Tensor, perturbed: Tensor) -> Tensor:
    """Return `perturbed`, with the values of `original` where `padding` is true. `padding` may be None."""
    return perturbed if padding is None else ops.where(padding, ops.cast(original, "float32"), perturbed)


def freeze_masks(model_info: ModelInfo, inputs: list[Tensor], hooks: list[LayerHook]) -> None:
    """Append to `hooks`, so that each `Masking` layer emits the mask that it computes for the unperturbed `inputs`.

    Noise then cannot unmask padding, and dropout cannot mask a valid timestep. Only the first call has an effect.
    """
    if not model_info.masking_layers or any(getattr(hook, "func", None) is _apply_mask for _, hook in hooks):
        return
    calls = _trace_masking(model_info, inputs)
    for layer in model_info.masking_layers:
        masks = iter([mask for called_layer, _, mask in calls if called_layer is layer])
        hooks.append((layer, functools.partial(_apply_mask, layer, masks)))


def _apply_mask(
    layer: keras.Layer, masks: Iterator[Tensor], call: LayerCall, inputs: Tensor, **kwargs: object
) -> Tensor:
    outputs = call(inputs, **kwargs)
    if (mask := next(masks, None)) is not None:
        # The layer zeroes a valid timestep that the perturbation has set to `mask_value`.
        outputs = ops.where(layer.compute_mask(inputs)[..., None], outputs, inputs)
        outputs = ops.where(mask[..., None], outputs, 0)
        compat.set_mask(outputs, mask)
    return outputs


def _trace_masking(model_info: ModelInfo, inputs: list[Tensor]) -> list[tuple[keras.Layer, Tensor, Tensor]]:
    """Return the layer, input and mask of each `Masking` call in an inference pass that updates no state."""
    calls = []
    layers = model_info.masking_layers
    graph_layers = [node.layer for node in model_info.graph.nodes if node.layer in layers] if model_info.graph else []
    expected_call_count = len(graph_layers) if set(graph_layers) == set(layers) else None

    def record_call(layer: keras.Layer, call: LayerCall, inputs: Tensor, **kwargs: object) -> Tensor:
        calls.append((layer, inputs, layer.compute_mask(inputs)))
        if len(calls) == expected_call_count:
            raise _AllMasksTraced
        return call(inputs, **kwargs)

    hooks = [(layer, functools.partial(record_call, layer)) for layer in layers]
    with interception.override_variables([]), interception.apply_hooks(hooks), contextlib.suppress(_AllMasksTraced):
        model_info.model(model_info.pack_inputs(inputs, model_info.input_specs), training=False)
    return calls
