"""Training the model that a recipe specifies."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from kerasreg import compression, refit
from kerasreg.callbacks import EarlyStopping, Resume
from kerasreg.callbacks.stop_on_nan import NotFiniteError
from kerasreg.data import Dataset
from kerasreg.data.dataset import SPLIT_NAMES
from kerasreg.diagnosis import Diagnosis
from kerasreg.recipes import builders, datasets, results
from kerasreg.recipes.run_directory import HistoryRow, RunDirectory
from kerasreg.techniques import SoftWeightSharing
from kerasreg.training.regularized import Regularized
from kerasreg.utils.state_dicts import check_state_keys
from kerasreg_base.catalog import COMPRESSED_FILE, Card
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_schema import EarlyStoppingSection, PretrainingSection

type ScopeFactory = Callable[[], AbstractContextManager[object]]

# A cosine schedule may have reached zero, so `keep_training` uses this fraction of its peak.
_KEEP_TRAINING_RATE_FACTOR = 0.1
_MIN_VALIDATION_BATCH_SIZE = 128


class RecipeRunner:
    """One training run, new or resumed, of the phases "pretraining", "fit", and "retrain" or "keep_training".

    Args:
        directory: The locked run directory, with the recipe.
        data: The recipe's dataset.
        get_callbacks: A function from the name of a phase to additional callbacks for its `fit`.
        scope: A function that returns the distribution scope in which models are built.
    """

    def __init__(
        self,
        directory: RunDirectory,
        data: Dataset,
        get_callbacks: Callable[[str], Sequence[keras.callbacks.Callback]] = lambda phase: (),
        scope: ScopeFactory = nullcontext,
    ) -> None:
        self._directory, self._recipe, self._data = directory, directory.recipe, data
        self._get_callbacks, self._scope = get_callbacks, scope
        self._history = _HistoryCallback(directory)
        self._pretrained_weights: list[np.ndarray] | None = None
        self._early_stopping = builders.build_early_stopping(self._recipe, data.validation)

    def train(self) -> Card | None:
        """Train and write the results. Return the card with a `verdict`, or None on a worker other than the chief."""
        data, recipe, training = self._data, self._recipe, self._recipe.training
        fit_inputs, steps_per_epoch = datasets.create_fit_inputs(recipe, data)
        model = self._build_model(steps_per_epoch * training.epochs)
        if recipe.pretraining:
            self._pretrain_embeddings(model.network, recipe.pretraining)
            # Techniques such as `L2(toward="start")` read the weights when the model is built.
            model = self._build_model(steps_per_epoch * training.epochs)
        holdout_scores, diagnosis = {}, None
        try:
            model.fit(
                **fit_inputs,
                validation_data=data.validation,
                epochs=training.epochs,
                validation_batch_size=max(training.batch_size, _MIN_VALIDATION_BATCH_SIZE),
                **self._start_phase("fit", [self._early_stopping] if self._early_stopping else []),
            )
            if self._early_stopping and recipe.early_stopping and recipe.trains_on_validation_data:
                # Score and diagnose before the validation data become training data.
                network = results.copy_network(model)
                holdout_scores = results.score_splits(model, network, data, ["validation"])
                diagnosis = self._diagnose_network(network)
                model = self._refit_on_all_data(model, self._early_stopping, recipe.early_stopping)
        except (KeyboardInterrupt, NotFiniteError):
            if self._directory.is_writable and any(row["phase"] == "fit" for row in self._history.rows):
                self._save_partial_results(model)
            raise
        return self._save_results(model, holdout_scores, diagnosis) if self._directory.is_writable else None

    def _build_model(self, step_count: int) -> Regularized:
        """Return a compiled model with the run's initial weights, which are the pretrained ones after pretraining."""
        with self._scope():
            network = builders.build_network(self._recipe, self._data)
            if self._pretrained_weights is not None:
                network.set_weights(self._pretrained_weights)
            return builders.build_model(self._recipe, self._data, step_count, network)

    def _start_phase(self, phase: str, callbacks: Sequence[keras.callbacks.Callback] = ()) -> dict[str, Any]:
        """Set the phase of the history, and return the arguments of `fit` that all phases have."""
        self._history.phase = phase
        # `Resume` is first, so that a NaN stops the run before the epoch is recorded.
        resume = Resume(self._directory.state_directory / phase)
        return {"verbose": 0, "callbacks": [resume, *callbacks, self._history, *self._get_callbacks(phase)]}

    def _pretrain_embeddings(self, tagger: keras.Model, section: PretrainingSection) -> None:
        windows, modality = self._data.unlabeled, self._data.input_spec.modality
        if modality != "text" or windows is None:
            raise KerasregError(f"[pretraining] requires a CoNLL-U source. Received: {modality} data")
        step_count = section.epochs * math.ceil(len(windows) / section.batch_size)
        with self._scope():
            ranker = builders.build_ranker(section, tagger, step_count)
        labels = np.zeros(len(windows), "int8")
        ranker.fit(windows, labels, section.batch_size, section.epochs, **self._start_phase("pretraining"))
        self._pretrained_weights = tagger.get_weights()

    def _refit_on_all_data(
        self, model: Regularized, stopping: EarlyStopping, section: EarlyStoppingSection
    ) -> Regularized:
        data, training = self._data, self._recipe.training
        arguments = self._start_phase(section.then) | {"batch_size": training.batch_size}
        if section.then == "retrain":
            steps_per_epoch = math.ceil((len(data.train[0]) + len(data.validation[0])) / training.batch_size)
            step_count = stopping.best_step if stopping.unit == "steps" else steps_per_epoch * (stopping.best_epoch + 1)
            return refit.retrain(
                lambda: self._build_model(step_count), data.train, data.validation, stopping, stopping.unit, **arguments
            )
        if training.schedule != "constant":
            with self._scope():
                builders.compile_model(model, self._recipe, data, _KEEP_TRAINING_RATE_FACTOR * training.learning_rate)
        refit.keep_training(model, data.train, data.validation, section.max_epochs, **arguments)
        return model

    def _save_partial_results(self, model: Regularized) -> None:
        if self._early_stopping:
            self._early_stopping.restore_weights()
        network = results.copy_network(model)
        scores = results.score_splits(model, network, self._data, ["validation"])
        self._directory.write_history(self._history.rows)
        self._save_checkpoint(network, scores)

    def _save_results(
        self, model: Regularized, holdout_scores: results.ScoresBySplit, diagnosis: Diagnosis | None
    ) -> Card:
        self._directory.write_history(self._history.rows)
        if any(isinstance(technique, SoftWeightSharing) for technique in model.techniques):
            compression.snap(model)
            compression.save(model, self._directory.path / COMPRESSED_FILE)
        network = results.copy_network(model)
        scores = results.score_splits(model, network, self._data, SPLIT_NAMES) | holdout_scores
        card = self._save_checkpoint(network, scores)
        diagnosis = diagnosis or self._diagnose_network(network)
        results.save_report(model, diagnosis, card, self._history.rows, self._directory)
        self._directory.mark_finished()
        return card | {"verdict": diagnosis.verdict}

    def _save_checkpoint(self, network: keras.Model, scores: results.ScoresBySplit) -> Card:
        run_metadata = {
            "seed": self._recipe.seed,
            "training_seconds": round(self._history.seconds, 1),
            "processor_seconds": round(self._history.cpu_seconds, 1),
            "best_epoch": self._best_epoch,
            "metrics": scores,
        }
        return results.save_model(network, self._data, self._directory, run_metadata)

    def _diagnose_network(self, network: keras.Model) -> Diagnosis:
        return results.diagnose_run(network, self._recipe, self._data, self._history.rows, self._best_epoch)

    @property
    def _best_epoch(self) -> int | None:
        callback = self._early_stopping
        return callback.best_epoch + 1 if callback and callback.best is not None else None


