"""The `kr.tune` function."""

import functools
import math
import os
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from kerasreg.callbacks import criteria
from kerasreg.core.batch import Batch
from kerasreg.fingerprints import hash_search
from kerasreg.training.regularized import Regularized
from kerasreg.tuning.calibrated_loss import CalibratedLoss
from kerasreg.tuning.default_space import create_default_space
from kerasreg.tuning.result import Finalist, TuningResult
from kerasreg.tuning.space import Candidate, SearchSpace, format_entry
from kerasreg.tuning.trainer import TrialConfig, TrialResult, build_lock, compile_trial_model
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice, check_count, check_number

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

_DEFAULT_STORAGE = Path("runs", "tuning.db")
_MIN_USEFUL_TRIALS = 5
_DEFAULT_TRIALS, _MAX_DEFAULT_WORKERS = 20, 8


def tune(
    build: Callable[[], keras.Model],
    train: object,
    validation: object,
    trials: int | None = None,
    *,
    seconds: float | None = None,
    space: Sequence[Mapping[str, Any]] | None = None,
    keep: Sequence[Mapping[str, Any]] = (),
    epochs: int = 50,
    batch_size: int = 32,
    patience: int | None = None,
    unit: str = "epochs",
    every: int | None = None,
    monitor: str | None = None,
    mode: str = "auto",
    finalists: int = 2,
    reruns: int = 2,
    storage: str | os.PathLike[str] | None = _DEFAULT_STORAGE,
    study_name: str | None = None,
    workers: int | None = None,
    fast: bool = True,
    seed: int = 0,
    verbose: bool = True,
) -> TuningResult:
    """Search for the techniques and strengths with the best validation score.

    Every candidate trains with early stopping. The best trials and the baseline are then retrained with new seeds,
    and only those scores rank them. On return, and after an exception, the global random generators and the
    logging levels are restored.

    Args:
        build: A function that returns a new, compiled Keras model.
        train: The training data: `(x, y)`, `(x, y, sample_weight)`, a batched dataset or the result of
            `kr.data.mix`. A KerasHub task with a preprocessor takes raw inputs.
        validation: The validation data: `(x, y)`, `(x, y, sample_weight)` or a batched dataset.
        trials: The total number of trials, including those in `storage`. Defaults to 20, or to no limit if
            `seconds` is set.
        seconds: The time budget of this call, including the reruns. Two trials and the reruns always finish.
        space: The techniques to search, as the dicts that a recipe lists. A value may be a range
            `{"low": a, "high": b, "log": bool}` or `{"choices": [...]}`. Defaults to a space for the model and data.
        keep: Techniques that every candidate includes, as the dicts that a recipe lists.
        epochs: The maximum number of epochs of a trial.
        batch_size: The batch size, if `train` consists of arrays.
        patience: The patience of early stopping. Defaults to a third of `epochs`, and at least 3.
        unit: The unit of `patience`: `"epochs"` or `"steps"`.
        every: The number of steps between validations. Defaults to one validation per epoch.
        monitor: The logged metric to optimize, such as `"val_accuracy"`. Defaults to the validation loss, for a
            classifier after temperature scaling.
        mode: `"min"`, `"max"`, or `"auto"` to infer the direction from the metric object.
        finalists: The number of best trials to rerun, in addition to the baseline.
        reruns: The number of new seeds for each finalist.
        storage: An SQLite file or a database URL, from which an identical call resumes and which several machines
            may share. With `None`, nothing is stored.
        study_name: The name of the study in `storage`, which is then reused without comparing the inputs.
            Defaults to a digest of the inputs.
        workers: The number of threads. Defaults to the number of CPU cores, and at most 8.
        fast: As in `kr.regularize`.
        seed: The random seed of the search and of its models.
        verbose: Whether to print each trial and the result.

    Returns:
        A `TuningResult` with the best model, its techniques and the trials.

    Raises:
        KerasregError: If an argument is invalid, if `build` reuses trainable layers or an optimizer, if `storage`
            cannot be opened, or if the baseline or every finalist diverges.

    Example:
        >>> import numpy as np
        >>> def build():
        ...     network = kr.models.mlp((3,), 1, hidden=())
        ...     network.compile("sgd", "mse", run_eagerly=True)
        ...     return network
        >>> data = np.ones((4, 3)), np.ones((4, 1))
        >>> space = [{"type": "L2", "strength": {"low": 1e-4, "high": 0.1, "log": True}}]
        >>> options = {"epochs": 1, "reruns": 1, "workers": 1, "storage": None, "verbose": False}
        >>> result = kr.tune(build, data, data, trials=2, space=space, **options)
        >>> [trial["techniques"] for trial in result.trials]
        ['none', 'L2(strength=0.00224)']
    """
    # Imported lazily, since importing Optuna takes a second.
    import joblib

    from kerasreg.tuning import global_state, study

    for name, count in (("epochs", epochs), ("batch_size", batch_size), ("finalists", finalists), ("reruns", reruns)):
        check_count(f"`{name}`", count)
    check_choice("`mode`", mode, ("auto", "min", "max"))
    default_trials = math.inf if seconds else _DEFAULT_TRIALS
    max_trials = default_trials if trials is None else check_count("`trials`", trials)
    deadline = math.inf if seconds is None else time.monotonic() + check_number("`seconds`", seconds, positive=True)
    workers = min(joblib.cpu_count(), _MAX_DEFAULT_WORKERS) if workers is None else check_count("`workers`", workers)
    if patience is None and unit == "steps":
        raise KerasregError("`unit='steps'` requires `patience`. Received: patience=None")
    if not isinstance(keep, Sequence) or not all(isinstance(entry, Mapping) for entry in keep):
        raise KerasregError(f'`keep` must be a list of dicts such as {{"type": "L2"}}. Received: {keep!r}')
    patience = max(epochs // 3, 3) if patience is None else patience
    train, validation = _check_data(train, "train"), _check_data(validation, "validation")
    config = TrialConfig(build, train, validation, epochs, batch_size, patience, fast=fast, unit=unit, every=every)

    def print_trial(trial: "FrozenTrial") -> None:
        if verbose:
            summary = _summarize_trial(trial, search_space, config.score_sign)
            print("trial {number:>3}  {state:<8}  {} {score:.4f}  {techniques}".format(config.monitor, **summary))

    with global_state.preserve_global_state():
        with build_lock:
            model = compile_trial_model(config.build_network(seed), [], config.read_first_batch()[0])
            _check_independent(model.network, config.build_network(seed))
            batch = model.runner.create_batch(config.read_first_batch(model.network))
            config = _resolve_monitor(config, monitor, mode, model, batch)
            space = create_default_space(model, batch) if space is None else space
        search_space = SearchSpace([*(dict(entry, optional=False) for entry in keep), *space])
        if storage is not None and study_name is None:
            study_name = _compute_study_name(config, model, search_space, seed)
        storage = None if storage is None else os.fspath(storage)
        optuna_study = study.open_study(storage, study_name or uuid.uuid4().hex, epochs)
        search = study.Search(optuna_study, search_space, config, seed, workers, print_trial)
        search.run_trials(max_trials, deadline, (finalists + 1) * reruns)

        baseline = search_space.create_candidate(search_space.create_parameters(0.5, enable_optional=False))
        # A technique of `space` that is not optional is in every trial, but not in the baseline.
        if has_required_technique := len(baseline.entries) > len(keep):
            baseline = Candidate(baseline.entries[: len(keep)], baseline.entries[: len(keep)])
        candidates = _select_finalists(search.get_finished_trials(), search_space, finalists, baseline)
        rerun_results = search.rerun_candidates(candidates, range(seed + 1, seed + 1 + reruns))
        retrained_finalists = list(map(functools.partial(_create_finalist, config, seed), candidates, rerun_results))
        eligible_finalists = retrained_finalists[1:] if has_required_technique else retrained_finalists
        ranking = sorted(filter(None, eligible_finalists), key=lambda finalist: config.score_sign * finalist.score)
        if retrained_finalists[0] is None or not ranking:
            raise KerasregError(
                f"Training diverged: {config.monitor} is not finite. Lower the learning rate, or scale the data."
            )
        summaries = [_summarize_trial(trial, search_space, config.score_sign) for trial in search.get_finished_trials()]
        if len(summaries) < min(_MIN_USEFUL_TRIALS, max_trials):
            warnings.warn(f"Only {len(summaries)} trials fit in `seconds={seconds}`. Allow more time.", stacklevel=2)
        result = TuningResult(ranking, retrained_finalists[0], summaries, config.monitor, config.mode)
        if verbose:
            print(result)
        return result


def _check_data(data: object, split: str) -> object:
    """Return `data`, with a list of arrays converted to a tuple."""
    has_wrong_length = isinstance(data, tuple | list) and len(data) not in (2, 3)
    if data is None or isinstance(data, Iterator) or hasattr(data, "__array__") or has_wrong_length:
        raise KerasregError(
            f"`{split}` must be `(x, y)`, `(x, y, sample_weight)` or a dataset that can be iterated repeatedly. "
            f"Received: an object of type {type(data).__name__}"
        )
    return tuple(data) if isinstance(data, list) else data


def _check_independent(*networks: keras.Model) -> None:
    """Raise if the two `networks` from `build` share training state. They may share frozen layers."""
    first_ids, second_ids = ({*map(id, [model, model.optimizer, *model.trainable_weights])} for model in networks)
    if first_ids & second_ids:
        raise KerasregError("`build` must create a new model, new trainable layers and a new optimizer in each call.")


def _resolve_monitor(
    config: TrialConfig, monitor: str | None, mode: str, model: Regularized, batch: Batch
) -> TrialConfig:
    """Return `config` with the metric to optimize and its direction."""
    if monitor is not None:
        if not monitor.startswith("val_"):
            raise KerasregError(f"`monitor` must be a validation score, such as 'val_accuracy'. Received: {monitor!r}")
        mode = _infer_mode(config, monitor, model) if mode == "auto" else mode
        return replace(config, monitor=monitor, score_sign=1 if mode == "min" else -1)
    if mode == "max":
        raise KerasregError("`mode='max'` requires `monitor`, since the default is a loss. Received: monitor=None")
    head = batch.heads[0] if len(batch.targets) == len(batch.heads) == 1 else None
    if head and head.kind != "other" and len(head.shape) == 2:
        return replace(config, monitor=f"val_{CalibratedLoss.NAME}", calibrated_head=head)
    return config


def _infer_mode(config: TrialConfig, monitor: str, model: Regularized) -> str:
    # Keras builds the compiled metrics in the first evaluation.
    data = config.validation if isinstance(config.validation, tuple) else (config.validation,)
    logs = model.evaluate(**dict(zip(("x", "y", "sample_weight"), data, strict=False)), verbose=0, return_dict=True)
    if (mode := criteria.infer_mode(monitor, model)) is None:
        raise KerasregError(
            f"Cannot infer the direction of monitor={monitor!r}. Pass `mode='min'` or `mode='max'`. "
            f"The logged values are: {', '.join(f'val_{name}' for name in logs)}."
        )
    return mode


def _compute_study_name(config: TrialConfig, model: Regularized, space: SearchSpace, seed: int) -> str | None:
    """Return a digest of the inputs of the search. Warn and return None if one of them cannot be hashed."""
    fields = ("epochs", "batch_size", "patience", "unit", "every", "monitor", "score_sign", "fast")
    settings = [*(getattr(config, field) for field in fields), seed]
    study_name = hash_search(model, [config.train, config.validation, space.entries, settings])
    if study_name is None:
        warnings.warn(
            "The data or the model contain a generator or another object that cannot be hashed, so no stored trial "
            "is reused. Pass `study_name` to resume or share this search.",
            stacklevel=3,
        )
    return study_name


def _select_finalists(
    trials: list["FrozenTrial"], space: SearchSpace, finalist_count: int, baseline: Candidate
) -> list[Candidate]:
    """Return `baseline`, followed by the best `finalist_count` other distinct candidates."""
    candidates = [baseline]
    complete_trials = [trial for trial in trials if trial.state.name == "COMPLETE" and math.isfinite(trial.values[0])]
    for trial in sorted(complete_trials, key=lambda trial: trial.values[0]):
        if len(candidates) <= finalist_count and (candidate := space.create_candidate(trial.params)) not in candidates:
            candidates.append(candidate)
    return candidates


def _create_finalist(
    config: TrialConfig, seed: int, candidate: Candidate, results: list[TrialResult]
) -> Finalist | None:
    """Return the finalist with the weights of its best rerun, or None if any rerun diverged."""
    if not all(math.isfinite(result.score) for result in results):
        return None
    best_result = min(results, key=lambda result: result.score)
    with build_lock:
        model = compile_trial_model(
            config.build_network(seed), candidate.entries, config.read_first_batch()[0], config.fast
        )
    model.network.set_weights(best_result.weights)
    model.history = keras.callbacks.History()
    model.history.history = best_result.history
    return Finalist(candidate.entries, [config.score_sign * result.score for result in results], model)


def _summarize_trial(trial: "FrozenTrial", space: SearchSpace, score_sign: int) -> dict[str, Any]:
    assert trial.duration is not None
    return {
        "number": trial.number,
        "state": trial.state.name.lower(),
        "score": score_sign * (math.inf if trial.value is None else trial.value),
        "seconds": round(trial.duration.total_seconds(), 1),
        "techniques": ", ".join(map(format_entry, space.create_candidate(trial.params).entries)) or "none",
    }
