"""The context of a running `fit`. Keras passes callbacks neither its arguments nor the callback list."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest

# The `logs` argument of a callback's hooks.
type CallbackLogs = Mapping[str, float] | None


@dataclass
class FitContext:
    """One call of `fit`.

    Attributes:
        model: The model in training, regularized or plain.
        arguments: The arguments of `fit` by name. `validation_split` is already converted to `validation_data`.
        callbacks: The list that Keras iterates. Before `on_train_begin`, only the callbacks that were passed in.
        exit_stack: Closed on every exit from `fit`, including exceptions, after which Keras skips `on_train_end`.
        data_adapter: Keras's adapter for the training data, from `on_train_begin` on.
        iterate_inputs: Returns a new iterator over batches of training inputs. None for a plain model, and if the
            data can be read only once.
    """

    model: keras.Model
    arguments: dict[str, Any]
    callbacks: list[keras.callbacks.Callback]
    exit_stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    data_adapter: object = None
    iterate_inputs: Callable[[], Iterator[Nest]] | None = None

    def find_callbacks[T](self, callback_type: type[T]) -> list[T]:
        return [callback for callback in self.callbacks if isinstance(callback, callback_type)]


def get_fit_context(model: keras.Model) -> FitContext | None:
    """Return the context of the running `fit` of `model`, or None outside `fit`, as in a custom training loop."""
    if compat.is_regularized(model):
        return model.fit_context
    if (frame_state := compat.inspect_plain_fit(model)) is None:
        return None
    arguments, exit_stack = frame_state
    callbacks = getattr(arguments["callbacks"], "callbacks", None) or keras.tree.flatten(arguments["callbacks"])
    return FitContext(model, arguments, callbacks, exit_stack, arguments["epoch_iterator"].data_adapter)
