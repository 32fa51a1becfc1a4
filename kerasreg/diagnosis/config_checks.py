"""Checks for Keras settings that are silently ineffective or inconsistent."""

from collections.abc import Iterator

import keras
from keras import constraints

from kerasreg import _keras_compat as compat
from kerasreg.core.update import get_optimizers, unwrap_optimizer
from kerasreg.graph.kernels import get_own_kernels
from kerasreg.graph.traversal import LayerRef, is_builtin, is_normalization, list_layer_refs
from kerasreg_base.errors import format_names

_NORM_CONSTRAINTS = (constraints.MaxNorm, constraints.MinMaxNorm, constraints.UnitNorm)
_ALTERNATIVES = {"regularizer": "kr.L2 or kr.L1", "constraint": "kr.MaxNorm"}


def find_config_problems(model: keras.Model) -> list[str]:
    """Return a message for each misconfiguration of a plain or regularized `model`."""
    network = compat.get_network(model)
    layer_refs = [ref for ref in list_layer_refs(network) if isinstance(ref.layer, keras.Layer)]
    problems = [problem for ref in layer_refs for problem in (*_check_attachment(ref), *_check_constraint_axes(ref))]
    problems += [*_check_weight_decay(model, layer_refs), *_check_output_activation(model, network)]
    if network is not model:
        return problems
    has_activity_regularizer = any(ref.layer.activity_regularizer for ref in layer_refs)
    if has_activity_regularizer or any(weight.regularizer for weight in network.weights):
        problems.append(
            "Keras adds this model's penalties to `val_loss`, so keras.callbacks.EarlyStopping monitors them too. "
            "kr.callbacks.EarlyStopping monitors only the data term."
        )
    if paths := [ref.path for ref in layer_refs if isinstance(ref.layer, keras.layers.RandomCrop)]:
        problems.append(
            f"RandomCrop ({format_names(paths)}) samples one offset per batch. Under kr.regularize it samples one "
            "per image."
        )
    return problems


def _check_attachment(layer_ref: LayerRef) -> Iterator[str]:
    """Compare a layer's regularizers and constraints with those that `build` attached to its weights."""
    layer = layer_ref.layer
    if not is_builtin(layer):
        return
    for kind, alternative in _ALTERNATIVES.items():
        settings = {name: value for name, value in vars(layer).items() if name.endswith(f"_{kind}")}
        settings.pop("activity_regularizer", None)
        attached_values = [getattr(weight, kind) for weight in layer.weights if getattr(weight, kind)]
        for name, value in settings.items():
            has_weight = getattr(layer, name.removesuffix(f"_{kind}"), True) is not None
            if value is not None and has_weight and not any(_is_equal(value, other) for other in attached_values):
                yield (
                    f"The {name} of {layer_ref.path!r} is set but has no effect: it was assigned after the layer was "
                    f"built, and applies only after the model is saved and loaded. Use {alternative}."
                )
        if settings and attached_values and not any(settings.values()) and not compat.list_sublayers(layer):
            yield f"The {kind} of {layer_ref.path!r} is not in its config, so it is lost on saving. Use {alternative}."


def _is_equal(first: object, second: object) -> bool:
    is_same_type = type(first) is type(second)
    return first is second or (is_same_type and getattr(first, "__dict__", None) == getattr(second, "__dict__", None))


def _check_constraint_axes(layer_ref: LayerRef) -> Iterator[str]:
    for kernel in get_own_kernels(layer_ref.layer):
        constraint, shape = kernel.variable.constraint, tuple(kernel.variable.shape)
        if isinstance(constraint, _NORM_CONSTRAINTS):
            axes = {axis % len(shape) for axis in keras.tree.flatten(constraint.axis) if axis is not None}
            if any(shape[axis] > 1 for axis in axes.symmetric_difference(kernel.incoming_axes)):
                yield (
                    f"The {type(constraint).__name__} of {layer_ref.path!r} is on the wrong axis: it has "
                    f"axis={constraint.axis}, but in a kernel of shape {shape} a unit's incoming weights span "
                    f"axis={list(kernel.incoming_axes)}. kr.MaxNorm infers the axes."
                )


def _check_weight_decay(model: keras.Model, layer_refs: list[LayerRef]) -> Iterator[str]:
    optimizer = unwrap_optimizer(getattr(model, "optimizer", None))
    if optimizer is None or not optimizer.built:
        return
    norm_refs = [ref for ref in layer_refs if is_normalization(ref.layer)]
    if paths := [ref.path for ref in norm_refs if any(_is_decayed(optimizer, w) for w in ref.layer.trainable_weights)]:
        yield (
            f"The optimizer's weight_decay also shrinks the scales of {format_names(paths, 5)}. kr.WeightDecay "
            "decays only kernels."
        )


def _is_decayed(optimizer: keras.Optimizer, weight: keras.Variable) -> bool:
    try:
        (optimizer,) = get_optimizers(optimizer, [weight])
    except KeyError:
        # The weight was frozen when the `MultiOptimizer` was built.
        return False
    return bool(optimizer.weight_decay) and compat.uses_weight_decay(optimizer, weight)


def _check_output_activation(model: keras.Model, network: keras.Model) -> Iterator[str]:
    functional, losses = compat.get_functional(network), keras.tree.flatten(getattr(model, "loss", None))
    if functional is None or len(functional.outputs) != 1 or len(losses) != 1 or losses[0] is None:
        return
    layer, loss = compat.get_producer(functional.outputs[0]), losses[0]
    loss_name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    activation = getattr(getattr(layer, "activation", None), "__name__", "")
    if isinstance(layer, keras.layers.Softmax):
        activation = "softmax"
    if activation == "softmax" and functional.outputs[0].shape[-1] == 1:
        yield f"{layer.name!r} applies a softmax to one unit, which always outputs 1. Use a sigmoid."
    if "crossentropy" in loss_name.lower():
        from_logits = compat.get_loss_option(loss, "from_logits", False)
        if from_logits and activation in ("softmax", "sigmoid"):
            yield f"The loss has from_logits=True, but {layer.name!r} already applies a {activation}."
        if not from_logits and activation == "linear":
            yield f"The loss expects probabilities, but {layer.name!r} outputs logits. Pass from_logits=True."
