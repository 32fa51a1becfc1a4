"""With no technique, a regularized model matches plain Keras or raises, apart from the documented corrections."""

import inspect

import keras
import numpy as np
import pytest
from helpers import assert_same_weights, compile_regularized, create_sparse_loss
from keras import layers, losses

import kerasreg as kr

LOSS_CLASSES = [
    cls for cls in vars(losses).values() if inspect.isclass(cls) and issubclass(cls, keras.Loss) and cls != keras.Loss
]
RNG = np.random.default_rng(0)
X, SAMPLE_WEIGHTS = RNG.normal(size=(6, 4, 2)).astype("float32"), RNG.uniform(0.5, 2, 6).astype("float32")
LABELS = np.array([0, 1, 2, 0, 1, 2])
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
TOKENS = np.array([[1, 2, 0, 0], [3, 1, 2, 0], [2, 0, 0, 0]])


def build_classifier(flatten=True):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((4, 2)), *([layers.Flatten()] if flatten else []), layers.Dense(3, "softmax")])


def assert_step_matches_keras(build, loss, x, y, sample_weight=None):
    model, plain_model = compile_regularized(build(), [], loss=loss), build()
    plain_model.compile(keras.optimizers.SGD(0.1), loss, run_eagerly=True)
    expected_loss = plain_model.train_on_batch(x, y, sample_weight)
    assert model.train_on_batch(x, y, sample_weight) == pytest.approx(expected_loss, 1e-5)
    for actual, expected in zip(model.network.get_weights(), plain_model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", None])
@pytest.mark.parametrize("loss_class", LOSS_CLASSES, ids=lambda cls: cls.__name__)
def test_builtin_loss_matches_keras(loss_class, reduction):
    takes_indices = loss_class.__name__.startswith(("Sparse", "Circle", "CategoricalGeneralized"))
    y = np.array([[1, 2]] * 6) if loss_class is losses.CTC else LABELS if takes_indices else ONE_HOT
    for sample_weight in (None, SAMPLE_WEIGHTS):
        loss = loss_class(reduction=reduction)
        assert_step_matches_keras(lambda: build_classifier(loss_class is not losses.CTC), loss, X, y, sample_weight)


class ColumnWeightedError(losses.MeanSquaredError):
    def call(self, y_true, y_pred):
        return super().call(y_true * np.float32([1, 2, 3]), y_pred * np.float32([1, 2, 3]))


def compute_batch_rmse(y_true, y_pred):
    return keras.ops.sqrt(keras.ops.mean(keras.ops.square(y_true - y_pred)))


@pytest.mark.parametrize("loss", [ColumnWeightedError(), compute_batch_rmse, losses.Dice(axis=1)])
@pytest.mark.parametrize("sample_weight", [None, SAMPLE_WEIGHTS])
def test_custom_loss_matches_keras(loss, sample_weight):
    assert_step_matches_keras(build_classifier, loss, X, ONE_HOT, sample_weight)


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.parametrize(
    "loss", [losses.Dice(), losses.Dice(reduction="sum"), losses.Tversky(0.3, axis=1), compute_batch_rmse]
)
def test_rows_with_missing_targets_are_excluded_from_a_batch_level_loss(loss, eager):
    network, is_present = build_classifier(), np.arange(6) % 3 > 0
    expected = float(loss(ONE_HOT[is_present], network(X[is_present])))
    model = compile_regularized(network, [], loss=loss, run_eagerly=eager)
    assert model.test_on_batch(X, np.where(is_present[:, None], ONE_HOT, np.nan)) == pytest.approx(expected, 1e-5)


def test_loss_that_overrides_dunder_call_is_rejected():
    class ScaledError(losses.MeanSquaredError):
        def __call__(self, *args, **kwargs):
            return 100 * super().__call__(*args, **kwargs)

    with pytest.raises(kr.KerasregError, match="overrides `__call__`"):
        compile_regularized(build_classifier(), [], loss=ScaledError()).fit(X, ONE_HOT, verbose=0)


class ScaledPredictions(keras.Sequential):
    def predict_step(self, data):
        return 100 * super().predict_step(data)


def test_overridden_predict_step_is_called():
    network = ScaledPredictions([keras.Input((4, 2)), layers.Dense(3), layers.Dense(1)])
    model = kr.regularize(network, [kr.L2()])
    np.testing.assert_allclose(model.predict(X, verbose=0), 100 * network(X), rtol=1e-5)
    np.testing.assert_allclose(model.predict_on_batch(X), 100 * network(X), rtol=1e-5)


def test_overridden_predict_step_is_rejected_with_a_technique_that_changes_predictions():
    network = ScaledPredictions([keras.Input((2,)), layers.Dense(3, "relu"), layers.Dense(1)])
    with pytest.raises(kr.KerasregError, match="overrides `predict_step`"):
        kr.regularize(network, [kr.DropConnect(inference="relu")])


@pytest.mark.parametrize("method", ["fit", "evaluate", "train_on_batch", "test_step", "make_train_function"])
def test_overridden_training_method_is_rejected(method):
    subclass = type("Subclass", (keras.Sequential,), {method: lambda self: None})
    with pytest.raises(kr.KerasregError, match=f"overrides `{method}`"):
        kr.regularize(subclass([keras.Input((2,)), layers.Dense(1)]))


def build_tagger(*hidden_layers):
    keras.utils.set_random_seed(0)
    input_layers = [keras.Input((4,), dtype="int32"), layers.Embedding(4, 3, mask_zero=True)]
    return keras.Sequential([*input_layers, *hidden_layers, layers.Dense(4, dtype="float32")])


def test_masked_loss_matches_keras():
    assert_step_matches_keras(build_tagger, create_sparse_loss(), TOKENS, TOKENS)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize(
    "build_hidden",
    [
        lambda: [layers.GRU(3, return_sequences=True)],
        lambda: [layers.Bidirectional(layers.LSTM(2, return_sequences=True)), layers.Dropout(0.1)],
        lambda: [layers.SimpleRNN(3, return_sequences=True), layers.GRU(2, return_sequences=True, go_backwards=True)],
        lambda: [keras.Sequential([layers.TimeDistributed(layers.Dense(2))]), layers.BatchNormalization()],
    ],
)
def test_padding_after_a_recurrent_layer_is_excluded_from_losses_and_metrics(build_hidden, policy):
    keras.config.set_dtype_policy(policy)
    network = build_tagger(*build_hidden())
    model = compile_regularized(network, [], loss=create_sparse_loss(), metrics=["accuracy"])
    logits, labels = np.asarray(network(TOKENS))[TOKENS > 0], TOKENS[TOKENS > 0]
    expected = [float(create_sparse_loss()(labels, logits)), np.mean(logits.argmax(axis=1) == labels)]
    assert model.test_on_batch(TOKENS, TOKENS) == pytest.approx(expected, 1e-5)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_layers_after_a_recurrent_layer_compute_as_in_the_plain_network():
    def build_network():
        keras.utils.set_random_seed(0)
        return build_tagger(layers.GRU(3, return_sequences=True), layers.GlobalAveragePooling1D())

    assert_step_matches_keras(build_network, create_sparse_loss(), TOKENS, TOKENS[:, 0])


def build_image_task():
    keras_hub = pytest.importorskip("keras_hub")
    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.VGGBackbone([1], [2], image_shape=(4, 4, 3))
    converter = keras_hub.layers.ImageConverter(image_size=(4, 4), scale=1 / 255)
    preprocessor = keras_hub.models.ImageClassifierPreprocessor(converter)
    return keras_hub.models.ImageClassifier(backbone, 3, preprocessor), RNG.integers(256, size=(6, 8, 8, 3))


def build_text_task():
    keras_hub = pytest.importorskip("keras_hub")
    keras.utils.set_random_seed(0)
    tokenizer = keras_hub.models.BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"])
    preprocessor = keras_hub.models.BertTextClassifierPreprocessor(tokenizer, sequence_length=5)
    backbone = keras_hub.models.BertBackbone(7, 1, 1, 4, 4, dropout=0.0, max_sequence_length=5)
    texts = ["good", "bad", "good bad", "bad bad", "so good", "so"]
    return keras_hub.models.BertTextClassifier(backbone, 3, preprocessor, dropout=0.0), texts


@pytest.mark.parametrize("build", [build_image_task, build_text_task])
def test_keras_hub_task_preprocessing_matches_the_plain_task(build):
    (network, x), (plain_model, _) = build(), build()
    model = compile_regularized(network, [], loss=create_sparse_loss())
    plain_model.compile(keras.optimizers.SGD(0.1), create_sparse_loss(), run_eagerly=True)
    results = []
    for candidate in (model, plain_model):
        history = candidate.fit(x, LABELS, batch_size=4, shuffle=False, validation_data=(x, LABELS), verbose=0).history
        methods = (candidate.evaluate, candidate.train_on_batch, candidate.test_on_batch)
        scores = [method(x, LABELS, return_dict=True)["loss"] for method in methods]
        predictions = [candidate.predict(x, verbose=0), candidate.predict_on_batch(x)]
        results.append([*history["val_loss"], *scores, *np.ravel(predictions)])
    np.testing.assert_allclose(*results, atol=1e-5)
    assert_same_weights(network, plain_model, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["arrays", "dataset"])
def test_keras_hub_task_trains_on_strings_with_techniques(source):
    network, texts = build_text_task()
    model = compile_regularized(
        network, [kr.Dropout(0.1), kr.WeightDecay()], loss=create_sparse_loss(), run_eagerly=False
    )
    data = {"x": texts, "y": LABELS, "validation_split": 0.5, "class_weight": {0: 1.0, 1: 2.0, 2: 1.0}}
    if source == "dataset":
        dataset = pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices((texts, LABELS)).batch(3)
        data = {"x": dataset, "validation_data": dataset.skip(1), "shuffle": False}
    validation_loss = model.fit(**data, verbose=0).history["val_loss"][0]
    expected_loss = float(create_sparse_loss()(LABELS[3:], network.predict_on_batch(texts[3:])))
    assert validation_loss == pytest.approx(expected_loss, 1e-4)
