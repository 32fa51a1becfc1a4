import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from kerasreg.utils.splits import split_rows


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.floats(0.05, 0.5), st.integers(0, 99))
def test_s6_splits_are_stratified_seeded_and_disjoint(class_counts, fraction, seed):
    labels = np.repeat(np.arange(len(class_counts)), class_counts)
    holdout_count = round(len(labels) * fraction)
    assume(0 < holdout_count <= len(labels) - len(class_counts))
    train_rows, holdout_rows = split_rows(labels, fraction, seed)
    assert sorted([*train_rows, *holdout_rows]) == list(range(len(labels)))
    assert len(holdout_rows) == holdout_count
    expected_counts = np.array(class_counts) * holdout_count / len(labels)
    assert np.abs(np.bincount(labels[holdout_rows], minlength=len(class_counts)) - expected_counts).max() <= 1
    np.testing.assert_array_equal(split_rows(labels, fraction, seed)[1], holdout_rows)


def test_split_rows_stratifies_regression_targets_by_decile():
    holdout_rows = split_rows(np.linspace(0, 1, 200), 0.1)[1]
    assert np.bincount(holdout_rows // 20).tolist() == [2] * 10
    assert (split_rows(np.linspace(0, 1, 200), 0.1, seed=1)[1] != holdout_rows).any()
