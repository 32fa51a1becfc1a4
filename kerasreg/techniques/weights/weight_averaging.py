"""Averaging the weights over the training trajectory."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import backend
from kerasreg.core.batch import Batch
from kerasreg.core.fit_context import CallbackLogs, FitContext
from kerasreg.core.technique import Stage, Technique
from kerasreg.core.update import Update, get_optimizers
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import list_layers
from kerasreg.techniques.weights.batch_statistics import BatchStatisticsEstimator
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg.utils.state_dicts import check_state_keys
from kerasreg_base.validation import check_choice, check_count, check_number


@keras.saving.register_keras_serializable("kerasreg")
class WeightAveraging(Technique):
    """Ends `fit` with an average of the weights, and validates that average in each epoch.

    The statistics of the batch normalization layers that run in training mode are recomputed for the average.

    Args:
        kind: "ema" is an exponential moving average, with bias correction. "swa" weights all
            updates equally (Izmailov et al., 2018).
        momentum: The decay factor of the moving average in each update: a number or a schedule.
        start: The fraction of `fit`'s epochs after which averaging begins. By default 0 for
            "ema" and 0.5 for "swa".
        refresh_batches: The number of training batches from which the statistics are recomputed.
        name: The name in `summary`.

    Raises:
        KerasregError: If an argument is out of range. In `fit`, if the optimizer has `use_ema=True`, or if batch
            normalization statistics would have to be recomputed from a generator.

    Example:
        >>> network = kr.models.mlp((4,), 2, hidden=(8,))
        >>> model = kr.regularize(network, [kr.WeightAveraging("swa", start=0.75)])
    """

    momentum = Hyperparameter(below=1)
    exclusive = True
    stage = Stage.AVERAGING
    _pairs: list[tuple[keras.Variable, keras.Variable]]

    def __init__(
        self,
        kind: str = "ema",
        momentum: FloatOrSchedule = 0.99,
        start: float | None = None,
        refresh_batches: int = 50,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.kind = check_choice("`kind`", kind, ("ema", "swa"))
        self.momentum = momentum
        default_start = 0.5 if kind == "swa" else 0.0
        self.start = check_number("WeightAveraging's `start`", default_start if start is None else start, below=1)
        self.refresh_batches = check_count("WeightAveraging's `refresh_batches`", refresh_batches)

    def bind(self, model_info: ModelInfo) -> None:
        layers = list_layers(model_info.model)
        weights = {id(weight): weight for layer in layers for weight in compat.get_own_parameters(layer)}
        pairs = [(weight, self.add_state("average", ops.zeros(weight.shape))) for weight in weights.values()]
        compat.set_untracked(self, _pairs=pairs)
        # The sum of the averaging coefficients, which is zero before the first update.
        self.total_weight = self.add_state("total_weight", ops.zeros(()))

    @property
    def pairs(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """The `(weight, average)` pairs of the trainable weights."""
        return [(variable, average) for variable, average in self._pairs if variable.trainable]

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        sub_optimizers = get_optimizers(optimizer, (variable for variable, _ in self.pairs))
        if any(sub_optimizer.use_ema for sub_optimizer in sub_optimizers):
            raise self.make_error("and the optimizer's use_ema=True would average twice. Remove one of them.")

    def create_callback(self, fit: FitContext) -> keras.callbacks.Callback:
        return _AveragingCallback(self, fit)

    def on_update_end(self, update: Update) -> None:
        momentum = self.get_hyperparameter("momentum", update.step.count) if self.kind == "ema" else 1.0
        total_weight = 1 + self.total_weight * momentum
        for variable, average in self.pairs:
            update.assign(average, (1 - 1 / total_weight) * average + ops.cast(variable, "float32") / total_weight)
        update.assign(self.total_weight, total_weight)

    def get_target_names(self) -> list[str]:
        return ["all trainable weights"]


class _AveragingCallback(keras.callbacks.Callback):
    """Swaps in the average for validation and at the end of `fit`, and the unaveraged weights for training."""

    stored_name = "WeightAveraging"

    def __init__(self, technique: WeightAveraging, context: FitContext) -> None:
        super().__init__()
        self._technique, self._context = technique, context
        self._estimator = BatchStatisticsEstimator(technique.model_info)
        if self._estimator.layers and context.iterate_inputs is None:
            raise technique.make_error(
                "reads the training data again to recompute batch normalization statistics, which a generator does "
                "not allow. Pass arrays, a tf.data.Dataset or a keras.utils.PyDataset."
            )
        self._first_epoch = int(technique.start * context.arguments["epochs"])
        self._has_started = context.arguments["initial_epoch"] > self._first_epoch
        self._unaveraged_weights: list[np.ndarray] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"unaveraged_weights": self._unaveraged_weights, "has_started": self._has_started}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state_keys(self.stored_name, state, self.state_dict())
        self._unaveraged_weights, self._has_started = state["unaveraged_weights"], state["has_started"]

    def on_train_begin(self, logs: CallbackLogs = None) -> None:
        self._backups = self._context.find_callbacks(keras.callbacks.BackupAndRestore)
        for backup in self._backups:
            self._context.exit_stack.enter_context(compat.wrap_backup(backup, self._save_unaveraged_weights))

    def on_epoch_begin(self, epoch: int, logs: CallbackLogs = None) -> None:
        self._has_started = epoch >= self._first_epoch
        if epoch == self._first_epoch:
            self._technique.total_weight.assign(0.0)

    def on_epoch_end(self, epoch: int, logs: CallbackLogs = None) -> None:
        # Callbacks that save or restore weights must receive the average, even after an epoch without validation.
        if any(
            isinstance(callback, keras.callbacks.ModelCheckpoint) or getattr(callback, "restore_best_weights", False)
            for callback in self._context.callbacks
        ):
            self._swap_in_average()

    def _save_unaveraged_weights(self, save_backup: Callable[[], None]) -> None:
        """Call `save_backup` with the weights from which training continues."""
        if self._unaveraged_weights is None:
            return save_backup()
        network = self.model.network
        averaged_weights = network.get_weights()
        network.set_weights(self._unaveraged_weights)
        try:
            return save_backup()
        finally:
            network.set_weights(averaged_weights)

    def on_train_batch_begin(self, batch: int, logs: CallbackLogs = None) -> None:
        if self._unaveraged_weights is not None:
            self.model.network.set_weights(self._unaveraged_weights)
            self._unaveraged_weights = None

    def on_test_begin(self, logs: CallbackLogs = None) -> None:
        self._swap_in_average()

    def _swap_in_average(self) -> None:
        backend.sync_variables(self.model)
        has_average = self._has_started and self._technique.total_weight.numpy()
        if self._unaveraged_weights is not None or not has_average:
            return
        self._unaveraged_weights = self.model.network.get_weights()
        for variable, average in self._technique.pairs:
            variable.assign(average.numpy())
        self.model.project_weights()
        if self._context.iterate_inputs:
            batches = itertools.islice(self._context.iterate_inputs(), self._technique.refresh_batches)
            self._estimator.update_statistics(batches)

    def on_train_end(self, logs: CallbackLogs = None) -> None:
        # After a backup of the last epoch is restored, `on_epoch_begin` is never called.
        self._has_started |= bool(self._backups) and compat.get_initial_epoch(self.model) > self._first_epoch
        if not self._has_started:
            warnings.warn(
                f"WeightAveraging averaged nothing: training ended before epoch {self._first_epoch + 1}, where it "
                "begins. Lower its `start`.",
                stacklevel=2,
            )
        self._swap_in_average()
