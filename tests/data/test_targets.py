import numpy as np
import pytest

from kerasreg import KerasregError
from kerasreg.data.targets import encode_targets, map_labels

CLASS_NAMES = ["0", "1", "2"]


@pytest.mark.parametrize("y", [[0.9, 1.7, 2.2], [[0, 0, 0], [0, 1, 1]], [0, 1, np.inf]])
def test_map_labels_rejects_targets_that_are_not_one_class(y):
    with pytest.raises(KerasregError, match="one integer or string target"):
        map_labels(CLASS_NAMES, np.array(y), "file", [])


@pytest.mark.parametrize(
    ("y", "expected"), [([2.0, np.nan, 0.0], [2, -1, 0]), (np.eye(3)[[1, 2]], [1, 2]), ([True, False], [1, 0])]
)
def test_map_labels_returns_class_indices(y, expected):
    assert map_labels(CLASS_NAMES, np.array(y), "file", []).tolist() == expected


@pytest.mark.parametrize("task_kind", ["auto", "classification", "regression"])
def test_encode_targets_rejects_infinite_values(task_kind):
    with pytest.raises(KerasregError, match="must be finite"):
        encode_targets({"train": np.array([0, 1, 0, 1, np.inf])}, task_kind, "file", [])
