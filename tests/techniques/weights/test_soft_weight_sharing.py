import keras
import numpy as np
import pytest
from helpers import (
    assert_same_weights,
    build_linear_model,
    compile_regularized,
    compute_mse_gradient,
    create_sparse_loss,
    get_kernel,
    make_regression_data,
    save_and_reload,
    train_full_batch,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import optimizers
from scipy import stats
from technique_helpers import INITIAL_KERNEL

import kerasreg as kr
from kerasreg.techniques.weights import soft_weight_sharing


def get_mixture(technique):
    return [np.asarray(parameter) for parameter in technique.mixture()]


@pytest.mark.parametrize("zero_proportion", [0.9, None])
def test_penalty_and_step_match_numpy(zero_proportion):
    x, y = make_regression_data()
    technique = kr.SoftWeightSharing(0.1, components=4, zero_proportion=zero_proportion, narrowing=0)
    model = compile_regularized(build_linear_model(INITIAL_KERNEL), [technique])
    means, stddevs, proportions = get_mixture(technique)
    assert proportions.sum() == pytest.approx(1)
    densities = proportions * stats.norm.pdf(INITIAL_KERNEL[:, None], means, stddevs)
    logs = model.train_on_batch(x, y, return_dict=True)
    assert logs["soft_weight_sharing"] == pytest.approx(-0.1 * np.log(densities.sum(axis=1)).sum(), rel=1e-5)
    penalty_gradient = (densities * (INITIAL_KERNEL[:, None] - means) / stddevs**2).sum(axis=1) / densities.sum(axis=1)
    gradient = compute_mse_gradient(x, y, INITIAL_KERNEL) + 0.1 * penalty_gradient
    np.testing.assert_allclose(get_kernel(model), INITIAL_KERNEL - 0.1 * gradient, atol=1e-5)


@pytest.mark.slow
def test_snap_preserves_accuracy_and_reduces_the_file_size(tmp_path):
    data = kr.data.load("fashion_sample", size=10)
    network = kr.models.mlp((10, 10, 1), 10, hidden=(100,))
    for techniques, step_count in (([], 200), ([kr.SoftWeightSharing(1e-5)], 500)):
        model = compile_regularized(
            network, techniques, optimizers.Adam(0.003), create_sparse_loss(), run_eagerly=False, metrics=["accuracy"]
        )
        train_full_batch(model, data.train[0][:1000], data.train[1][:1000], step_count)
    accuracy = model.evaluate(*data.validation, verbose=0)[1]
    kr.compression.snap(model)
    assert model.evaluate(*data.validation, verbose=0)[1] > max(accuracy - 0.03, 0.75)
    assert kr.compression.save(model, tmp_path / "small.krz") < 4 * network.count_params() / 7


def test_interpolated_likelihood_matches_the_exact_step(monkeypatch):
    initial_kernel, results = np.random.default_rng(0).laplace(scale=0.1, size=(100, 90)), []
    for grid_size in (soft_weight_sharing._GRID_SIZE, 10**6):
        monkeypatch.setattr(soft_weight_sharing, "_GRID_SIZE", grid_size)
        model = compile_regularized(build_linear_model(initial_kernel), [kr.SoftWeightSharing(1e-4)])
        initial_weights = model.get_weights()
        logs = model.train_on_batch(np.zeros((1, 100)), np.zeros((1, 90)), return_dict=True)
        results.append([logs["soft_weight_sharing"], *map(np.subtract, model.get_weights(), initial_weights)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=5e-3 * np.abs(expected).max())


@pytest.mark.slow
def test_p10_mixture_is_learned_and_saved_and_the_weights_snap_to_it(tmp_path):
    rng = np.random.default_rng(0)
    true_kernel = rng.choice([0.0, 0.8, -0.5], size=(40, 10), p=[0.8, 0.1, 0.1])
    x = rng.normal(size=(200, 40)).astype("float32")
    y = (x @ true_kernel + 0.3 * rng.normal(size=(200, 10))).astype("float32")
    technique = kr.SoftWeightSharing(1e-4, components=3, zero_proportion=0.8)
    model = compile_regularized(
        build_linear_model(np.linalg.lstsq(x, y)[0]), [technique], optimizers.Adam(0.01), run_eagerly=False
    )
    train_full_batch(model, x, y, 500)
    means, _, proportions = get_mixture(technique)
    np.testing.assert_allclose(means, [0, -0.5, 0.8], atol=0.02)
    assert (means[0], proportions[0]) == (0, pytest.approx(0.8))
    np.testing.assert_array_equal(get_mixture(save_and_reload(model, tmp_path).techniques[0]), get_mixture(technique))
    kr.compression.snap(model)
    assert set(get_kernel(model)) == set(means)
    np.testing.assert_allclose(get_kernel(model), true_kernel.ravel(), atol=0.02)


def test_mixture_of_the_specification_is_that_of_its_model():
    technique = kr.SoftWeightSharing(0.1, components=4)
    model = compile_regularized(build_linear_model(INITIAL_KERNEL), [technique])
    initial_mixture = get_mixture(technique)
    model.train_on_batch(*make_regression_data())
    np.testing.assert_array_equal(get_mixture(technique), get_mixture(model.techniques[0]))
    assert not np.array_equal(get_mixture(technique), initial_mixture)


def test_snap_on_the_specification_quantizes_the_weights_of_its_model():
    technique = kr.SoftWeightSharing(components=3, zero_proportion=None)
    model = kr.regularize(build_linear_model([0.9, -0.2, 0.1, 1.0, -0.7]), [technique])
    technique.snap()
    np.testing.assert_allclose(get_kernel(model), [1, 0, 0, 1, -1], atol=1e-6)


@pytest.mark.parametrize("method_name", ["mixture", "snap"])
def test_state_methods_require_a_model(method_name):
    with pytest.raises(kr.KerasregError, match=r"kr\.regularize"):
        getattr(kr.SoftWeightSharing(), method_name)()


def test_compressed_size_is_near_the_entropy(tmp_path):
    network = kr.models.mlp((784,), 10, hidden=(300,))
    probabilities = np.array([0.96] + [0.005] * 8)
    rng = np.random.default_rng(0)
    for layer in (network.get_layer("dense1"), network.get_layer("logits")):
        layer.kernel.assign(rng.choice(np.linspace(0, 1, 9), size=tuple(layer.kernel.shape), p=probabilities))
    file_size = kr.compression.save(network, tmp_path / "small.krz")
    assert file_size == (tmp_path / "small.krz").stat().st_size
    assert file_size < 1.25 * network.count_params() * stats.entropy(probabilities, base=2) / 8
    assert_same_weights(kr.compression.load(tmp_path / "small.krz"), network, atol=0)


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([0.0, 0.001, 0.5, 1.0]), st.sampled_from([1, 7]))
def test_compression_is_lossless(tmp_path_factory, seed, density, decimals):
    rng = np.random.default_rng(seed)
    network = build_linear_model(rng.normal(size=(60, 50)).round(decimals) * (rng.random((60, 50)) < density))
    path = tmp_path_factory.mktemp("compressed") / "file.krz"
    kr.compression.save(network, path)
    assert_same_weights(kr.compression.load(path), network, atol=0)


def test_compression_load_rejects_a_truncated_file(tmp_path):
    path = tmp_path / "small.krz"
    kr.compression.save(build_linear_model(INITIAL_KERNEL), path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(kr.KerasregError, match="corrupt"):
        kr.compression.load(path)


def test_compression_snap_requires_soft_weight_sharing():
    with pytest.raises(kr.KerasregError, match="SoftWeightSharing"):
        kr.compression.snap(keras.Sequential())