class _HistoryCallback(keras.callbacks.Callback):
    """A callback that writes the history file and accumulates the duration of the finished epochs."""

    stored_name = "RunHistory"

    def __init__(self, directory: RunDirectory) -> None:
        super().__init__()
        self._directory = directory
        self.rows: list[HistoryRow] = []
        self.seconds = self.cpu_seconds = 0.0
        self.phase = "fit"
        self._has_unwritten_row = False

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "seconds": self.seconds, "cpu_seconds": self.cpu_seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_state_keys(self.stored_name, state, self.state_dict())
        self.rows, self.seconds, self.cpu_seconds = state["rows"], state["seconds"], state["cpu_seconds"]

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._flush_rows()
        self._epoch_start_time, self._epoch_start_cpu_time = time.perf_counter(), time.process_time()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.seconds += time.perf_counter() - self._epoch_start_time
        self.cpu_seconds += time.process_time() - self._epoch_start_cpu_time
        values = {name: float(f"{value:.6g}") for name, value in logs.items()}
        self.rows.append({"epoch": epoch + 1} | values | {"phase": self.phase})
        self._has_unwritten_row = True

    def on_train_end(self, logs: object = None) -> None:
        self._flush_rows()

    def _flush_rows(self) -> None:
        """Write the rows after `Resume` has saved the epoch, since the first write replaces any earlier run."""
        if self._has_unwritten_row:
            self._directory.write_history(self.rows)
            self._has_unwritten_row = False
