"""The Optuna study: its storage, its trials and the reruns of the best trials, on several threads."""

import contextlib
import functools
import math
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import keras
import numpy as np
import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from kerasreg.tuning.space import Candidate, SearchSpace
from kerasreg.tuning.trainer import TrialConfig, TrialResult, TrialRunner
from kerasreg_base.errors import KerasregError

_FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)
# Strongly regularized models improve slowly, so no trial is pruned before this fraction of the epochs.
_WARMUP_FRACTION = 0.25
_REPORTS_PER_TRIAL = 12
_HEARTBEAT_SECONDS, _HEARTBEAT_TIMEOUT_SECONDS, _MAX_RETRIES = 5, 30, 3
# The `SearchSpace.create_parameters` arguments of the first trials: no technique, then all at several strengths.
_INITIAL_POINTS = ((0.5, 0, False), (0.45, 0, True), (0.45, 1, True), (0.2, 0, True), (0.7, 0, True))


class _TrialInterruptedError(Exception):
    """The error that fails a trial after the deadline has passed or another thread has raised."""


class _Sampler(optuna.samplers.TPESampler):
    """A TPE sampler for one trial, which returns the values in `fixed_parameters` instead of sampling them."""

    def __init__(self, seed: int, fixed_parameters: dict[str, Any]) -> None:
        super().__init__(n_startup_trials=6, seed=seed, constant_liar=True)
        self._fixed_parameters = fixed_parameters

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if param_name in self._fixed_parameters:
            return self._fixed_parameters[param_name]
        return super().sample_independent(study, trial, param_name, param_distribution)


def _retry_trial(study: optuna.Study, trial: FrozenTrial) -> None:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        optuna.storages.RetryHeartbeatStaleTrialCallback(_MAX_RETRIES)(study, trial)


def open_study(storage: str | Path | None, name: str, epochs: int) -> optuna.Study:
    """Load or create the study `name` in an SQLite file, at a database URL or, if `storage` is None, in memory."""
    url = None if storage is None else str(storage)
    if url and "://" not in url:
        Path(url).expanduser().parent.mkdir(parents=True, exist_ok=True)
        url = f"sqlite:///{Path(url).expanduser().resolve()}"
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=int(_WARMUP_FRACTION * epochs))
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            rdb_storage = url and _open_database(url)
            study = optuna.create_study(storage=rdb_storage, study_name=name, pruner=pruner, load_if_exists=True)
            optuna.storages.fail_stale_trials(study)
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, RuntimeError) as error:
        cause = str(error.__cause__ or error)
        if isinstance(error, sqlalchemy.exc.ArgumentError):
            # SQLAlchemy's message may include the URL, which may contain a password.
            cause = "it is not a valid database URL"
        elif isinstance(error, ImportError):
            cause += ". Install that driver."
        raise KerasregError(f"Cannot open `storage`: {' '.join(cause.split())[:300]}") from error
    return study


def _open_database(url: str) -> optuna.storages.RDBStorage:
    """Open the database with retries, since workers that start together race to create its tables."""
    create_storage = functools.partial(
        optuna.storages.RDBStorage,
        url,
        heartbeat_interval=_HEARTBEAT_SECONDS,
        grace_period=_HEARTBEAT_TIMEOUT_SECONDS,
        heartbeat_stale_trial_callback=_retry_trial,
    )
    for delay_seconds in (0.5, 2):
        try:
            return create_storage()
        except (sqlalchemy.exc.IntegrityError, sqlalchemy.exc.ProgrammingError, sqlalchemy.exc.OperationalError):
            time.sleep(delay_seconds)
    return create_storage()


