import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import build_linear_model, compile_regularized, create_sparse_loss
from keras import layers
from keras_hub_tasks import LABELS, TEXTS, build_text_classifier
from scipy.special import softmax
from sklearn import metrics

import kerasreg as kr


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_linear_data(rng, row_count):
    """Return 30 features, of which the first two determine the target."""
    x = rng.normal(size=(row_count, 30)).astype("float32")
    return x, (x[:, 0] + x[:, 1] + 0.3 * rng.normal(size=row_count)).astype("float32")


@pytest.mark.parametrize(
    ("row_count", "feature_count", "expected"),
    [(35, 30, "overfitting"), (2000, 30, "neither"), (2000, 1, "underfitting")],
)
def test_diagnose_returns_the_verdict_of_a_least_squares_fit(rng, row_count, feature_count, expected):
    (x, y), validation = make_linear_data(rng, row_count), make_linear_data(rng, 500)
    weights = np.pad(np.linalg.lstsq(x[:, :feature_count], y)[0], (0, 30 - feature_count))
    diagnosis = kr.diagnose(build_linear_model(weights), (x, y), validation)
    assert diagnosis.verdict == expected
    assert f"Verdict: {expected}" in str(diagnosis)
    rmse = metrics.root_mean_squared_error(validation[1], validation[0] @ weights)
    assert diagnosis.findings[""].scores["validation"]["rmse"] == pytest.approx(rmse, rel=1e-4)


@pytest.mark.parametrize("variant", ["logits", "softmax and one-hot", "dataset", "regularized"])
def test_diagnose_scores_match_scikit_learn_with_noise_disabled(rng, variant):
    x, y = rng.normal(size=(200, 3)).astype("float32"), rng.integers(3, size=200)
    model, data = keras.Sequential([keras.Input((3,)), layers.Dropout(0.9)]), (x, y)
    if variant == "softmax and one-hot":
        model.add(layers.Softmax())
        data = x, np.eye(3)[y]
    elif variant == "dataset":
        data = tf.data.Dataset.from_tensor_slices(data).batch(64)
    elif variant == "regularized":
        model = compile_regularized(model, [kr.Noise(5.0, where="input")], loss=create_sparse_loss())
    diagnosis, probabilities = kr.diagnose(model, data, data), softmax(x, axis=1)
    confidence, y_pred = probabilities.max(axis=1), x.argmax(axis=1)
    expected = {
        "loss": metrics.log_loss(y, probabilities),
        "accuracy": metrics.accuracy_score(y, y_pred),
        "calibration_error": np.abs(np.bincount((confidence * 10).astype(int), confidence - (y_pred == y))).sum() / 200,
    }
    assert diagnosis.findings[""].scores["train"] == pytest.approx(expected, rel=1e-4)
    assert diagnosis.mistakes[""][0].row == probabilities[np.arange(200), y].argmin()


def test_diagnose_assesses_each_output_on_its_targets(rng):
    inputs = keras.Input((4, 2))
    tags, flag = layers.Identity(name="tags")(inputs), layers.Activation("sigmoid", name="flag")(inputs[:, 0, :1])
    model = keras.Model(inputs, [tags, flag])
    model.compile(loss=[create_sparse_loss(), "binary_crossentropy"])
    x = rng.normal(size=(50, 4, 2)).astype("float32")
    data = (x, [np.where(x[..., 0] > 1, -1, x.argmax(axis=2)), x[:, 0, 0] < 0])
    diagnosis = kr.diagnose(model, data, data)
    accuracies = {task: finding.scores["train"]["accuracy"] for task, finding in diagnosis.findings.items()}
    assert accuracies == {"tags": 1, "flag": 0}
    assert diagnosis.verdict == "underfitting"


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        ((np.ones((2, 3)), [0, 5]), "labels from 0 to 5"),
        ((np.ones((2, 3)), [0]), "as many targets as inputs"),
        ((np.full((1, 3), np.nan), [0]), "NaN"),
        (TEXTS, r"must be `\(x, y\)`"),
    ],
)
def test_diagnose_rejects_invalid_data(validation, message):
    with pytest.raises(kr.KerasregError, match=message):
        kr.diagnose(build_linear_model(np.eye(3)), (np.ones((2, 3)), [0, 1]), validation)


@pytest.mark.parametrize(
    ("loss", "negative_label"), [("hinge", -1), (lambda y, scores: keras.ops.mean((y - scores) ** 2), 0)]
)
def test_diagnose_recognizes_classification_under_other_losses(rng, loss, negative_label):
    x = rng.normal(size=(50, 1)).astype("float32")
    model, data = build_linear_model([5.0]), (x, np.where(x > 0, 1, negative_label))
    model.compile("sgd", loss)
    assert kr.diagnose(model, data, data).findings[""].scores["validation"]["accuracy"] == 1


def test_diagnose_reports_validation_inputs_in_the_training_data(rng):
    data = make_linear_data(rng, 50)
    diagnosis = kr.diagnose(build_linear_model(np.ones(30)), data, data)
    assert "100% of the validation inputs are in the training data" in diagnosis.evidence[-1]


STRING_CONTAINERS = {
    "object array": lambda x, y: (x.astype(object), y),
    "object column": lambda x, y: (x.astype(object)[:, None], y),
    "unicode array": lambda x, y: (x, y),
    "bytes array": lambda x, y: (x.astype(bytes), y),
    "list": lambda x, y: (x.tolist(), y),
    "tensor": lambda x, y: (tf.constant(x), y),
    "dataset": lambda x, y: tf.data.Dataset.from_tensor_slices((x, y)).batch(8),
}


@pytest.mark.parametrize("container", STRING_CONTAINERS)
def test_diagnose_scores_and_compares_strings_by_value(container):
    # The splits share "word10" to "word19", and their longest strings differ in length.
    train, validation = (np.array([f"word{index}" for index in ids]) for ids in (range(20), [*range(10, 39), 1000]))
    hashing = layers.Hashing(4, output_mode="one_hot")
    network = keras.Sequential([keras.Input((1,), dtype="string"), hashing, layers.Dense(2)])
    network.compile(loss=create_sparse_loss())
    labels = np.arange(30) % 2
    make_split = STRING_CONTAINERS[container]
    diagnosis = kr.diagnose(network, make_split(train, labels[:20]), make_split(validation, labels))
    expected = metrics.accuracy_score(labels, np.argmax(network(tf.constant(validation[:, None])), axis=1))
    assert diagnosis.findings[""].scores["validation"]["accuracy"] == pytest.approx(expected)
    assert any("33% of the validation inputs" in sentence for sentence in diagnosis.evidence)


@pytest.mark.slow
@pytest.mark.parametrize("is_regularized", [False, True])
@pytest.mark.parametrize("container", ["list", "unicode array", "dataset"])
def test_diagnose_applies_the_preprocessor_of_a_keras_hub_task(container, is_regularized):
    task, data = build_text_classifier(), STRING_CONTAINERS[container](np.array(TEXTS), LABELS)
    model = compile_regularized(task, [kr.Dropout(0.5)], loss=create_sparse_loss()) if is_regularized else task
    diagnosis = kr.diagnose(model, data, data)
    expected = task.evaluate(TEXTS, LABELS, verbose=0, return_dict=True)["loss"]
    assert diagnosis.findings[""].scores["validation"]["loss"] == pytest.approx(expected, rel=1e-5)
