"""Stopping when training diverges."""

import math

import keras
import numpy as np

from kerasreg.core.fit_context import CallbackLogs
from kerasreg_base.errors import KerasregError, format_names


class NotFiniteError(KerasregError):
    """The loss, a penalty or a weight has become NaN or infinite."""


class StopOnNaN(keras.callbacks.Callback):
    """Restores the weights of the last completed epoch and raises an error when training diverges.

    Raises:
        KerasregError: In `fit`, if a loss, a penalty or a weight becomes NaN or infinite. The message names the
            value and the epoch.

    Example:
        >>> callbacks = [kr.callbacks.StopOnNaN()]
    """

    def __init__(self) -> None:
        super().__init__()
        self._finite_weights: list[np.ndarray] = []
        self._epoch, self._last_loss = 0, math.nan

    def on_epoch_begin(self, epoch: int, logs: CallbackLogs = None) -> None:
        self._epoch, self._finite_weights = epoch, self.model.get_weights()
        self._term_names = {"loss", *getattr(self.model, "penalty_names", ())}

    def on_train_batch_end(self, batch: int, logs: CallbackLogs = None) -> None:
        logs = logs or {}
        terms = {name: float(logs[name]) for name in logs if name in self._term_names or name.endswith("_loss")}
        if failures := [f"{name} became {value}" for name, value in terms.items() if not math.isfinite(value)]:
            reason = f"{format_names(failures)} in batch {batch + 1} of epoch {self._epoch + 1}"
            if math.isfinite(self._last_loss):
                reason += f", after a mean loss of {self._last_loss:.4g}"
            self._abort_training(reason)
        self._last_loss = terms.get("loss", math.nan)

    def on_test_begin(self, logs: CallbackLogs = None) -> None:
        self._check_weights()

    def on_epoch_end(self, epoch: int, logs: CallbackLogs = None) -> None:
        if not any(name.startswith("val_") for name in logs or {}):
            self._check_weights()

    def _check_weights(self) -> None:
        """Abort if a weight is not finite. No training loss of an epoch reflects its last update."""
        if not self._finite_weights:
            return
        if weight_paths := [weight.path for weight in self.model.weights if not _is_finite(weight.numpy())]:
            names = format_names(weight_paths, 3)
            self._abort_training(f"the weights {names} are NaN or infinite at the end of epoch {self._epoch + 1}")

    def _abort_training(self, reason: str) -> None:
        self.model.set_weights(self._finite_weights)
        raise NotFiniteError(
            f"Training stopped: {reason}. The weights from before that epoch were restored. Lower the learning rate "
            "or the regularization strengths, or check the data for extreme values."
        )


def _is_finite(values: np.ndarray) -> bool:
    return values.dtype.kind not in "fV" or bool(np.isfinite(values).all())
