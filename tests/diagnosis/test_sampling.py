import numpy as np
import pytest
import tensorflow as tf

import kerasreg as kr
from kerasreg.diagnosis.sampling import draw_sample


@pytest.fixture
def sorted_dataset():
    return tf.data.Dataset.from_tensor_slices((np.arange(12_000.0)[:, None], np.arange(12_000) // 6000))


def test_draw_sample_spans_a_sorted_dataset(sorted_dataset):
    sample = draw_sample(sorted_dataset.batch(700), "train")
    assert 2500 <= len(sample.x) <= 5000
    assert sample.y.mean() == 0.5
    np.testing.assert_array_equal(sample.x[:, 0], sample.row_indices)


def test_draw_sample_rejects_an_unbatched_dataset(sorted_dataset):
    with pytest.raises(kr.KerasregError, match="Call `batch`"):
        draw_sample(sorted_dataset, "train")
