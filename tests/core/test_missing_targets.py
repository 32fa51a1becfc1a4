"""With missing targets, losses, metrics and updates equal those of plain Keras on the remaining targets."""

import keras
import numpy as np
import pytest
from helpers import assert_same_weights, build_linear_model, compile_regularized, create_sparse_loss
from keras import layers, losses, metrics, optimizers

import kerasreg as kr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 4)).astype("float32")
LABELED_ROWS = np.array([0, 1, 2, 3, 5, 10])
LABELS = np.arange(12) % 3
CASES = {
    "sparse": (
        3,
        "softmax",
        LABELS,
        -1,
        "sparse_categorical_crossentropy",
        lambda: ["accuracy", metrics.SparseTopKCategoricalAccuracy(2)],
    ),
    "sparse, NaN": (
        3,
        None,
        LABELS[:, None] * 1.0,
        np.nan,
        create_sparse_loss(),
        lambda: ["accuracy", metrics.MeanIoU(3, sparse_y_pred=False)],
    ),
    "one-hot": (
        3,
        "softmax",
        np.eye(3)[LABELS],
        np.nan,
        "categorical_crossentropy",
        lambda: ["accuracy", metrics.F1Score("macro"), "AUC"],
    ),
    "binary": (
        1,
        "sigmoid",
        LABELS % 2 * 1.0,
        np.nan,
        "binary_crossentropy",
        lambda: ["accuracy", "AUC", metrics.Recall()],
    ),
    "multi-label": (
        3,
        "sigmoid",
        (X[:, :3] > 0) * 1.0,
        np.nan,
        "binary_crossentropy",
        lambda: ["binary_accuracy", metrics.Precision()],
    ),
    "regression": (
        2,
        None,
        X[:, :2],
        np.nan,
        "huber",
        lambda: ["mae", metrics.RootMeanSquaredError(), metrics.R2Score()],
    ),
    "cosine": (2, None, X[:, :2], np.nan, "cosine_similarity", lambda: [metrics.CosineSimilarity()]),
    "summed": (2, None, X[:, :2], np.nan, losses.MeanSquaredError(reduction="sum"), lambda: ["mse"]),
    "custom loss": (2, None, X[:, :2], np.nan, lambda y, p: keras.ops.sum((y - p) ** 4, axis=-1), lambda: ["mae"]),
}


@pytest.mark.parametrize("case", CASES)
def test_u2_rows_with_missing_targets_are_excluded(case):
    units, activation, y, missing_value, loss, make_metrics = CASES[case]
    network, reference = (keras.Sequential([keras.Input((4,)), layers.Dense(units, activation)]) for _ in range(2))
    reference.set_weights(network.get_weights())
    reference.compile(optimizers.SGD(0.1), loss, metrics=make_metrics(), run_eagerly=True)
    model = compile_regularized(network, [], loss=loss, metrics=make_metrics())
    partial_y, weights = np.full_like(y, missing_value), RNG.random(12).astype("float32")
    partial_y[LABELED_ROWS] = y[LABELED_ROWS]
    if case != "summed":
        # The three batches have 4, 1 and 1 targets.
        expected = reference.evaluate(X[LABELED_ROWS], y[LABELED_ROWS], verbose=0)
        np.testing.assert_allclose(model.evaluate(X, partial_y, batch_size=4, verbose=0), expected, rtol=1e-5)
    expected = reference.train_on_batch(X[LABELED_ROWS], y[LABELED_ROWS], weights[LABELED_ROWS])
    np.testing.assert_allclose(model.train_on_batch(X, partial_y, weights), expected, rtol=1e-5)
    assert_same_weights(network, reference)


def test_row_with_a_missing_column_contributes_its_other_columns():
    y = np.array([[1.0, np.nan], [2.0, 3.0], [np.nan, np.nan]])
    model = compile_regularized(build_linear_model(np.zeros((4, 2))), [], metrics=["mae"])
    assert model.test_on_batch(X[:3], y) == pytest.approx([14 / 3, 2.0])


@pytest.mark.parametrize("loss", ["hinge", "mse"])
def test_minus_one_is_a_valid_target_for_non_sparse_losses(loss):
    model = compile_regularized(build_linear_model(np.zeros(4)), [], loss=loss)
    assert model.test_on_batch(X[:2], np.array([-1, -1])) == 1


@pytest.fixture
def xla_mixup_model():
    network, techniques = build_linear_model(np.ones((4, 3))), [kr.Mixup(1.0), kr.LabelSmoothing()]
    return compile_regularized(network, techniques, loss=create_sparse_loss(), run_eagerly=False, jit_compile=True)


def test_batch_without_labels_leaves_the_weights_unchanged(xla_mixup_model):
    assert xla_mixup_model.train_on_batch(X, np.full(12, -1)) == 0
    np.testing.assert_array_equal(xla_mixup_model.network.get_weights()[0], 1)


def test_mixup_excludes_missing_labels_under_xla(xla_mixup_model):
    assert xla_mixup_model.train_on_batch(X, np.where(LABELS == 0, -1, LABELS)) == pytest.approx(np.log(3))


@pytest.mark.parametrize("output_format", ["list", "by name", "dict outputs"])
def test_u4_each_head_is_a_mean_over_its_own_targets(output_format):
    inputs = keras.Input((4,))
    features = layers.Dense(3)(inputs)
    outputs = {"size": layers.Dense(1, name="size")(features), "kind": layers.Dense(3, name="kind")(features)}
    network = keras.Model(inputs, outputs if output_format == "dict outputs" else list(outputs.values()))
    sizes = np.full((12, 1), np.nan, "float32")
    sizes[:2] = 5
    y = [sizes, LABELS] if output_format == "list" else {"size": sizes, "kind": LABELS}
    model = compile_regularized(
        network,
        [],
        loss={"size": "mse", "kind": create_sparse_loss()},
        loss_weights={"size": 0.5, "kind": 1.0},
        metrics={"size": ["mae"], "kind": ["accuracy"]},
    )
    predicted_sizes, logits = keras.Model(inputs, list(outputs.values()))(X)
    logs = model.evaluate(X, y, batch_size=4, verbose=0, return_dict=True)
    assert logs["size_loss"] == pytest.approx(np.mean((predicted_sizes[:2] - 5) ** 2))
    assert logs["size_mae"] == pytest.approx(np.mean(np.abs(predicted_sizes[:2] - 5)))
    assert logs["kind_accuracy"] == pytest.approx(np.mean(np.argmax(logits, axis=1) == LABELS))
    assert logs["loss"] == pytest.approx(0.5 * logs["size_loss"] + float(create_sparse_loss()(LABELS, logits)))
    model.fit(X, y, batch_size=4, verbose=0)
    assert all(np.isfinite(weight).all() for weight in network.get_weights())


def test_sequence_loss_excludes_padding_and_missing_tags():
    network = keras.Sequential([keras.Input((3,), dtype="int32"), layers.Embedding(4, 3, mask_zero=True)])
    model = compile_regularized(network, [], loss=create_sparse_loss(), metrics=["accuracy"])
    logits = network.get_weights()[0][[1]]
    expected = [float(create_sparse_loss()(np.array([2]), logits)), float(logits.argmax() == 2)]
    assert model.test_on_batch(np.array([[1, 2, 0]]), np.array([[2, -1, 1]])) == pytest.approx(expected)
