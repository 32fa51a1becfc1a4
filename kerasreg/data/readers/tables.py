"""CSV and TSV tables as datasets."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from kerasreg.data.dataset import Dataset, RawDataset, create_dataset
from kerasreg.data.preprocessing.table_encoding import TableEncoding
from kerasreg.data.readers.registry import InputBatch, Reader, ReadOptions, register_reader
from kerasreg.data.specs import DataSpec
from kerasreg.data.targets import SINGLE_TASK, from_task_dict, normalize_class_name
from kerasreg_base.catalog import is_table
from kerasreg_base.errors import KerasregError, format_names

if TYPE_CHECKING:
    from kerasreg.data.preprocessing.cells import Cells

# Integer targets are inferred to be classes within these limits.
_MAX_INTEGER_CLASSES, _MIN_MEAN_CLASS_SIZE = 20, 5


@register_reader
class TableReader(Reader):
    """The reader of CSV and TSV files."""

    description = "a CSV or TSV table"
    preprocessor_kind = TableEncoding.kind
    has_columns = True

    def matches(self, source: str) -> bool:
        return is_table(source)

    def load(self, source: str, options: ReadOptions) -> Dataset:
        path, columns = Path(source).expanduser(), _map_tasks_to_columns(options.targets)
        cells = read_cells(path, [*options.targets, *options.ignore] if options.targets else [])
        y = {task: _parse_targets(cells, column, options.task) for task, column in columns.items()}
        task_kinds = {task: "classification" if y[task].dtype.kind == "U" else "regression" for task in y}
        for task, values in y.items():
            if options.task == "auto" and task_kinds[task] == "classification":
                class_count = len(np.unique(values))
                if class_count > max(len(values) / 2, _MAX_INTEGER_CLASSES):
                    raise KerasregError(
                        f"{columns[task]!r} in {path} has {class_count} distinct strings in {len(values)} rows, "
                        "too many for classes."
                    )
        # The row indices are split first, so that the encoding is fitted on the training rows only.
        raw_data = RawDataset(str(path), {"train": (np.arange(len(cells.frame))[:, None], from_task_dict(y))})
        data = create_dataset(raw_data, task_kinds, options.split_fractions, options.seed)
        encoding = cast("TableEncoding | None", options.preprocessor)
        encoding = encoding or TableEncoding.fit(cells, data.train[0][:, 0], columns, options.ignore)
        x = encoding.encode(cells)
        train, validation, test = ((x[rows[:, 0]], targets) for rows, targets in data.splits.values())
        return replace(data, train=train, validation=validation, test=test, preprocessing=encoding)

    def read_labeled(
        self, source: str, spec: DataSpec, targets: Sequence[str], training_targets: Sequence[str]
    ) -> RawDataset:
        path, encoding = Path(source).expanduser(), cast("TableEncoding", spec.preprocessor)
        columns = dict(zip(encoding.targets, targets, strict=False)) or encoding.targets
        cells = read_cells(path, [*columns.values(), *encoding.column_names])
        y = {task: _parse_targets(cells, column, spec.task_specs[task].kind) for task, column in columns.items()}
        return RawDataset(str(path), {"train": (encoding.encode(cells), from_task_dict(y))})

    def read_inputs(self, path: Path, spec: DataSpec, *, is_only_path: bool) -> InputBatch:
        if path.is_dir() or path.suffix.lower() in (".npy", ".npz", ".xlsx", ".xls"):
            raise KerasregError(f"This model reads CSV or TSV tables. Received: {path}")
        encoding = cast("TableEncoding", spec.preprocessor)
        cells = read_cells(path, encoding.column_names)
        x = encoding.encode(cells)
        if columns := encoding.find_out_of_distribution_columns(cells):
            warnings.warn(f"{path} has out-of-distribution values in {format_names(columns, 5)}.", stacklevel=2)
        identifiers: dict[str, Sequence[object]] = {"input": [f"{path}[{row}]" for row in range(len(x))]}
        # The table's identifier columns let the user join the predictions to its rows.
        for name, reason in encoding.dropped.items():
            if reason == "identifier" and name in cells.frame and name not in ("input", "prediction", "probability"):
                identifiers[name] = cells.frame[name].tolist()
        return InputBatch(identifiers, x)

    def read_unlabeled(self, path: Path, spec: DataSpec) -> np.ndarray:
        encoding = cast("TableEncoding", spec.preprocessor)
        return encoding.encode(read_cells(path, encoding.column_names))


def read_cells(path: Path, required_columns: Sequence[str]) -> "Cells":
    # Imported here, since importing pandas takes a second.
    from kerasreg.data.preprocessing.cells import Cells
    from kerasreg.data.readers.csv_files import read_csv

    return Cells(read_csv(path, required_columns), path)


def _map_tasks_to_columns(columns: Sequence[str]) -> dict[str, str]:
    """Return the target columns by task name, where a task name is valid as a Keras layer name."""
    if len(columns) == 1:
        return {SINGLE_TASK: columns[0]}
    task_names = [re.sub(r"[^A-Za-z0-9]+", "_", column).strip("_") for column in columns]
    column_by_task = {}
    for index, name in enumerate(task_names):
        is_valid = name and task_names.count(name) == 1 and not re.fullmatch(r"input|embedding|dense\d+", name)
        column_by_task[name if is_valid else f"target{index + 1}"] = columns[index]
    return column_by_task


def _parse_targets(cells: "Cells", column: str, task_kind: str) -> np.ndarray:
    """Return floats for regression, or class names as strings, so that -1 is an ordinary class."""
    if task_kind in ("auto", "classification") and cells.infer_kind(column, np.arange(len(cells.frame))) != "number":
        counts = cells.frame[column].value_counts().sort_index().sort_values(kind="stable")
        # "Yes" and "yes" are one class, with the most frequent spelling.
        spelling_by_key = {normalize_class_name(text): text for text in counts.index}
        texts = np.array([spelling_by_key[normalize_class_name(text)] for text in cells.frame[column]])
        return np.where(np.isin(texts, ("NA", "N/A", "#N/A", "NaN", "?", "null", "NULL")), "", texts)
    values = cells.parse_values(column, "number")
    present_values = values[~np.isnan(values)]
    max_class_count = min(_MAX_INTEGER_CLASSES, max(len(present_values) / _MIN_MEAN_CLASS_SIZE, 2))
    is_categorical = len(np.unique(present_values)) <= max_class_count and not (present_values % 1).any()
    if task_kind == "classification" or (task_kind == "auto" and is_categorical):
        return np.array(["" if np.isnan(value) else np.format_float_positional(value, trim="-") for value in values])
    return values
