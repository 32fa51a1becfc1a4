"""`kr.data.mix`, and its neighbor graphs."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from helpers import assert_same_weights, build_small_resnet, compile_regularized, create_sparse_loss, make_images
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import kerasreg as kr
from kerasreg.core.mixed_inputs import LABELED

X, Y = make_images()
# Labeled and unlabeled rows from `make_indexed_rows` differ in scale.
pytestmark = pytest.mark.filterwarnings("ignore:.*Are they scaled alike")


def make_indexed_rows(row_count, start=0):
    """Return rows whose value is their index."""
    return np.arange(start, start + row_count, dtype="float32")[:, None]


def collect_pairs(mixed_batches, group, epochs=1):
    batches = [inputs[group][:2] for seed in range(epochs) for inputs, _ in mixed_batches.iterate_epoch(seed)]
    return {tuple(pair) for batch in batches for pair in np.hstack(batch).astype(int).tolist()}


@pytest.mark.parametrize("kind", ["arrays", "datasets", "batched", "unknown length"])
def test_u6_an_epoch_covers_the_unlabeled_data_and_every_batch_has_labels(kind):
    labeled_data, unlabeled_x = (make_indexed_rows(100), 2 * make_indexed_rows(100)), make_indexed_rows(1500, 100)
    if kind != "arrays":
        labeled_data = [tf.data.Dataset.from_tensor_slices(labeled_data), None]
        unlabeled_x = tf.data.Dataset.from_tensor_slices(unlabeled_x)
    if kind == "batched":
        labeled_data[0], unlabeled_x = labeled_data[0].batch(7), unlabeled_x.batch(9)
    if kind == "unknown length":
        unlabeled_x = unlabeled_x.filter(lambda _: True)
    mixed_batches = kr.data.mix(*labeled_data, unlabeled=unlabeled_x)
    batches = list(mixed_batches)
    assert {int(row) for inputs, _ in batches for row in inputs["unlabeled"][:, 0]} == set(range(100, 1600))
    assert all(len(y) == 32 and (y == 2 * inputs[LABELED]).all() for inputs, y in batches)
    model = compile_regularized(kr.models.mlp((1,), 1, (2,)), [kr.VAT()], keras.optimizers.Adam(), run_eagerly=False)
    model.fit(mixed_batches, epochs=2, validation_data=(make_indexed_rows(4), make_indexed_rows(4)), verbose=0)
    assert int(model.optimizer.iterations) == 2 * 47 == 2 * len(batches)


def test_infinite_datasets_require_steps():
    infinite_dataset = tf.data.Dataset.from_tensor_slices((X, Y)).repeat()
    model = compile_regularized(build_small_resnet(), [], loss=create_sparse_loss())
    with pytest.raises(kr.KerasregError, match="steps_per_epoch"):
        model.fit(kr.data.mix(infinite_dataset), verbose=0)
    model.fit(kr.data.mix(infinite_dataset), steps_per_epoch=2, verbose=0)
    assert int(model.optimizer.iterations) == 2


@given(st.lists(st.integers(2, 6), min_size=1, max_size=5), st.integers(1, 7))
def test_an_epoch_has_all_consecutive_frames_and_no_pair_spans_two_clips(lengths, batch_size):
    clips = [make_indexed_rows(length, 100 * index) for index, length in enumerate(lengths)]
    mixed_batches = kr.data.mix(make_indexed_rows(1), [0], clips=clips, batch_size=batch_size)
    expected_pairs = {(int(frame), int(frame) + 1) for clip in clips for frame in clip[:-1, 0]}
    assert collect_pairs(mixed_batches, "clips") == expected_pairs


@given(st.integers(0, 20), st.sampled_from(["euclidean", "cosine"]))
def test_nearest_neighbors_match_brute_force_search(seed, metric):
    x = np.random.default_rng(seed).normal(size=(40, 5))
    expected = np.argsort(cdist(x, x, metric), axis=1)[:, 1:4]
    np.testing.assert_array_equal(kr.data.nearest_neighbors(x, 3, metric=metric), expected)


def test_neighbors_of_real_images_mostly_share_their_class():
    x, y = kr.data.load("fashion_sample").train
    assert (y[kr.data.nearest_neighbors(x, 5)] == y[:, None]).mean() > 0.72


SYMMETRIC_EDGES = {(0, 3), (3, 0), (1, 4), (4, 1)}
PADDED_LISTS, RAGGED_LISTS = np.array([[3], [4], [-1], [0], [1]]), [[3], [4, 1], [], [0], [1]]
ADJACENCY_MATRIX = scipy.sparse.coo_array((np.ones(4), tuple(np.transpose(list(SYMMETRIC_EDGES)))), shape=(5, 5))


@pytest.mark.parametrize(
    "graph",
    [PADDED_LISTS, RAGGED_LISTS, [(0, 3), (1, 4)], ADJACENCY_MATRIX, ADJACENCY_MATRIX.toarray()],
    ids=["padded", "ragged", "edges", "sparse", "dense"],
)
def test_explicit_graph_indexes_labeled_rows_before_unlabeled_rows(graph):
    mixed_batches = kr.data.mix(make_indexed_rows(2), [0, 1], make_indexed_rows(3, 2), graph)
    assert collect_pairs(mixed_batches, "neighbors") == SYMMETRIC_EDGES


def test_label_pairs_share_a_class_and_skip_missing_labels():
    mixed_batches = kr.data.mix(make_indexed_rows(5), [7, -1, 7, 3, -1], neighbors="labels")
    assert collect_pairs(mixed_batches, "neighbors", epochs=20) == {(0, 0), (0, 2), (2, 0), (2, 2), (3, 3)}


def test_tasks_from_separate_datasets_have_only_their_own_targets():
    tasks = {"few": (make_indexed_rows(3), [0, 1, 2]), "many": (make_indexed_rows(20, 100), make_indexed_rows(20, 100))}
    batches = list(kr.data.mix(tasks=tasks, batch_size=2))
    assert len(batches) == 10
    for inputs, y in batches:
        x = inputs[LABELED]
        np.testing.assert_array_equal(y["few"], np.where(x[:, 0] < 100, x[:, 0], np.nan))
        np.testing.assert_array_equal(y["many"], np.where(x >= 100, x, np.nan))
        assert (x < 100).sum() == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clips": [X, X[:1]]}, "Clip 1 has one frame"),
        ({"clips": [X[:, :5]]}, r"frames of clip 0 must have.*\(6, 6, 1\).*Received: \(5, 6, 1\)"),
        ({"clips": [[X[0], X[1, :5]]]}, "frames of clip 0 differ in size"),
        ({"clips": []}, "one or more videos"),
        ({"neighbors": np.full((8, 3), 8)}, "index 8, which is out of range.*0 to 7"),
        ({"neighbors": [(0, 1), (2, -1)]}, "index -1, which is out of range"),
        ({"neighbors": np.zeros((5, 3), int)}, "a row for each of the 8"),
        ({"neighbors": np.arange(16).reshape(8, 2) % 8}, "could be edges or two neighbors"),
        ({"neighbors": 8}, "more than 8 examples"),
        ({"neighbors": "label"}, "an integer, 'labels' or a graph"),
        ({"neighbors": 2, "unlabeled": lambda: tf.data.Dataset.from_tensor_slices(X)}, "as arrays"),
        ({"unlabeled": X[:0]}, "at least one example"),
        ({"unlabeled": X * np.nan}, "NaN"),
        ({"unlabeled": (255 * X).astype("uint8")}, "same pixel range"),
        ({"y": Y[:3]}, "differ in their number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mix_rejects_invalid_arguments(arguments, message):
    arguments = {key: value() if callable(value) else value for key, value in arguments.items()}
    with pytest.raises(kr.KerasregError, match=message):
        kr.data.mix(**{"x": X, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("batch_size", 4, r"With kr\.data\.mix"),
        ("validation_split", 0.5, "requires in-memory arrays"),
        ("validation_data", kr.data.mix(X, Y), "plain inputs"),
    ],
)
def test_fit_rejects_arguments_that_conflict_with_mix(name, value, message):
    model = compile_regularized(build_small_resnet(), [], loss=create_sparse_loss())
    with pytest.raises(kr.KerasregError, match=message):
        model.fit(kr.data.mix(X, Y), verbose=0, **{name: value})


def test_evaluate_rejects_mixed_batches():
    with pytest.raises(kr.KerasregError, match="plain inputs"):
        compile_regularized(build_small_resnet(), [], loss=create_sparse_loss()).evaluate(kr.data.mix(X, Y))


def test_unused_clips_raise_a_warning():
    model = compile_regularized(build_small_resnet(), [], loss=create_sparse_loss())
    with pytest.warns(UserWarning, match="No technique learns from the `clips`"):
        model.fit(kr.data.mix(X, Y, clips=[X]), verbose=0)


def test_class_weights_equal_sample_weights():
    def fit_model(**arguments):
        keras.utils.set_random_seed(0)
        model = compile_regularized(build_small_resnet(), [], loss=create_sparse_loss())
        model.fit(kr.data.mix(X, Y, sample_weight=arguments.pop("sample_weight", None)), verbose=0, **arguments)
        return model

    expected_model = fit_model(sample_weight=np.array([3.0, 1, 0])[Y])
    assert_same_weights(fit_model(class_weight={0: 3.0, 1: 1.0, 2: 0.0}), expected_model)


def test_resume_reproduces_the_weights_and_rejects_changed_unlabeled_data(tmp_path):
    def fit_model(directory, epochs, unlabeled=1 - X):
        keras.utils.set_random_seed(0)
        model = compile_regularized(build_small_resnet(), [kr.Consistency()], loss=create_sparse_loss())
        mixed_batches = kr.data.mix(X, Y, unlabeled, batch_size=4)
        model.fit(mixed_batches, epochs=epochs, callbacks=[kr.callbacks.Resume(tmp_path / directory)], verbose=0)
        return model

    fit_model("interrupted", 1)
    with pytest.raises(kr.KerasregError, match="inputs"):
        fit_model("interrupted", 2, X)
    assert_same_weights(fit_model("interrupted", 2), fit_model("uninterrupted", 2), atol=0)


def test_dataframes_are_aligned_by_column_name_and_none_is_a_missing_target():
    frame = pd.DataFrame({"amount": [1.0, 2.0], "flag": [True, False]})
    inputs, targets = next(kr.data.mix(frame, [0, None], frame[["flag", "amount"]]).iterate_epoch(0))
    assert sorted(inputs["unlabeled"].tolist()) == sorted(inputs[LABELED].tolist()) == [[1, 1], [2, 0]]
    assert np.isnan(targets).sum() == 1
    with pytest.raises(kr.KerasregError, match="lacks the columns 'flag'"):
        kr.data.mix(frame, [0, 1], frame.rename(columns={"flag": "other"}))
    with pytest.raises(kr.KerasregError, match="must have numeric targets"):
        kr.data.mix(frame, ["cat", "dog"], frame)


@pytest.mark.parametrize("rescaled_inputs", [2 * X - 1, 20 * X])
def test_unlabeled_inputs_on_another_scale_raise_a_warning(rescaled_inputs):
    with pytest.warns(UserWarning, match="Are they scaled alike"):
        kr.data.mix(X, Y, rescaled_inputs)


def test_unused_unlabeled_inputs_raise_a_warning_with_label_pairs():
    model = compile_regularized(build_small_resnet(), [kr.NeighborEmbedding()], loss=create_sparse_loss())
    with pytest.warns(UserWarning, match="No technique learns from the `unlabeled`"):
        model.fit(kr.data.mix(X, Y, X, "labels"), verbose=0)


def test_steps_per_epoch_bounds_an_infinite_dataset_of_unknown_cardinality():
    x = np.ones((4, 2), "float32")
    unlabeled = tf.data.Dataset.from_tensor_slices(x).repeat().filter(lambda row: True)
    batches = list(kr.data.mix(x, np.zeros(4), unlabeled=unlabeled, batch_size=2, steps_per_epoch=3))
    assert [inputs["unlabeled"].shape for inputs, _ in batches] == [(2, 2)] * 3
