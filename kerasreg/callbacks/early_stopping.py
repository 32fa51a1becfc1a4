"""Early stopping that restores the best weights at the end of every `fit`."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from kerasreg._backend import Nest
from kerasreg.callbacks import criteria
from kerasreg.callbacks.validation_scopes import has_penalties_in_loss, use_data_term_as_loss, use_ema_weights
from kerasreg.core.fit_context import CallbackLogs, FitContext, get_fit_context
from kerasreg.utils.state_dicts import check_state_keys
from kerasreg_base.errors import KerasregError, format_names
from kerasreg_base.validation import check_choice, check_count, check_number

_VALIDATION_BATCH_SIZE = 256
_RESULT_ATTRIBUTES = ("best", "best_weights", "best_epoch", "best_step", "stopped_epoch")


@dataclass
class _Progress:
    """The state of `EarlyStopping` other than its public attributes. The field names are stored by `Resume`.

    Attributes:
        errors: The monitored value of each check, negated if higher is better.
        reference_error: The error that last reset `patience`, at `reference_time`, a count of epochs or steps.
    """

    epoch: int = 0
    step: int = 0
    errors: list[float] = field(default_factory=list)
    training_errors: list[float] = field(default_factory=list)
    epoch_logs: dict[str, float] = field(default_factory=dict)
    checked_epochs: list[int] = field(default_factory=list)
    reference_error: float = math.inf
    reference_time: int = 0
    has_stopped: bool = False


class EarlyStopping(keras.callbacks.Callback):
    """Stops training when the validation score no longer improves, and restores the best weights.

    Each comparison of the monitored value is a check, and the best check is the one with the best finite value,
    regardless of `min_delta`. On a plain Keras model with penalties, `val_loss` is the data term alone while this
    callback is in `fit`. If the optimizer has `use_ema=True`, its averaged weights are validated and restored.

    Args:
        monitor: The name of the logged value to monitor.
        min_delta: The minimum improvement that resets the patience.
        patience: The number of epochs or steps without such an improvement after which training stops.
        mode: "min", "max", or "auto" to infer it from the metric, loss or penalty that is logged as `monitor`.
        restore_best_weights: Whether `fit` ends with the weights of the best check.
        start_from_epoch: The number of initial epochs without checks.
        unit: The unit of `patience`: "epochs" (those with validation) or "steps".
        every: The number of steps between checks on `validation_data`. By default, each epoch ends with a check.
        validation_data: The data for `every`: `(x, y)`, `(x, y, sample_weight)` or a dataset.
        criterion: "patience", or one of Prechelt's criteria "GL", "PQ" and "UP", which require a value to minimize.
        threshold: GL and PQ stop above this value (by default 5 and 1), and UP after this many increases (3).
        strip: The number of checks in one training strip of PQ and UP.
        verbose: Whether to print the epoch whose weights are restored.

    Attributes:
        best: The best monitored value.
        best_epoch: The zero-based epoch of `best`.
        best_step: The number of batches that this `fit` had trained on at `best`.
        stopped_epoch: The epoch in which the callback stopped training, or 0 if it did not.

    Raises:
        KerasregError: If an argument is invalid. In `fit`, if `monitor` is not logged or its mode is unknown.

    Example:
        >>> stopping = kr.callbacks.EarlyStopping(patience=5)
    """

    stored_name = "EarlyStopping"

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0.0,
        patience: int = 5,
        *,
        mode: str = "auto",
        restore_best_weights: bool = True,
        start_from_epoch: int = 0,
        unit: str = "epochs",
        every: int | None = None,
        validation_data: Nest = None,
        criterion: str = "patience",
        threshold: float | None = None,
        strip: int = 5,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        self.monitor, self.restore_best_weights, self.verbose = monitor, restore_best_weights, verbose
        self.min_delta = check_number("EarlyStopping's `min_delta`", min_delta)
        self.patience = check_count("EarlyStopping's `patience`", patience, at_least=0)
        self.start_from_epoch = check_count("EarlyStopping's `start_from_epoch`", start_from_epoch, at_least=0)
        self.strip = check_count("EarlyStopping's `strip`", strip)
        self.mode = check_choice("`mode`", mode, ("auto", "min", "max"))
        self.unit = check_choice("`unit`", unit, ("epochs", "steps"))
        self.criterion = check_choice("`criterion`", criterion, ("patience", *criteria.DEFAULT_THRESHOLDS))
        if threshold is None:
            threshold = criteria.DEFAULT_THRESHOLDS.get(criterion, 0.0)
        self.threshold = check_number("EarlyStopping's `threshold`", threshold)
        self.every = None if every is None else check_count("EarlyStopping's `every`", every)
        self.validation_data = validation_data
        if (every is None) != (validation_data is None):
            raise KerasregError(
                "EarlyStopping requires `every` and `validation_data` together, to check within epochs. "
                f"Received: every={every}, validation_data of type {type(validation_data).__name__}"
            )
        self._reset_state()

    def _reset_state(self) -> None:
        self.best: float | None = None
        self.best_weights: list[np.ndarray] | None = None
        self.best_epoch = self.best_step = self.stopped_epoch = 0
        self._progress, self._steps_before_epoch = _Progress(), 0
        # These stacks revert the changes to the model, at the end of `fit` and of each validation respectively.
        self._fit_stack, self._validation_stack = contextlib.ExitStack(), contextlib.ExitStack()
        self._is_in_fit = self._swaps_ema = self._has_validation_data = False
        self._swap_callbacks: list[keras.callbacks.SwapEMAWeights] = []

    def state_dict(self) -> dict[str, Any]:
        """Return the state that `Resume` saves."""
        return {name: getattr(self, name) for name in _RESULT_ATTRIBUTES} | vars(self._progress)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the state that `state_dict` returned.

        Args:
            state: A mapping with exactly the keys of `state_dict`.

        Raises:
            KerasregError: If a key is missing or unknown.
        """
        check_state_keys(self.stored_name, state, self.state_dict())
        for name in _RESULT_ATTRIBUTES:
            setattr(self, name, state[name])
        self._progress = _Progress(**{name: state[name] for name in vars(self._progress)})

    def on_train_begin(self, logs: CallbackLogs = None) -> None:
        self._reset_state()
        # A custom training loop has no `FitContext`.
        context = get_fit_context(self.model) or FitContext(self.model, {}, [self])
        context.exit_stack.callback(self._release_model)
        self._is_in_fit, self._has_validation_data = True, context.arguments.get("validation_data") is not None
        # Only one callback may swap the weights for validation.
        self._swap_callbacks = context.find_callbacks(keras.callbacks.SwapEMAWeights)
        self._swaps_ema = [*self._swap_callbacks, *context.find_callbacks(EarlyStopping), self][0] is self

    def on_epoch_begin(self, epoch: int, logs: CallbackLogs = None) -> None:
        self._progress.epoch, self._steps_before_epoch = epoch, self._progress.step

    def on_train_batch_end(self, batch: int, logs: CallbackLogs = None) -> None:
        previous_step, steps_per_epoch = self._progress.step, (self.params or {}).get("steps")
        self._progress.step = self._steps_before_epoch + min(batch + 1, steps_per_epoch or batch + 1)
        if self.every and self._progress.step // self.every > previous_step // self.every:
            self._run_check(dict(logs or {}) | self._evaluate_model())

    def on_test_begin(self, logs: CallbackLogs = None) -> None:
        if self._is_in_fit:
            self._exclude_penalties()
        if self._swaps_ema:
            self._validation_stack.enter_context(use_ema_weights(self.model, self._swap_callbacks))

    def on_test_end(self, logs: CallbackLogs = None) -> None:
        self._validation_stack.close()

    def on_epoch_end(self, epoch: int, logs: CallbackLogs = None) -> None:
        logs = dict(logs or {})
        self._progress.epoch, self._progress.epoch_logs = epoch, logs
        is_validation_skipped = self._has_validation_data and not _has_validation_logs(logs)
        if not self.every and (self.monitor in logs or not is_validation_skipped):
            self._run_check(logs)

    def on_train_end(self, logs: CallbackLogs = None) -> None:
        if self.every and self._progress.step % self.every and not self._progress.has_stopped:
            self._run_check(self._progress.epoch_logs | self._evaluate_model())
        self._release_model()
        self.restore_weights()

    def restore_weights(self) -> None:
        """Assign the best weights so far to the model. A regularized model's `fit` also does so on Ctrl-C."""
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            if self.verbose:
                print(f"Restored the weights of epoch {self.best_epoch + 1}, with {self.monitor} {self.best:.6g}.")

    def _exclude_penalties(self) -> None:
        if has_penalties_in_loss(self.model):
            self._fit_stack.enter_context(use_data_term_as_loss(self.model))

    def _release_model(self) -> None:
        self._is_in_fit = self._swaps_ema = False
        # After an interrupted validation, closing `_validation_stack` would overwrite the restored best weights.
        self._validation_stack = contextlib.ExitStack()
        self._fit_stack.close()

    def _evaluate_model(self) -> dict[str, float]:
        """Return the logs on `validation_data`, and preserve the running metrics of the current epoch."""
        self._exclude_penalties()
        data = self.validation_data if isinstance(self.validation_data, tuple | list) else (self.validation_data,)
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with use_ema_weights(self.model, self._swap_callbacks):
            metric_values = [(variable, variable.numpy()) for variable in self.model.metrics_variables]
            logs = self.model.evaluate(
                x, y, sample_weight=sample_weight, batch_size=_VALIDATION_BATCH_SIZE, verbose=0, return_dict=True
            )
        for variable, value in metric_values:
            variable.assign(value)
        return {f"val_{name}": value for name, value in logs.items()}

    def _run_check(self, logs: Mapping[str, float]) -> None:
        """Record the monitored value in `logs`, and stop training if the criterion is met."""
        if self.monitor not in logs:
            hint = "" if _has_validation_logs(logs) else " Pass validation data to `fit`."
            raise KerasregError(
                f"EarlyStopping has monitor={self.monitor!r}, but only these are logged: {format_names(logs)}.{hint}"
            )
        progress, score_sign = self._progress, 1 if self._resolve_mode() == "min" else -1
        if progress.epoch < self.start_from_epoch:
            return
        score = float(logs[self.monitor])
        error = score_sign * score if math.isfinite(score) else math.inf
        if error < min(progress.errors, default=math.inf):
            self.best, self.best_epoch, self.best_step = score, progress.epoch, progress.step
            if self.restore_best_weights:
                with use_ema_weights(self.model, self._swap_callbacks):
                    self.best_weights = self.model.get_weights()
        progress.errors.append(error)
        progress.training_errors.append(float(logs.get("loss", math.nan)))
        if self._should_stop():
            self.model.stop_training = progress.has_stopped = True
            self.stopped_epoch = progress.epoch

    def _should_stop(self) -> bool:
        progress, errors = self._progress, self._progress.errors
        if self.criterion == "patience":
            return self._is_patience_exceeded()
        if self.criterion == "GL":
            return criteria.compute_generalization_loss(errors) > self.threshold
        if len(errors) % self.strip:
            return False
        if self.criterion == "UP":
            return criteria.count_successive_increases(errors, self.strip) >= self.threshold
        return criteria.compute_progress_quotient(errors, progress.training_errors[-self.strip :]) > self.threshold

    def _is_patience_exceeded(self) -> bool:
        """Update `reference_error`, and return whether it has not improved for `patience` epochs or steps."""
        progress = self._progress
        if progress.epoch not in progress.checked_epochs[-1:]:
            progress.checked_epochs.append(progress.epoch)
        current_time = progress.step if self.unit == "steps" else len(progress.checked_epochs)
        if progress.errors[-1] < progress.reference_error - self.min_delta:
            progress.reference_error, progress.reference_time = progress.errors[-1], current_time
            return False
        return current_time - progress.reference_time >= self.patience

    def _resolve_mode(self) -> str:
        mode = criteria.infer_mode(self.monitor, self.model) if self.mode == "auto" else self.mode
        if mode is None:
            raise KerasregError(
                f"EarlyStopping cannot infer a direction for monitor={self.monitor!r}: no metric that declares one is "
                "logged under that name. Pass `mode` as 'min' or 'max'."
            )
        if mode == "max" and self.criterion != "patience":
            raise KerasregError(
                f"criterion={self.criterion!r} requires a value to minimize. "
                f"Received: monitor={self.monitor!r} with mode='max'"
            )
        return mode


def _has_validation_logs(logs: Mapping[str, float]) -> bool:
    return any(name.startswith("val_") for name in logs)
