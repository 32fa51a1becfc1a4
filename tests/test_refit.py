import numpy as np
import pytest
import tensorflow as tf
from helpers import build_linear_model, compile_regularized, compute_mse_gradient, get_kernel, make_regression_data
from keras import optimizers

import kerasreg as kr
from kerasreg.callbacks import EarlyStopping

X, Y = make_regression_data()


def build_model(learning_rate=0.1):
    return compile_regularized(build_linear_model(np.zeros(5)), [], optimizers.SGD(learning_rate))


def fit_with_early_stopping():
    """Return the callback of a `fit` with two steps in each epoch, whose best check is after step 4."""
    weights = np.zeros(5)
    for _ in range(4):
        weights = weights - 0.1 * compute_mse_gradient(X, Y, weights)
    model, stopping = build_model(), EarlyStopping(patience=1)
    x, y = np.tile(X, (2, 1)), np.tile(Y, (2, 1))
    model.fit(x, y, len(X), 20, 0, [stopping], validation_data=(X, X @ weights), shuffle=False)
    return stopping


@pytest.mark.parametrize(("same", "step_count"), [("epochs", 6), ("steps", 4)])
@pytest.mark.parametrize("as_datasets", [False, True])
def test_retrain_matches_the_duration_on_all_data(same, step_count, as_datasets):
    stopping = fit_with_early_stopping()
    train, validation = (np.tile(X, (2, 1)), np.tile(Y, (2, 1))), (X, -Y)
    options = {"batch_size": len(X), "shuffle": False}
    if as_datasets:
        train, validation = (tf.data.Dataset.from_tensor_slices(data).batch(len(X)) for data in (train, validation))
        options = {}
    model = kr.refit.retrain(build_model, train, validation, stopping, same, verbose=0, **options)
    expected = np.zeros(5)
    for y in [Y, Y, -Y, Y, Y, -Y][:step_count]:
        expected = expected - 0.1 * compute_mse_gradient(X, y, expected)
    np.testing.assert_allclose(get_kernel(model), expected, atol=1e-5)


def test_keep_training_stops_when_the_validation_loss_reaches_the_training_loss():
    train, validation = (X[:32], Y[:32]), (2 * X[32:], 2 * Y[32:])
    model = build_model(learning_rate=0.02)
    weights, epoch_count = np.zeros(5), 0
    x, y = (np.concatenate(pair) for pair in zip(train, validation, strict=True))
    while np.mean((validation[0] @ weights - validation[1].ravel()) ** 2) > np.mean(train[1] ** 2):
        weights, epoch_count = weights - 0.02 * compute_mse_gradient(x, y, weights), epoch_count + 1
    history = kr.refit.keep_training(model, train, validation, batch_size=64, verbose=0)
    assert 1 < len(history.epoch) == epoch_count < 20


def test_keep_training_warns_after_max_epochs():
    model = build_model(learning_rate=0.02)
    with pytest.warns(UserWarning, match="in 2 more epochs"):
        kr.refit.keep_training(model, (X, Y), (X, Y + 100), max_epochs=2, verbose=0)
