"""Resuming an interrupted `fit` exactly."""

import os
import weakref
from collections.abc import Collection, Mapping
from pathlib import Path

import keras

from kerasreg import _keras_compat as compat
from kerasreg import fingerprints
from kerasreg._backend import backend
from kerasreg.callbacks import format1, snapshots
from kerasreg.callbacks.callback_state import get_callback_state, is_stateful, set_callback_state
from kerasreg.callbacks.snapshots import Snapshot
from kerasreg.callbacks.stop_on_nan import StopOnNaN
from kerasreg.core.fit_context import CallbackLogs, FitContext, get_fit_context
from kerasreg.core.state import load_state_dict, state_dict
from kerasreg.fingerprints.format1 import fingerprint_format1_fit
from kerasreg.utils.state_dicts import check_state_keys
from kerasreg_base import files
from kerasreg_base.errors import KerasregError, format_names

STATE_FILE = "state.npz"
_STATE_KEYS = ("format", "epochs", "stopped", "random_split", "fingerprints", "model", "adapter_epoch", "callbacks")
# Keyed by network, then by state file. Cached, since a second `fit` in this process starts from trained weights.
_initial_weight_digests: weakref.WeakKeyDictionary[keras.Model, dict[Path, str]] = weakref.WeakKeyDictionary()


class Resume(StopOnNaN):
    """Saves all training state after each epoch, so that repeating the same `fit` resumes from that state.

    The state covers the weights, optimizer, techniques, random state, data order, history, early stopping,
    `ModelCheckpoint` and `ReduceLROnPlateau`. A custom callback is included by implementing `state_dict` and
    `load_state_dict`, or by listing attribute names in `resumed_attributes`. `Resume` also acts as `StopOnNaN`,
    so that a NaN never replaces the last finite state.

    Args:
        directory: The state directory. It remains after `fit` has ended; delete it to start over.
        ignore: Names of settings that are not compared, as the error message lists them. For example,
            `["training data"]` resumes with a generator, whose contents cannot be compared.

    Raises:
        KerasregError: In `fit`, if the stored run has other settings or data, or if another process uses `directory`.

    Example:
        >>> resume = kr.callbacks.Resume("state")
    """

    def __init__(self, directory: str | os.PathLike[str], ignore: Collection[str] = ()) -> None:
        super().__init__()
        self.directory, self.ignore = Path(directory), {ignore} if isinstance(ignore, str) else set(ignore)
        self._path = self.directory / STATE_FILE

    @property
    def requires_random_split(self) -> bool:
        """Whether the stored run began in format 1, where `validation_split` held out random rows."""
        return self._path.exists() and snapshots.load_snapshot(self._path).get("random_split", True)

    def set_params(self, params: dict[str, object]) -> None:
        super().set_params(params)
        # This runs before any `on_train_begin`, in which a CSVLogger would truncate the log of the earlier epochs.
        if (context := get_fit_context(self.model)) and self._path.exists():
            for logger in context.find_callbacks(keras.callbacks.CSVLogger):
                context.exit_stack.callback(setattr, logger, "append", logger.append)
                context.exit_stack.callback(setattr, logger, "append_header", logger.append_header)
                logger.append = True

    def on_train_begin(self, logs: CallbackLogs = None) -> None:
        context = get_fit_context(self.model)
        if context is None or not self.model.built:
            raise KerasregError("Resume requires `fit` and a built model. Build the model from a `keras.Input`.")
        # Appended last, so that it restores after the other callbacks have reset, and saves after they have run.
        checkpoint = _CheckpointCallback(self._path, context, self.ignore)
        checkpoint.set_model(self.model)
        context.callbacks.append(checkpoint)
        # `context.callbacks` belongs to the caller if `fit` received a `CallbackList`.
        context.exit_stack.callback(context.callbacks.remove, checkpoint)


