"""Forward hooks: temporary overrides of the calls of layers and the values of variables."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg._backend.scopes import NestedScope
from kerasreg.graph.traversal import Tree

# A layer's `call` or `quantized_call` method, possibly wrapped in hooks.
type LayerCall = Callable[..., Any]
# Called as `hook(call, *args, **kwargs)` instead of `call(*args, **kwargs)`.
type Hook = Callable[..., Any]
type LayerHook = tuple[keras.Operation, Hook]
type VariableValues = Sequence[tuple[keras.Variable, Tensor]]

# Hooks are local to the thread that applied them, so they do not affect other replicas or callers of a layer.
_hooks: ContextVar[Sequence[LayerHook]] = ContextVar("hooks", default=())
_original_outputs: ContextVar[dict[int, tuple[Tensor, Tensor]] | None] = ContextVar("original_outputs", default=None)
_lock = threading.Lock()
_install_counts: Counter[int] = Counter()
_original_attributes: dict[int, dict[str, object]] = {}


@contextlib.contextmanager
def apply_hooks(hooks: Sequence[LayerHook]) -> Iterator[None]:
    """Route the calls of layers through `hooks`. The first hook of a layer is the innermost.

    The activity regularizer of a hooked layer receives the output before any output hook, in float32.
    """
    layers = list({id(layer): layer for layer, _ in hooks}.values())
    with _lock:
        for layer in layers:
            _install_dispatcher(layer)
    hooks_token, outputs_token = _hooks.set([*hooks, *_hooks.get()]), _original_outputs.set({})
    try:
        yield
    finally:
        _hooks.reset(hooks_token)
        _original_outputs.reset(outputs_token)
        with _lock:
            for layer in layers:
                _uninstall_dispatcher(layer)


def call_layer(call: LayerCall, *args: object, **kwargs: object) -> Tree[Tensor]:
    """Call the layer unmodified. As a hook, it affects only the activity regularizer: see `apply_hooks`."""
    return call(*args, **kwargs)


def create_argument_hook(**overrides: object) -> Hook:
    """Return a hook that overrides keyword arguments of the call, such as `training`."""
    return lambda call, *args, **kwargs: call(*args, **(kwargs | overrides))


def create_output_hook(transform: Callable[[Tensor], Tensor]) -> Hook:
    """Return a hook that applies `transform` to a layer's first output, and not to others such as RNN states."""

    def transform_output(call: LayerCall, *args: object, **kwargs: object) -> Tree[Tensor]:
        outputs = call(*args, **kwargs)
        output, *other_outputs = keras.tree.flatten(outputs)
        new_output = transform(output)
        if new_output is output:
            return outputs
        compat.set_mask(new_output, compat.get_mask(output))
        if (original_outputs := _original_outputs.get()) is not None:
            # The reference to `new_output` prevents the reuse of its id.
            original_outputs[id(new_output)] = (new_output, _get_original_output(output))
        return keras.tree.pack_sequence_as(outputs, [new_output, *other_outputs])

    return transform_output


@contextlib.contextmanager
def override_variables(values: VariableValues, owner: keras.Layer | None = None) -> Iterator[None]:
    """Substitute `values` for variables, with gradients that flow to those values.

    With an `owner`, assignments (seeds, batch statistics) are applied on exit, and `add_loss` terms are added to
    `owner`. Otherwise both are discarded.
    """
    with NestedScope(values) as scope:
        yield
    if owner is not None:
        scope.propagate_updates(owner)


def _install_dispatcher(layer: keras.Operation) -> None:
    _install_counts[id(layer)] += 1
    if _install_counts[id(layer)] > 1:
        return
    method_name = "quantized_call" if getattr(layer, "quantization_mode", None) else "call"
    replacements = {method_name: _create_dispatcher(layer, getattr(layer, method_name))}
    if regularizer := getattr(layer, "activity_regularizer", None):
        replacements["activity_regularizer"] = lambda output: regularizer(
            ops.cast(_get_original_output(output), "float32")
        )
    _original_attributes[id(layer)] = {name: vars(layer).get(name) for name in replacements}
    vars(layer).update(replacements)


def _uninstall_dispatcher(layer: keras.Operation) -> None:
    _install_counts[id(layer)] -= 1
    if _install_counts[id(layer)]:
        return
    del _install_counts[id(layer)]
    for name, value in _original_attributes.pop(id(layer)).items():
        if value is None:
            del vars(layer)[name]
        else:
            vars(layer)[name] = value


def _create_dispatcher(layer: keras.Operation, original_call: LayerCall) -> LayerCall:
    @functools.wraps(original_call)
    def dispatch_call(*args: object, **kwargs: object) -> Tree[Tensor]:
        call = original_call
        for hooked_layer, hook in _hooks.get():
            if hooked_layer is layer:
                call = functools.partial(hook, call)
        return call(*args, **kwargs)

    return dispatch_call


def _get_original_output(output: Tensor) -> Tensor:
    return (_original_outputs.get() or {}).get(id(output), (output, output))[1]
