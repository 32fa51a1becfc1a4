"""Seeded, stratified splits."""

import re

import numpy as np

from kerasreg_base.errors import KerasregError

# The names of the splits in file, directory and array names.
SPLIT_ALIASES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("validation", "val", "valid", "dev"), "validation"
)
_REGRESSION_BIN_COUNT = 10


def split_rows(
    targets: np.ndarray, fraction: float, seed: int = 0, from_end: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of the training rows and of the held-out rows.

    Each class, or each decile of a regression target, is held out in proportion, to within one row. A class with
    a single row stays in training, where scikit-learn's splitter would raise. If `from_end` is true, the last
    rows of each class are held out instead of random ones.
    """
    row_count = len(targets)
    holdout_count = round(row_count * fraction)
    if not 0 < holdout_count < row_count:
        raise KerasregError(f"Both splits must be non-empty. Received: fraction {fraction:g} of {row_count} examples")
    rng = np.random.default_rng(seed)
    strata = _compute_strata(targets)
    counts = np.bincount(strata)
    # The largest remainder method, with the lowest priority for a stratum that would lose its last training row.
    quotas = np.floor(counts * holdout_count / row_count).astype(int)
    priorities = counts * holdout_count / row_count - quotas - np.where(quotas + 1 >= counts, 2, 0)
    tie_order = rng.permutation(len(counts))
    quotas[tie_order[np.argsort(-priorities[tie_order], kind="stable")][: holdout_count - quotas.sum()]] += 1
    order = np.arange(row_count)[::-1] if from_end else rng.permutation(row_count)
    order = order[np.argsort(strata[order], kind="stable")]
    is_holdout = np.arange(row_count) - np.repeat(np.cumsum(counts) - counts, counts) < np.repeat(quotas, counts)
    return np.sort(order[~is_holdout]), np.sort(order[is_holdout])


def _compute_strata(targets: np.ndarray) -> np.ndarray:
    rows = targets.reshape(len(targets), -1)
    is_one_hot = rows.shape[1] > 1 and rows.dtype.kind in "biuf" and np.isin(rows, (0, 1)).all()
    column = rows.argmax(axis=1) if is_one_hot else rows[:, 0]
    unique_values, strata = np.unique(column, return_inverse=True)
    if column.dtype.kind == "f" and (unique_values % 1 > 0).any():
        return np.unique(strata * _REGRESSION_BIN_COUNT // len(unique_values), return_inverse=True)[1]
    return strata


def parse_split_name(name: str) -> str | None:
    """Return the split that a file or directory name such as "seg_train" or "Test set" refers to, if any."""
    words = re.findall("[a-z]+", name.lower())
    return next((SPLIT_ALIASES[word] for word in reversed(words) if word in SPLIT_ALIASES), None)