class Search:
    """The scheduler of trials and reruns on `worker_count` threads, which suffice since training releases the GIL.

    `on_trial_end` is called with each complete or pruned trial.
    """

    def __init__(
        self,
        study: optuna.Study,
        space: SearchSpace,
        config: TrialConfig,
        seed: int,
        worker_count: int,
        on_trial_end: Callable[[FrozenTrial], object],
    ) -> None:
        self._study, self._space, self._config, self._seed = study, space, config, seed
        self._on_trial_end = on_trial_end
        self._runners = [TrialRunner(config) for _ in range(worker_count)]
        self._abort_event, self._lock = threading.Event(), threading.Lock()
        self._running_trial_count = 0
        self._trial_seconds: list[float] = []

    def get_finished_trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=_FINISHED_STATES)

    def run_trials(self, max_trials: float, deadline: float, rerun_count: int) -> None:
        """Run trials until `max_trials` have finished, or until only the time for `rerun_count` reruns remains."""
        rerun_rounds, initial_count = math.ceil(rerun_count / len(self._runners)), len(self.get_finished_trials())

        def should_abort() -> bool:
            if self._abort_event.is_set():
                return True
            # The first trial is the baseline, so `deadline` applies only after the second trial.
            has_two_trials = bool(self._trial_seconds) and initial_count + len(self._trial_seconds) > 1
            return has_two_trials and time.monotonic() + rerun_rounds * max(self._trial_seconds[-4:]) > deadline

        def report_trial(study: optuna.Study, trial: FrozenTrial) -> None:
            if trial.state in _FINISHED_STATES:
                self._on_trial_end(trial)

        def run_worker(runner: TrialRunner) -> None:
            objective = functools.partial(self._run_trial, runner=runner, should_abort=should_abort)
            while not should_abort():
                with self._lock:
                    if len(self.get_finished_trials()) + self._running_trial_count >= max_trials:
                        return
                    self._running_trial_count += 1
                # Optuna raises this if another worker failed the trial as stale. That worker has enqueued a retry.
                with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
                    self._study.optimize(objective, n_trials=1, catch=_TrialInterruptedError, callbacks=[report_trial])
                with self._lock:
                    self._running_trial_count -= 1

        self._run_on_all_threads(run_worker)

    def rerun_candidates(self, candidates: list[Candidate], seeds: range) -> list[list[TrialResult]]:
        """Train each candidate with each seed, without pruning."""
        pending_reruns = [(index, seed) for index in range(len(candidates)) for seed in seeds]
        results: dict[tuple[int, int], TrialResult] = {}

        def run_pending_reruns(runner: TrialRunner) -> None:
            while not self._abort_event.is_set():
                with self._lock:
                    if not pending_reruns:
                        return
                    index, seed = pending_reruns.pop(0)
                entries = candidates[index].traced_entries
                results[index, seed] = runner.train(entries, seed, lambda *_: True, self._abort_event.is_set)

        self._run_on_all_threads(run_pending_reruns)
        return [[results[index, seed] for seed in seeds] for index in range(len(candidates))]

    def _suggest_candidate(self, trial: optuna.Trial) -> Candidate:
        """Return the next distinct point of `_INITIAL_POINTS` or, after those, a sampled one.

        The point and the seed are derived from `trial.number`, which the storage keeps unique across workers.
        """
        points = [self._space.create_parameters(*arguments) for arguments in _INITIAL_POINTS]
        points = [point for index, point in enumerate(points) if point not in points[:index]]
        earlier_trials = self._study.get_trials(deepcopy=False)[: trial.number]
        index = sum("failed_trial" not in earlier_trial.system_attrs for earlier_trial in earlier_trials)
        seed = int(np.random.SeedSequence([self._seed, trial.number]).generate_state(1)[0])
        with self._lock:
            self._study.sampler = _Sampler(seed, points[index] if index < len(points) else {})
            return self._space.suggest_candidate(trial)

    def _run_trial(self, trial: optuna.Trial, runner: TrialRunner, should_abort: Callable[[], bool]) -> float:
        start_time, state, candidate = time.monotonic(), TrialState.COMPLETE, self._suggest_candidate(trial)
        epochs = self._config.epochs
        report_interval = max(epochs // _REPORTS_PER_TRIAL, 1)
        report_epochs = range(report_interval - 1, epochs, report_interval)

        def report_epoch(epoch: int, best_score: float) -> bool:
            nonlocal state
            if epoch in report_epochs:
                trial.report(best_score, epoch)
                if trial.should_prune() and epoch + 1 < epochs:
                    state = TrialState.PRUNED
            return state == TrialState.COMPLETE

        def poll_abort() -> bool:
            nonlocal state
            if should_abort():
                state = TrialState.FAIL
            return state == TrialState.FAIL

        try:
            result = runner.train(candidate.traced_entries, self._seed, report_epoch, poll_abort)
            if state == TrialState.FAIL:
                raise _TrialInterruptedError
        except optuna.exceptions.UpdateFinishedTrialError:
            raise
        except BaseException:
            _retry_trial(self._study, self._study.trials[trial.number])
            raise
        if state == TrialState.PRUNED:
            raise optuna.TrialPruned
        self._trial_seconds.append(time.monotonic() - start_time)
        # A trial that stopped early still counts toward the pruner's median in later epochs.
        for epoch in report_epochs[len(result.history.get("loss", ())) // report_interval :]:
            trial.report(result.score, epoch)
        return result.score

    def _run_on_all_threads(self, function: Callable[[TrialRunner], None]) -> None:
        # Keras's dtype policy is thread-local.
        set_policy = functools.partial(keras.config.set_dtype_policy, keras.config.dtype_policy())
        with ThreadPoolExecutor(len(self._runners), initializer=set_policy) as pool:
            try:
                pending_futures = {pool.submit(function, runner) for runner in self._runners}
                while pending_futures:
                    # Without a timeout, `wait` misses a Ctrl-C whose signal is delivered to another thread.
                    done_futures, pending_futures = wait(pending_futures, timeout=0.2, return_when=FIRST_EXCEPTION)
                    for future in done_futures:
                        future.result()
            except BaseException:
                self._abort_event.set()
                raise