class _CheckpointCallback(keras.callbacks.Callback):
    """Restores the stored state when `fit` begins, and saves it after each epoch."""

    def __init__(self, path: Path, context: FitContext, ignored_settings: set[str]) -> None:
        super().__init__()
        self._path, self._context, self._ignored_settings = path, context, ignored_settings
        self._stateful_callbacks = [callback for callback in context.callbacks if is_stateful(callback)]
        self._fit_fingerprint = fingerprints.fingerprint_fit(context, self._stateful_callbacks)
        self._is_chief, self._uses_random_split = backend.is_chief(context.model), False

    def on_train_begin(self, logs: CallbackLogs = None) -> None:
        model, exit_stack = self.model, self._context.exit_stack
        exit_stack.callback(compat.set_initial_epoch, model, None)
        if self._is_chief:
            exit_stack.callback(files.release_lock, files.acquire_lock(self._path.parent))
        if not model.optimizer.built:
            with backend.get_strategy_scope(model):
                model.optimizer.build(model.trainable_variables)
        network = compat.get_network(model)
        weight_digests = _initial_weight_digests.setdefault(network, {})
        weight_digest = weight_digests.get(self._path.resolve()) or fingerprints.hash_loaded_weights(network)
        # Other workers may have another shard of the data, and receive their initial weights from the chief.
        if self._is_chief:
            self._fit_fingerprint |= fingerprints.fingerprint_fit_data(self._context, self._stateful_callbacks)
            self._fit_fingerprint["initial weights"] = weight_digest
        self._initial_fingerprint = self._compute_fingerprint()
        state = snapshots.load_snapshot(self._path) if self._path.exists() else None
        if not backend.is_equal_on_workers(model, state["epochs"] if state else 0):
            raise KerasregError(f"The workers read different states in {self._path.parent}. Use a shared directory.")
        if state:
            self._restore_state(self._validate_and_migrate(state))
        weight_digests[self._path.resolve()] = weight_digest

    def on_epoch_begin(self, epoch: int, logs: CallbackLogs = None) -> None:
        compat.set_initial_epoch(self.model, None)

    def on_epoch_end(self, epoch: int, logs: CallbackLogs = None) -> None:
        # Every worker reads the variables, since that may be a collective operation.
        model_state = state_dict(self.model)
        if not self._is_chief:
            return
        state = {
            "epochs": epoch + 1,
            "stopped": bool(self.model.stop_training),
            "random_split": self._uses_random_split,
            # Callbacks may change hyperparameters, so a resumed model may have the initial or the current values.
            "fingerprints": [self._initial_fingerprint, self._compute_fingerprint()],
            "model": model_state,
            "adapter_epoch": compat.get_adapter_epoch(self._context.data_adapter),
            "callbacks": [get_callback_state(callback) for callback in self._stateful_callbacks],
        }
        snapshots.save_snapshot(self._path, state)

    def _validate_and_migrate(self, state: Snapshot) -> Snapshot:
        """Return `state` in the current format, or raise if it belongs to another run."""
        if state["format"] > 1:
            check_state_keys("Resume", state, _STATE_KEYS)
            self._check_same_run(self._initial_fingerprint, state)
            return state
        stored_callbacks = list(filter(format1.has_format1_state, self._stateful_callbacks))
        self._check_same_run(
            self._initial_fingerprint | fingerprint_format1_fit(self._context, stored_callbacks), state
        )
        state = format1.migrate_state(state, self.model, self._stateful_callbacks)
        return state | {"fingerprints": [self._initial_fingerprint]}

    def _check_same_run(self, fingerprint: Mapping[str, str], state: Snapshot) -> None:
        directory, epochs = self._path.parent, self._context.arguments["epochs"]
        fingerprint = {name: value for name, value in fingerprint.items() if name not in self._ignored_settings}
        if changed_names := fingerprints.find_differences(fingerprint, state["fingerprints"]):
            raise KerasregError(
                f"{directory} contains a run that differs in its {format_names(changed_names, 4)}. Give each `fit` its "
                "own directory, or delete this one to start over. If the change is intended, pass those names to "
                "`Resume` as `ignore`."
            )
        unknown_names = [name for name in state["fingerprints"][0] if fingerprint.get(name) == fingerprints.UNKNOWN]
        if unknown_names:
            raise KerasregError(
                f"Cannot compare the {format_names(unknown_names)} with the run in {directory}: a generator or another "
                f"object cannot be hashed. If nothing changed, pass `ignore={unknown_names}` to `Resume`. Otherwise "
                "delete the directory."
            )
        if state["epochs"] > epochs:
            raise KerasregError(f"{directory} contains a run of {state['epochs']} epochs. Received: epochs={epochs}")

    def _restore_state(self, state: Snapshot) -> None:
        model, arguments = self.model, self._context.arguments
        self._initial_fingerprint, self._uses_random_split = state["fingerprints"][0], state["random_split"]
        load_state_dict(model, state["model"])
        compat.set_adapter_epoch(self._context.data_adapter, state["adapter_epoch"])
        for callback, callback_state in zip(self._stateful_callbacks, state["callbacks"], strict=True):
            set_callback_state(callback, callback_state)
        model.stop_training = state["stopped"]
        compat.set_initial_epoch(model, arguments["epochs"] if state["stopped"] else state["epochs"])
        if arguments["verbose"] != 0:
            print(f"Resuming from {self._path.parent}, after epoch {state['epochs']}.")

    def _compute_fingerprint(self) -> fingerprints.Fingerprint:
        return fingerprints.fingerprint_model(self.model) | self._fit_fingerprint
