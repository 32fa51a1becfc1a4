"""Training of successive candidates on models that are traced once."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest
from kerasreg.callbacks import EarlyStopping
from kerasreg.core.heads import Head
from kerasreg.core.state import load_state_dict, state_dict
from kerasreg.data.batch_sources import BatchSource
from kerasreg.training import preprocessing
from kerasreg.training.regularized import Regularized, regularize
from kerasreg.tuning.calibrated_loss import CalibratedLoss
from kerasreg.tuning.space import Entry, build_techniques
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError

# Acquired while building a model, since `build` and the techniques draw their seeds from global generators.
build_lock = threading.Lock()
_MAX_CACHED_MODELS, _MIN_VALIDATION_BATCH_SIZE = 4, 256


@dataclass(frozen=True)
class TrialConfig:
    """The settings that all trials share. Most are arguments of `tune`.

    Attributes:
        monitor: The name of the logged metric that scores a trial.
        score_sign: 1 if lower values of `monitor` are better, otherwise -1.
        calibrated_head: The output whose `CalibratedLoss` is `monitor`, if any.
    """

    build: Callable[[], keras.Model]
    train: Nest
    validation: Nest
    epochs: int
    batch_size: int
    patience: int
    monitor: str = "val_loss"
    score_sign: int = 1
    calibrated_head: Head | None = None
    fast: bool = False
    unit: str = "epochs"
    every: int | None = None

    @property
    def mode(self) -> str:
        return "min" if self.score_sign > 0 else "max"

    def build_network(self, seed: int) -> keras.Model:
        """Seed the global generators and call `build`."""
        if isinstance(self.build, keras.Layer) or not callable(self.build):
            raise KerasregError(f"`build` must be a function that returns a Keras model. Received: {self.build!r}")
        keras.utils.set_random_seed(seed)
        network = self.build()
        if not isinstance(network, keras.Model) or isinstance(network, Regularized) or not network.compiled:
            raise KerasregError(f"`build` must return a compiled Keras model without techniques. Received: {network!r}")
        return network

    def get_fit_arguments(self) -> dict[str, Any]:
        arguments = {"validation_data": self.validation, "epochs": self.epochs, "verbose": 0}
        if isinstance(self.validation, tuple):
            arguments["validation_batch_size"] = max(self.batch_size, _MIN_VALIDATION_BATCH_SIZE)
        if not isinstance(self.train, tuple):
            return arguments | {"x": self.train, "shuffle": isinstance(self.train, keras.utils.PyDataset)}
        return arguments | dict(zip(("x", "y", "sample_weight"), self.train, strict=False), batch_size=self.batch_size)

    def create_early_stopping(self) -> EarlyStopping:
        data = None if self.every is None else self.validation
        return EarlyStopping(
            self.monitor, patience=self.patience, mode=self.mode, unit=self.unit, every=self.every, validation_data=data
        )

    def read_first_batch(self, network: keras.Model | None = None) -> Nest:
        """Return the first training batch, after the preprocessor of `network` if it has one."""
        data = self.train
        if network is not None and preprocessing.has_preprocessor(network):
            data = preprocessing.preprocess_data(network, data if isinstance(data, tuple) else [data], self.batch_size)
        if isinstance(data, tuple):
            arrays = tuple(lazy_arrays.convert_structure(part, "`train`") for part in data)
            return lazy_arrays.take_rows(arrays, slice(self.batch_size))
        return next(data.iterate_epoch(0) if isinstance(data, BatchSource) else compat.iterate_numpy_batches(data))


@dataclass(frozen=True)
class TrialResult:
    """The result of one training run. `score` is `score_sign` times the best `monitor` value, or infinity."""

    score: float
    weights: list[np.ndarray]
    history: dict[str, list[float]]


def compile_trial_model(
    network: keras.Model, entries: list[Entry], inputs: object, fast: bool = False, calibrated_head: Head | None = None
) -> Regularized:
    """Regularize `network` and compile it with the network's arguments, adding `CalibratedLoss` if given a head."""
    model = regularize(network, build_techniques(entries), fast)
    model.bind(inputs)
    arguments = compat.get_compile_arguments(network)
    if calibrated_head is not None:
        metrics = filter(None, keras.tree.flatten(arguments["weighted_metrics"]))
        arguments["weighted_metrics"] = [*metrics, CalibratedLoss(calibrated_head)]
    model.compile(**arguments)
    return model


class TrialRunner:
    """The trainer of one worker thread, with an LRU cache of traced models and their initial optimizer states."""

    def __init__(self, config: TrialConfig) -> None:
        self._config, self._inputs = config, config.read_first_batch()[0]
        self._cache: dict[str, tuple[Regularized, list[np.ndarray]]] = {}

    def train(
        self,
        entries: list[Entry],
        seed: int,
        should_continue: Callable[[int, float], bool],
        should_abort: Callable[[], bool],
    ) -> TrialResult:
        """Train a candidate, with the same result as on a newly built model.

        Args:
            entries: The techniques.
            seed: The seed of the initial weights, the noise and the data order.
            should_continue: Called after each epoch, with its index and the best score so far.
            should_abort: Called after each step.
        """
        config, model = self._config, self._prepare_model(entries, seed)
        early_stopping = config.create_early_stopping()

        def get_best_score() -> float:
            return math.inf if early_stopping.best is None else config.score_sign * early_stopping.best

        def on_epoch_end(epoch: int, logs: dict[str, float]) -> None:
            model.stop_training |= not math.isfinite(logs["loss"]) or not should_continue(epoch, get_best_score())

        def on_batch_end(step: int, logs: object) -> None:
            model.stop_training |= should_abort()

        callback = keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end, on_train_batch_end=on_batch_end)
        history = model.fit(**config.get_fit_arguments(), callbacks=[early_stopping, callback]).history
        return TrialResult(get_best_score(), model.network.get_weights(), history)

    def _prepare_model(self, entries: list[Entry], seed: int) -> Regularized:
        """Build a new model or, if one with the same trace is cached, return that one with the new model's state."""
        config = self._config
        with build_lock:
            network = config.build_network(seed)
            model = compile_trial_model(network, entries, self._inputs, config.fast, config.calibrated_head)
        trace_key = _make_trace_key(model)
        if trace_key in self._cache:
            cached_model, optimizer_state = self._cache[trace_key] = self._cache.pop(trace_key)
            load_state_dict(cached_model, state_dict(model) | {"optimizer_state": optimizer_state})
            return cached_model
        model.optimizer.build(model.trainable_weights)
        self._cache[trace_key] = model, state_dict(model)["optimizer_state"]
        if len(self._cache) > _MAX_CACHED_MODELS:
            del self._cache[next(iter(self._cache))]
        return model


def _make_trace_key(model: Regularized) -> str:
    """Return a description of the techniques that omits the hyperparameters that a trace reads from variables."""
    descriptions = []
    for technique in model.techniques:
        float_names = [name for name, entry in technique.hyperparameters.items() if isinstance(entry.value, float)]
        config = {name: value for name, value in technique.get_config().items() if name not in {*float_names, "where"}}
        descriptions.append((type(technique).__name__, config, technique.addresses, technique.reserved_selectors))
    return repr(descriptions)
