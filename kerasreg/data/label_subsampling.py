"""Subsampling of training labels, for semi-supervised experiments."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kerasreg.data.dataset import Dataset, select_split_rows
from kerasreg.data.targets import MISSING_CLASS, compute_labeled_mask, from_task_dict, to_task_dict
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError, suggest_names
from kerasreg_base.validation import check_count, check_number

type LabeledFractions = float | Mapping[str, float] | None


def sample_label_masks(
    row_count: int, fractions: LabeledFractions, tasks: list[str], seed: int
) -> dict[str, np.ndarray]:
    """Return each task's mask of labeled rows. The rows of a smaller fraction are a subset of a larger one's."""
    if not isinstance(fractions, Mapping):
        fractions = dict.fromkeys(tasks, 1.0 if fractions is None else fractions)
    if unknown_tasks := [task for task in fractions if task not in tasks]:
        suggestion = suggest_names(unknown_tasks[0], tasks)
        raise KerasregError(f"`labeled` names the unknown task {unknown_tasks[0]!r}. {suggestion}")
    ranks = np.random.default_rng(seed).permutation(row_count)
    fractions = {task: check_number("`labeled`", fractions.get(task, 1.0), at_most=1, positive=True) for task in tasks}
    return {task: ranks < max(round(fraction * row_count), 1) for task, fraction in fractions.items()}


def subsample_labels(data: Dataset, labels_per_class: int | None, fractions: LabeledFractions, seed: int) -> Dataset:
    """Mark all training targets outside a random sample as missing."""
    x, y = data.train[0], {task: values.copy() for task, values in to_task_dict(data.train[1]).items()}
    masks = sample_label_masks(len(x), fractions, list(y), seed)
    if labels_per_class is not None:
        if fractions is not None or not isinstance(data.class_names, list) or not data.class_names:
            raise KerasregError("`labels_per_class` requires a single classification target and `labeled=None`.")
        masks = {task: _sample_class_mask(y[task], data.class_names, labels_per_class, seed) for task in y}
    for task, spec in data.task_specs.items():
        y[task][~masks[task]] = MISSING_CLASS if spec.is_classification else np.nan
    return replace(data, train=(x, from_task_dict(y)))


def separate_unlabeled_rows(data: Dataset) -> Dataset:
    """Move the training rows whose targets are all missing to `unlabeled`."""
    x, y = data.train[0], to_task_dict(data.train[1])
    masks = [
        compute_labeled_mask(y[task], spec.class_names).reshape(len(x), -1) for task, spec in data.task_specs.items()
    ]
    is_labeled = np.concatenate(masks, axis=1).any(axis=1)
    if not is_labeled.any():
        raise KerasregError("No training example has a target.")
    if is_labeled.all():
        return data
    new_unlabeled_x = lazy_arrays.select_rows(x, np.flatnonzero(~is_labeled))
    unlabeled_x = lazy_arrays.concatenate_rows([new_unlabeled_x, data.unlabeled])
    return replace(data, train=select_split_rows(data.train, np.flatnonzero(is_labeled)), unlabeled=unlabeled_x)


def _sample_class_mask(labels: np.ndarray, class_names: list[str], label_count: int, seed: int) -> np.ndarray:
    check_count("`labels_per_class`", label_count)
    row_order = np.random.default_rng(seed).permutation(len(labels))
    mask = np.zeros(len(labels), bool)
    for label, class_name in enumerate(class_names):
        rows = row_order[labels[row_order] == label]
        if 0 < len(rows) < label_count:
            raise KerasregError(
                f"`labels_per_class` is {label_count}, but the class {class_name!r} has {len(rows)} training rows."
            )
        mask[rows[:label_count]] = True
    return mask
