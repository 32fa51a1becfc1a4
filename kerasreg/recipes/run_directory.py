"""The output directory of a training run."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import tomli_w

from kerasreg.recipes import builders
from kerasreg_base import files, recipe_files
from kerasreg_base.catalog import CARD_FILE, COMPRESSED_FILE, MODEL_FILE, RECIPE_FILE
from kerasreg_base.errors import KerasregError, format_names
from kerasreg_base.recipe_schema import Recipe

# One epoch's logs, with the keys "epoch" and "phase".
type HistoryRow = dict[str, Any]

HISTORY_FILE, METRICS_FILE, REPORT_FILE = "history.csv", "metrics.json", "report.html"
TRIALS_FILE, TRIALS_PLOT_FILE = "trials.csv", "trials.png"
_RESULT_FILES = (HISTORY_FILE, METRICS_FILE, REPORT_FILE, TRIALS_FILE, TRIALS_PLOT_FILE)
_STATUS_FILE, _STATUS_FORMAT = "run.json", 1
_STATE_DIRECTORY = ".resume"
_OVERWRITE_HINT = "Choose another `output_directory`, or pass `overwrite=True`."


class RecipeMismatchError(KerasregError):
    """The directory contains an unfinished run of another recipe."""


class RunDirectory:
    """The output directory of one run.

    An earlier run, with its resume state, is replaced only once this run has saved an epoch of the phase "fit".
    Until then the two states coexist: this run's is in a numbered subdirectory, which `run.json` then records.

    Args:
        path: The directory.
        recipe: The completed recipe.
        is_writable: False on the workers of a cluster other than the chief, which only read the state.

    Attributes:
        is_resumed: Whether the directory already contained this run, unfinished.
        is_initialized: Whether this run's recipe and status are written.
    """

    def __init__(self, path: Path, recipe: Recipe, is_writable: bool = True) -> None:
        self.path, self.recipe, self.is_writable = path, recipe, is_writable
        self.is_resumed = self.is_initialized = False
        self._state_index = 0

    @contextlib.contextmanager
    def acquire_lock(self, overwrite: bool = False) -> Iterator[Self]:
        """Lock the directory. Without `overwrite`, it must be empty or contain this run, unfinished."""
        if not self.is_writable:
            self._select_state_directory(overwrite)
            yield self
            return
        if self.path.exists() and not self.path.is_dir():
            raise KerasregError(f"`output_directory` must be a directory. Received: the file {self.path}")
        lock = files.acquire_lock(self.path)
        try:
            if not overwrite:
                self._check_is_available()
            self._select_state_directory(overwrite)
            try:
                yield self
            finally:
                if not self.is_initialized:
                    shutil.rmtree(self.state_directory, ignore_errors=True)
        finally:
            files.release_lock(lock)
            # `rmdir` succeeds only if the directory is empty.
            with contextlib.suppress(OSError):
                self.path.rmdir()

    @property
    def state_directory(self) -> Path:
        """The directory with the resume state of every phase."""
        return self.path / _STATE_DIRECTORY / str(self._state_index or "")

    def has_finished_run(self) -> bool:
        """Return whether the directory contains a finished run of the same recipe."""
        return (self.path / _STATUS_FILE).is_file() and not is_unfinished(self.path) and not self._diff_stored_recipe()

    def write_history(self, rows: list[HistoryRow]) -> None:
        if not self.is_writable:
            return
        if not self.is_initialized:
            if rows[-1]["phase"] == "pretraining" and _has_files(self.path):
                return
            self._initialize_files()
        files.write_file(self.path / HISTORY_FILE, files.format_csv(rows))

    def mark_finished(self) -> None:
        self._write_status(finished=True)
        shutil.rmtree(self.path / _STATE_DIRECTORY)

    def _write_status(self, **status: object) -> None:
        files.write_json(self.path / _STATUS_FILE, {"format": _STATUS_FORMAT} | status)

    def _select_state_directory(self, overwrite: bool) -> None:
        """Use the recorded state directory for a resumed run, and otherwise the first that does not exist."""
        self.is_resumed = self.is_initialized = not overwrite and (self.path / RECIPE_FILE).exists()
        if self.is_resumed:
            self._state_index = int(_read_status(self.path).get("state_index", 0))
            return
        while self.state_directory.exists():
            self._state_index += 1

    def _initialize_files(self) -> None:
        """Write the recipe and the status, and delete the files of any earlier run."""
        with files.write_atomically(self.path / RECIPE_FILE) as temporary_path:
            temporary_path.write_bytes(tomli_w.dumps(self.recipe.to_toml_table()).encode())
            self._write_status(finished=False, state_index=self._state_index)
        self.is_initialized = True
        for name in (CARD_FILE, MODEL_FILE, COMPRESSED_FILE, *_RESULT_FILES):
            (self.path / name).unlink(missing_ok=True)
        if self._state_index:
            for directory in set((self.path / _STATE_DIRECTORY).iterdir()) - {self.state_directory}:
                shutil.rmtree(directory, ignore_errors=True)

    def _check_is_available(self) -> None:
        check_no_results(self.path)
        if (self.path / RECIPE_FILE).exists() and (keys := self._diff_stored_recipe()):
            raise RecipeMismatchError(
                f"{self.path} contains an unfinished run of another recipe, which differs in {format_names(keys)}. "
                + _OVERWRITE_HINT
            )

    def _diff_stored_recipe(self) -> list[str]:
        """Return the top-level keys in which the stored recipe differs from this run's."""
        stored_config = builders.resolve_defaults(recipe_files.read_recipe(self.path / RECIPE_FILE)).model_dump()
        config = self.recipe.model_dump(exclude={"description"})
        return [key for key, value in config.items() if stored_config[key] != value]


def check_no_results(directory: Path) -> None:
    """Raise if `directory` contains anything but an unfinished run."""
    if directory.exists() and not is_unfinished(directory) and _has_files(directory):
        reason = "contains a finished run" if (directory / _STATUS_FILE).exists() else "is not empty"
        raise KerasregError(f"{directory} {reason}. {_OVERWRITE_HINT}")


def is_unfinished(directory: Path) -> bool:
    return (directory / _STATUS_FILE).is_file() and not _read_status(directory)["finished"]


@contextlib.contextmanager
def acquire_default_directory(name: str, recipe: Recipe) -> Iterator[RunDirectory]:
    """Lock the first of `runs/NAME`, `runs/NAME-2`, ... that is available for this run."""
    with contextlib.ExitStack() as stack:
        for number in itertools.count(1):
            path = Path("runs", name if number == 1 else f"{name}-{number}")
            with contextlib.suppress(KerasregError):
                directory = stack.enter_context(RunDirectory(path, recipe).acquire_lock())
                break
        yield directory


def _read_status(directory: Path) -> files.JsonObject:
    return files.read_versioned_json(directory / _STATUS_FILE, _STATUS_FORMAT, {"finished"})


def _has_files(directory: Path) -> bool:
    """Return whether `directory` contains anything but a lock, resume state and temporary files."""
    names = {path.name for path in directory.iterdir()} - {files.LOCK_FILE, _STATE_DIRECTORY}
    return any(not name.startswith(files.TEMPORARY_PREFIX) for name in names)
