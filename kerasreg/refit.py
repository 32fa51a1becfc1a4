"""Two ways to train on the validation data after early stopping (Goodfellow et al., 2016, section 7.8)."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from kerasreg._backend import Nest
from kerasreg.callbacks import EarlyStopping
from kerasreg.core.fit_context import CallbackLogs
from kerasreg.utils import lazy_arrays
from kerasreg.utils.state_dicts import check_state_keys
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice, check_count

__all__ = ["keep_training", "retrain"]


def retrain(
    build: Callable[[], keras.Model],
    train: Nest,
    validation: Nest,
    stopping: EarlyStopping,
    same: str = "epochs",
    **fit_arguments: Any,
) -> keras.Model:
    """Train a new model on all data for as long as the first model took to reach its best score (algorithm 7.2).

    Args:
        build: A function that returns a compiled model with a new, untrained network.
        train: `(x, y)`, `(x, y, sample_weight)` or a batched `tf.data.Dataset`.
        validation: The validation data, in the same form as `train`.
        stopping: The early stopping callback of the first `fit`.
        same: Whether to match the number of "epochs" or of "steps".
        **fit_arguments: Arguments of `fit`, such as `batch_size`.

    Returns:
        The trained new model.

    Raises:
        KerasregError: If `stopping` has recorded no score, or if `train` and `validation` differ in form.

    Example:
        >>> def build():
        ...     model = kr.models.mlp((1,), 1, hidden=())
        ...     model.compile("sgd", "mse", run_eagerly=True)
        ...     return model
        >>> train = validation = keras.ops.ones((2, 1)), keras.ops.ones((2, 1))
        >>> stopping = kr.callbacks.EarlyStopping()
        >>> history = build().fit(*train, validation_data=validation, callbacks=[stopping], verbose=0)
        >>> model = kr.refit.retrain(build, train, validation, stopping, verbose=0)
    """
    check_choice("`same`", same, ("epochs", "steps"))
    if stopping.best is None:
        raise KerasregError("`stopping` has no best epoch. Pass the EarlyStopping callback of a finished `fit`.")
    model = build()
    callbacks = [_StepLimit(stopping.best_step)] if same == "steps" else []
    _fit_on_all_data(model, train, validation, callbacks, epochs=stopping.best_epoch + 1, **fit_arguments)
    return model


def keep_training(
    model: keras.Model, train: Nest, validation: Nest, max_epochs: int = 20, **fit_arguments: Any
) -> keras.callbacks.History:
    """Train on all data until the loss on `validation` falls to the current loss on `train` (algorithm 7.3).

    If the loss does not reach that value within `max_epochs`, training ends with a warning.

    Args:
        model: A compiled model with the best weights of an early-stopped `fit`.
        train: `(x, y)`, `(x, y, sample_weight)` or a batched `tf.data.Dataset`.
        validation: The validation data, in the same form as `train`.
        max_epochs: The maximum number of additional epochs.
        **fit_arguments: Arguments of `fit`, such as `batch_size`.

    Returns:
        The history of the additional epochs.

    Raises:
        KerasregError: If `max_epochs` is not a positive integer, or if `train` and `validation` differ in form.

    Example:
        >>> model = kr.models.mlp((1,), 1, hidden=())
        >>> model.compile("sgd", "mse", run_eagerly=True)
        >>> train = validation = keras.ops.ones((2, 1)), keras.ops.ones((2, 1))
        >>> kr.refit.keep_training(model, train, validation, verbose=0).epoch
        [0]
    """
    check_count("`max_epochs`", max_epochs)

    def evaluate_loss(data: Nest) -> float:
        batch_size = fit_arguments.get("batch_size")
        return model.evaluate(**_get_data_arguments(data), batch_size=batch_size, verbose=0, return_dict=True)["loss"]

    target_loss = evaluate_loss(train)

    def stop_at_target_loss(epoch: int, logs: CallbackLogs) -> None:
        model.stop_training |= evaluate_loss(validation) <= target_loss

    epochs = fit_arguments.get("initial_epoch", 0) + max_epochs
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=stop_at_target_loss)]
    history = _fit_on_all_data(model, train, validation, callbacks, epochs=epochs, **fit_arguments)
    if not model.stop_training:
        message = f"The validation loss did not fall to {target_loss:.4g} in {max_epochs} more epochs."
        warnings.warn(message, stacklevel=2)
    return history


class _StepLimit(keras.callbacks.Callback):
    """Stops training after `step_count` batches."""

    stored_name = "StepLimit"

    def __init__(self, step_count: int) -> None:
        super().__init__()
        self._remaining_steps, self._epoch_step_count = step_count, 0

    def state_dict(self) -> dict[str, int]:
        return {"remaining_steps": self._remaining_steps}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        check_state_keys(self.stored_name, state, self.state_dict())
        self._remaining_steps = state["remaining_steps"]

    def on_train_batch_end(self, batch: int, logs: CallbackLogs = None) -> None:
        self._epoch_step_count = min(batch + 1, self.params["steps"] or batch + 1)
        self.model.stop_training |= self._epoch_step_count >= self._remaining_steps

    def on_epoch_end(self, epoch: int, logs: CallbackLogs = None) -> None:
        self._remaining_steps -= self._epoch_step_count


def _fit_on_all_data(
    model: keras.Model,
    train: Nest,
    validation: Nest,
    stop_callbacks: Sequence[keras.callbacks.Callback],
    **fit_arguments: Any,
) -> keras.callbacks.History:
    data = _concatenate_data(train, validation)
    fit_arguments.setdefault("shuffle", isinstance(data, tuple))
    fit_arguments["callbacks"] = [*stop_callbacks, *(fit_arguments.get("callbacks") or ())]
    return model.fit(**_get_data_arguments(data), **fit_arguments)


def _get_data_arguments(data: Nest) -> dict[str, Nest]:
    return dict(zip(("x", "y", "sample_weight"), data, strict=False)) if isinstance(data, tuple | list) else {"x": data}


def _concatenate_data(train: Nest, validation: Nest) -> Nest:
    if isinstance(train, tuple | list) and isinstance(validation, tuple | list) and len(train) == len(validation):
        return keras.tree.map_structure(_concatenate_arrays, tuple(train), tuple(validation))
    if hasattr(train, "concatenate") and hasattr(validation, "concatenate"):
        return train.concatenate(validation)
    raise KerasregError(
        "`train` and `validation` must both be (x, y), both (x, y, sample_weight), or both tf.data datasets. "
        f"Received: {type(train).__name__} and {type(validation).__name__}"
    )


def _concatenate_arrays(*arrays: Nest) -> Nest:
    # Keras reads a pandas Series as a column, and cannot trace one model on both shapes.
    column_arrays = (array.to_frame() if hasattr(array, "to_frame") else array for array in arrays)
    return lazy_arrays.concatenate_rows(map(lazy_arrays.convert_to_array, column_arrays))
