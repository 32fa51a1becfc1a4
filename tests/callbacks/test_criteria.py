import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized
from keras import layers, metrics

import kerasreg as kr
from kerasreg.callbacks.criteria import infer_mode

ONES = np.ones((2, 1), "float32")


def build_plain_model(loss="mse", **options):
    model = build_linear_model([1.0])
    model.compile("sgd", loss, run_eagerly=True, **options)
    return model


class CustomLoss(keras.Loss):
    def call(self, targets, predictions):
        return predictions


def custom_accuracy(targets, predictions):
    return predictions


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("accuracy", "max"),
        ("mae", "min"),
        (metrics.LogCoshError(), "min"),
        (metrics.AUC(name="error"), "max"),
        (metrics.RootMeanSquaredError(name="accuracy"), "min"),
        (metrics.CosineSimilarity(), "max"),
        (keras.losses.CosineSimilarity(), "min"),
        (metrics.TruePositives(), "max"),
        (metrics.FalseNegatives(), "min"),
        (metrics.binary_accuracy, "max"),
        (keras.losses.binary_focal_crossentropy, "min"),
        (CustomLoss(), "min"),
        (custom_accuracy, None),
    ],
)
def test_infer_mode_uses_the_metric_object(metric, expected):
    model = build_plain_model(metrics=[metric])
    (key,) = model.test_on_batch(ONES, ONES, return_dict=True).keys() - {"loss"}
    assert infer_mode(key, model) == infer_mode(f"val_{key}", model) == expected


def test_infer_mode_does_not_depend_on_output_names():
    inputs = keras.Input((1,))
    network = keras.Model(inputs, [layers.Dense(1, name=name)(inputs) for name in ("error_code", "val_score")])
    model = compile_regularized(
        network,
        [kr.L2(0.1, name="accuracy_penalty")],
        loss=["mse", "mse"],
        metrics=[["accuracy"], [keras.losses.huber]],
        weighted_metrics=[["accuracy"], []],
    )
    logs = model.test_on_batch(ONES, [ONES, ONES], return_dict=True)
    expected = {
        **dict.fromkeys(["loss", "error_code_loss", "val_score_loss", "val_score_huber", "accuracy_penalty"], "min"),
        **dict.fromkeys(["error_code_accuracy", "error_code_weighted_accuracy"], "max"),
    }
    assert {key: infer_mode(key, model) for key in logs} == expected
    assert {key: infer_mode(f"val_{key}", model) for key in logs} == expected
