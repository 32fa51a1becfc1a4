"""Task inference and label encoding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasreg_base.errors import KerasregError, format_names

# An array or a list of names for a single task, and a dictionary of them for several.
type Targets = Any
type ClassNames = Any

MISSING_CLASS = -1
# The key under which `to_task_dict` stores the value of a single task.
SINGLE_TASK = ""


def to_task_dict[T](value: T | Mapping[str, T]) -> dict[str, T]:
    """Return targets, outputs or class names as a dictionary by task, even if there is a single task."""
    return dict(value) if isinstance(value, Mapping) else {SINGLE_TASK: value}


def from_task_dict(values: Mapping[str, Any]) -> Any:
    """Invert `to_task_dict`."""
    return values[SINGLE_TASK] if SINGLE_TASK in values else dict(values)


def compute_labeled_mask(y: np.ndarray, class_names: list[str]) -> np.ndarray:
    """Return the mask of the targets that are not missing."""
    return y != MISSING_CLASS if class_names else ~np.isnan(y)


def normalize_class_name(name: str) -> str:
    """Return the key by which class names are compared. Only single letters are case-sensitive."""
    return name.casefold() if len(name) > 1 else name


def map_labels(class_names: list[str], y: np.ndarray, source: str, source_class_names: list[str]) -> np.ndarray:
    """Convert a source's labels to indices into a model's `class_names`, by name or, without names, by index."""
    labels, source_names = _encode_labels(y.reshape(len(y), -1), source, source_class_names)
    index_by_name = {name: index for index, name in enumerate(class_names)}
    index_by_normalized_name = {normalize_class_name(name): index for name, index in index_by_name.items()}
    for name in source_names:
        if normalize_class_name(name) in index_by_normalized_name:
            index_by_name.setdefault(name, index_by_normalized_name[normalize_class_name(name)])
    if not source_class_names and not any(name.isdecimal() for name in class_names):
        index_by_name |= {str(index): index for index in range(len(class_names))}
    used_names = [source_names[label] for label in np.unique(labels) if label != MISSING_CLASS]
    if unknown_names := [name for name in used_names if name not in index_by_name]:
        raise KerasregError(
            f"{source} has the classes {format_names(unknown_names, 5)}; the model has {format_names(class_names)}."
        )
    # The label -1 indexes the last entry, `MISSING_CLASS`.
    return np.array([*(index_by_name.get(name, MISSING_CLASS) for name in source_names), MISSING_CLASS])[labels]


def encode_targets(
    splits: Mapping[str, np.ndarray], task_kind: str, source: str, source_class_names: list[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return one task's targets by split, as class indices or float32 values, and its class names."""
    targets = {name: y.reshape(len(y), -1) for name, y in splits.items()}
    if len({y.shape[1] for y in targets.values()}) > 1:
        raise KerasregError(f"The splits of {source} differ in their number of targets.")
    all_targets = np.concatenate(list(targets.values()))
    is_text = all_targets.dtype.kind in "US"
    if all_targets.dtype.kind == "f" and np.isinf(all_targets).any():
        raise KerasregError(f"The targets of {source} must be finite, or NaN if missing. Received: infinite values")
    is_categorical = _is_categorical(all_targets)
    is_binary = all_targets.shape[1] > 1 and not is_text and np.isin(all_targets, (0, 1)).all()
    if task_kind == "auto" and is_binary and not is_categorical:
        raise KerasregError(f"Each row of {source} must have one class. Received: rows with several labels or none")
    if task_kind == "regression" or (task_kind == "auto" and not is_categorical):
        if is_text:
            raise KerasregError(f"Regression requires numeric targets. Received: strings in {source}")
        return {name: y.astype("float32") for name, y in targets.items()}, []
    labels, class_names = _encode_labels(all_targets, source, source_class_names)
    if (class_count := len(set(np.unique(labels)) - {MISSING_CLASS})) < 2:
        hint = " The label -1 marks a missing target; write two classes as 0 and 1." if MISSING_CLASS in labels else ""
        raise KerasregError(f"Classification requires at least two classes, and {source} has {class_count}.{hint}")
    if task_kind == "auto" and not source_class_names and not is_text and len(class_names) > max(len(labels) / 5, 20):
        raise KerasregError(
            f"The {len(labels)} targets of {source} have {len(class_names)} distinct integer values, which could be "
            "classes or regression targets. Set `task` to 'classification' or 'regression'."
        )
    split_labels = np.split(labels, np.cumsum([len(y) for y in targets.values()])[:-1])
    return dict(zip(targets, split_labels, strict=True)), class_names


def _is_categorical(rows: np.ndarray) -> bool:
    """Return whether each row is one string, one integer, NaN or a one-hot vector."""
    if rows.dtype.kind in "US":
        return rows.shape[1] == 1
    if rows.shape[1] > 1:
        return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())
    # Multiplying by 1 converts booleans to integers.
    return not (np.isinf(rows * 1).any() or (np.nan_to_num(rows * 1) % 1).any())


def _encode_labels(rows: np.ndarray, source: str, source_class_names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return the class index of each row (one label, or one-hot), or -1 if it is missing, and the class names."""
    if not _is_categorical(rows):
        raise KerasregError(f"Classification requires one integer or string target in each row of {source}.")
    values: np.ndarray = rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0]
    if values.dtype.kind in "US":
        values = np.char.strip(np.char.decode(values) if values.dtype.kind == "S" else values)
        is_missing = np.isin(values, ("", "nan"))
    else:
        values = np.nan_to_num(values * 1, nan=MISSING_CLASS).astype("int64")
        is_missing = values == MISSING_CLASS
    classes, class_indices = np.unique(values[~is_missing], return_inverse=True)
    if source_class_names and values.dtype.kind != "U" and len(classes):
        if classes[0] < 0 or classes[-1] >= len(source_class_names):
            raise KerasregError(
                f"{source} names {len(source_class_names)} classes, but has labels {classes[0]}..{classes[-1]}."
            )
        return values.astype("int32"), source_class_names
    labels = np.full(len(values), MISSING_CLASS, "int32")
    labels[~is_missing] = class_indices
    return labels, [str(value) for value in classes]
