import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import make_regression_data
from keras import layers
from scipy import sparse

import kerasreg as kr
from kerasreg.data.batch_sources import ArrayBatches
from kerasreg.fingerprints import UNKNOWN
from kerasreg.fingerprints.hasher import Hasher
from kerasreg.utils import lazy_arrays

X, Y = make_regression_data(row_count=8)
CHANGED_Y = np.concatenate([Y[:-1], Y[-1:] + 1])


def compute_digest(value, is_finite=True):
    return Hasher().compute_digest(value, is_finite)


def create_dataset(y):
    return tf.data.Dataset.from_tensor_slices((X, y))


def add_noise(x):
    return x + np.random.default_rng().normal(size=x.shape).astype("float32")


def apply_layer(dataset, layer):
    return dataset.map(lambda x, y: (layer(x, training=True), y))


class ShuffledBatches(keras.utils.PyDataset):
    def __init__(self, y, transform=None):
        super().__init__()
        self.y, self.transform = y, transform
        self.permutation = np.arange(8) if transform else np.random.default_rng().permutation(8)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        indices = self.permutation[4 * index : 4 * index + 4]
        return (self.transform or np.copy)(X[indices]), self.y[indices]


DATA_FACTORIES = {
    "batched": lambda y: create_dataset(y).batch(2),
    "shuffled": lambda y: create_dataset(y).shuffle(8).batch(3, drop_remainder=True).prefetch(1),
    "infinite": lambda y: create_dataset(y).repeat().batch(2),
    "augmented": lambda y: create_dataset(y).map(lambda x, y: (x + tf.random.normal([5]), y)).batch(2),
    "augmentation layer": lambda y: apply_layer(create_dataset(y).shuffle(8).batch(2), layers.GaussianNoise(1.0)),
    "numpy_function": lambda y: create_dataset(y).map(lambda x, y: (tf.numpy_function(add_noise, [x], "float32"), y)),
    "mapped targets": lambda y: tf.data.Dataset.range(8).shuffle(8).map(lambda index: tf.gather(y, index)),
    "lookup table": lambda y: (
        tf.data.Dataset.range(8).shuffle(8).map(layers.IntegerLookup(vocabulary=(1000 * y[:, 0]).astype(int)))
    ),
    "from_generator": lambda y: tf.data.Dataset.from_generator(lambda: y, output_signature=tf.TensorSpec([1])),
    "PyDataset": ShuffledBatches,
    "augmented PyDataset": lambda y: ShuffledBatches(y, add_noise),
    "mix": lambda y: kr.data.mix(X, Y, unlabeled=X + y, batch_size=2, steps_per_epoch=1),
    "mix of a dataset": lambda y: kr.data.mix(create_dataset(y).shuffle(8), batch_size=2),
    "mix of tasks": lambda y: kr.data.mix(tasks={"a": (X, Y), "b": create_dataset(y).shuffle(8)}, steps_per_epoch=1),
    "mix of clips": lambda y: kr.data.mix(X, Y, clips=[X[:4], (X + y)[4:]], batch_size=2, steps_per_epoch=1),
    "ArrayBatches": lambda y: ArrayBatches([X, y], 2, shuffle=True),
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("name", DATA_FACTORIES)
def test_data_digest_changes_only_with_the_data(name):
    digest, repeated_digest, changed_digest = (compute_digest(DATA_FACTORIES[name](y)) for y in (Y, Y, CHANGED_Y))
    assert digest == repeated_digest != changed_digest


def test_digest_covers_every_row_of_a_lazy_array():
    array = np.zeros((5, 2**21), "uint8")
    original_digest = compute_digest(lazy_arrays.ConcatenatedArray([array]))
    array[1, 0] = 1
    assert compute_digest(lazy_arrays.ConcatenatedArray([array])) != original_digest


def test_digest_covers_the_files_that_a_shuffled_dataset_reads(tmp_path):
    def hash_files(text):
        (tmp_path / "a.txt").write_text(text)
        return compute_digest(tf.data.Dataset.list_files(str(tmp_path / "*.txt")).map(tf.io.read_file))

    assert hash_files("0") == hash_files("0") != hash_files("1")


def test_generator_that_may_be_infinite_is_not_read():
    assert compute_digest(DATA_FACTORIES["from_generator"](Y), is_finite=False) == UNKNOWN


def test_mix_digest_covers_every_setting_and_edge():
    edges = np.array([[0, 1], [0, 2], [0, 3]])
    changes = [
        {},
        {"batch_size": 4},
        {"unlabeled_batch_size": 4},
        {"steps_per_epoch": 3},
        {"sample_weight": np.ones(8)},
        *({"neighbors": neighbors} for neighbors in (2, 3, edges, edges + np.array([[0, 0], [0, 0], [0, 1]]))),
    ]
    digests = {compute_digest(kr.data.mix(X, Y, **{"unlabeled": X, "batch_size": 2} | change)) for change in changes}
    assert len(digests - {UNKNOWN}) == len(changes)


def test_lazy_array_has_the_digest_of_its_values():
    array = np.arange(24, dtype="uint8").reshape(8, 3)
    lazy_variants = [
        lazy_arrays.DiskArray(array, (3,)),
        lazy_arrays.ConcatenatedArray([array[:3], array[3:]]),
        lazy_arrays.RowSubset(array[::-1], np.arange(8)[::-1]),
    ]
    assert set(map(compute_digest, lazy_variants)) == {compute_digest(array)}


def test_batch_sources_have_the_digest_of_their_arguments():
    """Stored states contain these digests, so they must not depend on the implementation of the sources."""
    batches = kr.data.mix(X, Y, unlabeled=-X, neighbors=2, clips=[X], batch_size=2)
    arguments = {"labeled": (X, Y), "unlabeled": -X, "neighbors": 2, "clips": [X], "batch_sizes": (2, 2), "steps": None}
    assert compute_digest(batches) == compute_digest(arguments)
    assert compute_digest(ArrayBatches([X, Y], 2, shuffle=True)) == compute_digest((X, Y))
