"""The closed forms, compared with trained Keras models."""

import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, get_kernel, make_regression_data, train_full_batch
from hypothesis import given
from hypothesis import strategies as st
from keras import optimizers

import kerasreg as kr
from kerasreg import theory

X, Y = make_regression_data()
X = X * np.array([2, 1, 0.5, 0.2, 1], "float32")
HESSIAN, OPTIMUM = theory.least_squares(X, Y)


def train_kernel(x, y, techniques, steps=400, initial_kernel=None, learning_rate=0.1):
    network = build_linear_model(np.zeros(x.shape[1]) if initial_kernel is None else initial_kernel)
    model = compile_regularized(network, techniques, optimizers.SGD(learning_rate), run_eagerly=False)
    train_full_batch(model, x, y, steps)
    return get_kernel(model)


def test_l2_rescales_along_the_eigenvectors():
    np.testing.assert_allclose(train_kernel(X, Y, [kr.L2(0.2)]), theory.l2_optimum(HESSIAN, OPTIMUM, 0.2), atol=1e-3)


def test_l1_is_a_soft_threshold():
    x = (np.linalg.qr(X)[0] * np.array([8, 10, 6, 8, 12])).astype("float32")
    expected = theory.l1_optimum(*theory.least_squares(x, Y), 0.8)
    assert 0 < np.count_nonzero(expected) < 5
    np.testing.assert_allclose(train_kernel(x, Y, [kr.L1(0.8)]), expected, atol=1e-3)


def test_l1_optimum_rejects_a_non_diagonal_hessian():
    with pytest.raises(kr.KerasregError, match="diagonal"):
        theory.l1_optimum(HESSIAN, OPTIMUM, 0.8)


def test_gradient_descent_follows_the_early_stopping_path():
    model = compile_regularized(build_linear_model(np.zeros(5)), [], optimizers.SGD(0.05))
    for expected in theory.early_stopping_path(HESSIAN, OPTIMUM, 0.05, 10):
        np.testing.assert_allclose(get_kernel(model), expected, atol=1e-3)
        model.train_on_batch(X, Y)


def test_early_stopping_equals_its_equivalent_l2():
    x = X[:, :1]
    strength = theory.equivalent_l2(0.01, 10, eigenvalue=theory.least_squares(x, Y)[0].item())
    np.testing.assert_allclose(
        train_kernel(x, Y, [], steps=10, learning_rate=0.01),
        train_kernel(x, Y, [kr.L2(strength)], learning_rate=0.01),
        atol=1e-3,
    )


def test_equivalent_l2_defaults_to_the_small_eigenvalue_limit():
    assert theory.equivalent_l2(0.01, 10, eigenvalue=1e-4) == pytest.approx(theory.equivalent_l2(0.01, 10), rel=1e-3)


def test_effective_parameters_are_the_trace_of_the_trained_smoother():
    """With the identity as targets, the fitted values are the smoother matrix itself."""
    x, row_count = X[:12], 12
    model = compile_regularized(
        build_linear_model(np.zeros((5, row_count))), [kr.L2(0.2 / row_count)], optimizers.SGD(1.0), run_eagerly=False
    )
    train_full_batch(model, x, np.eye(row_count, dtype="float32"), 400)
    expected = theory.effective_parameters(theory.least_squares(x, Y[:row_count])[0], 0.2)
    assert np.trace(model(x)) == pytest.approx(expected, abs=1e-3)


def test_l2_splits_weight_evenly_between_equal_inputs():
    x = np.repeat(X[:, 1:2], 2, axis=1)
    weights = train_kernel(x, 3 * x[:, :1], [kr.L2(0.2)], initial_kernel=[2.0, -1.0])
    assert weights[0] == pytest.approx(weights[1], abs=1e-3)
    np.testing.assert_allclose(weights, theory.l2_optimum(*theory.least_squares(x, 3 * x[:, 0]), 0.2), atol=1e-3)


def test_input_dropout_is_ridge_regression_on_scaled_inputs():
    x, y = make_regression_data(feature_count=3)
    model = compile_regularized(build_linear_model(np.zeros(3)), [kr.Dropout(0.3, where="input")], run_eagerly=False)
    # A learning rate that decays as 1/t averages out the dropout noise.
    model.compile(optimizers.SGD(optimizers.schedules.InverseTimeDecay(0.4, 1, 0.7)), "mse")
    train_full_batch(model, np.tile(x, (500, 1)), np.tile(y, (500, 1)), 400)
    expected = theory.dropout_optimum(x, y, 0.3)
    assert np.abs(expected - theory.least_squares(x, y)[1]).max() > 0.1
    np.testing.assert_allclose(get_kernel(model), expected, atol=1e-3)


@given(st.integers(0, 999), st.floats(1e-3, 10))
def test_l2_optimum_solves_the_normal_equations(seed, strength):
    hessian, optimum = theory.least_squares(*make_regression_data(row_count=4, seed=seed))
    expected = np.linalg.solve(hessian + 2 * strength * np.eye(5), hessian @ optimum)
    np.testing.assert_allclose(theory.l2_optimum(hessian, optimum, strength), expected, atol=1e-8)
    assert 0 < theory.effective_parameters(hessian, strength) < theory.effective_parameters(hessian, 0) == 4
