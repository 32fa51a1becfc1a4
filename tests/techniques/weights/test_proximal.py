"""Proximal steps of L1, L1L2 and GroupLasso, with scikit-learn as the reference."""

import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, get_kernel, train_full_batch
from keras import layers, optimizers
from keras.optimizers.schedules import CosineDecay
from sklearn import linear_model

import kerasreg as kr

STEP_COUNT = 600
OPTIMIZERS = {
    "sgd": lambda: optimizers.SGD(0.05),
    "momentum": lambda: optimizers.SGD(0.01, momentum=0.9),
    "nesterov, annealed": lambda: optimizers.SGD(CosineDecay(0.02, STEP_COUNT), momentum=0.9, nesterov=True),
    "adam": lambda: optimizers.Adam(0.03),
    "amsgrad": lambda: optimizers.Adam(0.05, amsgrad=True),
    "adamw": lambda: optimizers.AdamW(0.03),
    "adagrad": lambda: optimizers.Adagrad(0.3),
    "rmsprop": lambda: optimizers.RMSprop(CosineDecay(0.03, STEP_COUNT)),
}


def make_sparse_regression(output_count=1, noise_stddev=0.1):
    """Return inputs, targets and a linear model. Three of the twenty features are informative."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 20)).astype("float32")
    coefficients = np.zeros((20, output_count))
    coefficients[[2, 7, 11]] = np.array([[2.0], [-1.5], [0.8]]) * np.linspace(1, -0.5, output_count)
    y = (x @ coefficients + noise_stddev * rng.normal(size=(200, output_count))).astype("float32")
    return x, y, build_linear_model(rng.normal(scale=0.3, size=(20, output_count)))


def fit_lasso(x, y, strength):
    # scikit-learn halves the squared error.
    return linear_model.Lasso(strength / 2, fit_intercept=False, tol=1e-6).fit(x, y).coef_.ravel()


def assert_same_solution(model, expected, zero_count, atol=1e-2):
    np.testing.assert_allclose(get_kernel(model), expected, atol=atol)
    np.testing.assert_array_equal(get_kernel(model) == 0, expected == 0)
    assert np.count_nonzero(expected == 0) == zero_count


@pytest.mark.parametrize("optimizer_name", OPTIMIZERS)
def test_p4_l1_converges_to_the_lasso_solution(optimizer_name):
    x, y, network = make_sparse_regression()
    model = compile_regularized(network, [kr.L1(0.2)], OPTIMIZERS[optimizer_name](), run_eagerly=False)
    train_full_batch(model, x, y, STEP_COUNT)
    assert_same_solution(model, fit_lasso(x, y, 0.2), zero_count=17)


@pytest.mark.parametrize("optimizer_name", ["sgd", "adam"])
def test_l1l2_converges_to_the_elastic_net_solution(optimizer_name):
    x, y, network = make_sparse_regression()
    model = compile_regularized(network, [kr.L1L2(0.2, 0.1)], OPTIMIZERS[optimizer_name](), run_eagerly=False)
    train_full_batch(model, x, y, STEP_COUNT)
    elastic_net = linear_model.ElasticNet(0.2, l1_ratio=0.5, fit_intercept=False, tol=1e-6).fit(x, y)
    assert_same_solution(model, elastic_net.coef_.ravel(), zero_count=17)


@pytest.mark.parametrize("optimizer_name", ["sgd", "adam"])
def test_l2_converges_to_the_ridge_solution(optimizer_name):
    x, y, network = make_sparse_regression()
    model = compile_regularized(network, [kr.L2(0.3)], OPTIMIZERS[optimizer_name](), run_eagerly=False)
    train_full_batch(model, x, y, STEP_COUNT)
    assert_same_solution(
        model, linear_model.Ridge(0.3 * len(x), fit_intercept=False).fit(x, y).coef_.ravel(), zero_count=0
    )


@pytest.mark.parametrize(
    "make_optimizer", [lambda: optimizers.SGD(0.01), lambda: optimizers.Adam(0.01)], ids=["sgd", "adam"]
)
def test_p4_zeros_persist_under_minibatch_noise(make_optimizer):
    """The gradient of a single batch often exceeds the strength."""
    x, y, network = make_sparse_regression(noise_stddev=0.7)
    model = compile_regularized(network, [kr.L1(0.4)], make_optimizer(), run_eagerly=False)
    model.fit(x, y, batch_size=16, epochs=60, verbose=0)
    assert_same_solution(model, fit_lasso(x, y, 0.4), zero_count=17, atol=0.05)


@pytest.mark.parametrize("optimizer_name", ["sgd", "momentum", "adam"])
def test_group_lasso_on_inputs_converges_to_the_multi_task_lasso_solution(optimizer_name):
    x, y, network = make_sparse_regression(output_count=3)
    technique = kr.GroupLasso(0.1, groups="inputs")
    model = compile_regularized(network, [technique], OPTIMIZERS[optimizer_name](), run_eagerly=False)
    train_full_batch(model, x, y, STEP_COUNT)
    # Keras also averages over the three outputs.
    expected = linear_model.MultiTaskLasso(0.1 * 3 / 2, fit_intercept=False, tol=1e-6).fit(x, y).coef_.T
    assert_same_solution(model, expected.ravel(), zero_count=17 * 3)
    assert kr.surviving_inputs(model) == [2, 7, 11]


def test_group_lasso_zeroes_entire_filters_of_hidden_layers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 4, 4, 2)).astype("float32")
    conv = layers.Conv2D(12, 3, name="conv")
    network = keras.Sequential([keras.Input((4, 4, 2)), conv, layers.GlobalAveragePooling2D(), layers.Dense(1)])
    model = compile_regularized(network, [kr.GroupLasso(0.02)], optimizers.Adam(0.01), run_eagerly=False)
    train_full_batch(model, x, x[:, 1:3, 1:3, :1].mean(axis=(1, 2)), STEP_COUNT)
    is_zero = (conv.kernel.numpy() == 0).reshape(-1, 12)
    assert 6 <= is_zero.all(axis=0).sum() == is_zero.any(axis=0).sum() < 12
    assert model.placements() == {"group_lasso": ["conv"]}


def test_unused_embedding_rows_shrink_by_at_most_the_learning_rate():
    network = keras.Sequential(
        [keras.Input((1,), dtype="int32"), layers.Embedding(3, 2, embeddings_initializer="ones")]
    )
    compile_regularized(network, [kr.L1(0.1)], optimizers.Adam(0.01)).train_on_batch(
        np.zeros((1, 1), int), np.zeros((1, 1, 2))
    )
    np.testing.assert_allclose(network.get_weights()[0][1:], 0.99)


def test_exact_zeros_rejects_an_unsupported_optimizer():
    x, y, network = make_sparse_regression()
    with pytest.raises(kr.KerasregError, match=r"exact zeros with Lion.*exact_zeros=False"):
        compile_regularized(network, [kr.L1(0.1)], optimizers.Lion()).fit(x, y, verbose=0)


def test_differentiated_l1_accepts_an_unsupported_optimizer():
    x, y, network = make_sparse_regression()
    assert compile_regularized(network, [kr.L1(0.1, exact_zeros=False)], optimizers.Lion()).train_on_batch(x, y) > 0


ZERO_BATCH = np.zeros((2, 2), "float32"), np.zeros((2, 1), "float32")


def test_p5_proximal_step_runs_once_per_update_under_gradient_accumulation():
    model = compile_regularized(
        build_linear_model([1, 1]), [kr.L1(1.0)], optimizers.SGD(0.1, gradient_accumulation_steps=3), run_eagerly=False
    )
    trajectory = []
    for _ in range(6):
        model.train_on_batch(*ZERO_BATCH)
        trajectory.append(get_kernel(model)[0])
    np.testing.assert_allclose(trajectory, [1, 1, 0.9, 0.9, 0.9, 0.8], atol=1e-6)


def test_p5_proximal_step_is_skipped_when_loss_scaling_skips_the_update():
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.1))
    model = compile_regularized(build_linear_model([1, 1]), [kr.L1(1.0), kr.L2(0.5)], optimizer, run_eagerly=False)
    model.train_on_batch(np.full((2, 2), 1e30, "float32"), ZERO_BATCH[1])
    np.testing.assert_array_equal(get_kernel(model), 1)
    model.train_on_batch(*ZERO_BATCH)
    np.testing.assert_allclose(get_kernel(model), 0.8, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "has_weight_averaging"),
    [
        ({"use_ema": True, "ema_momentum": 0.9}, False),
        ({"use_ema": True, "ema_momentum": 0.9, "gradient_accumulation_steps": 2}, False),
        ({}, True),
    ],
)
def test_p5_zeros_persist_under_averaging(options, has_weight_averaging):
    x, y, network = make_sparse_regression()
    techniques = [kr.L1(0.2), kr.WeightAveraging(momentum=0.9)] if has_weight_averaging else [kr.L1(0.2)]
    model = compile_regularized(network, techniques, optimizers.SGD(0.1, **options), run_eagerly=False)
    model.fit(np.tile(x, (200, 1)), np.tile(y, (200, 1)), batch_size=200, shuffle=False, verbose=0)
    assert_same_solution(model, fit_lasso(x, y, 0.2), zero_count=17, atol=2e-3)


def test_p5_max_norm_is_satisfied_under_averaging():
    x, y, network = make_sparse_regression()
    model = compile_regularized(network, [kr.MaxNorm(0.5, where="out")], optimizers.SGD(0.1, use_ema=True))
    model.fit(x, y, batch_size=50, verbose=0)
    assert 0.4 < np.linalg.norm(get_kernel(model)) <= 0.5 + 1e-6
