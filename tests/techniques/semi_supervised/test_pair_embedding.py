import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    build_passthrough_model,
    build_small_resnet,
    compile_regularized,
    create_sparse_loss,
    make_images,
    save_and_reload,
)
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_digits
from technique_helpers import PAIR_IDS, X1, X2, train_on_groups

import kerasreg as kr

X, Y = make_images()


@pytest.mark.parametrize(
    ("norm", "metric", "scale"), [("l1", "cityblock", 3), ("l2", "euclidean", 3**0.5), ("cosine", "cosine", 1)]
)
def test_penalty_is_the_mean_over_similar_pairs_plus_the_mean_over_dissimilar_pairs(norm, metric, scale):
    model = compile_regularized(build_passthrough_model((3,)), [kr.TemporalCoherence(2.0, "hidden", 1.5, norm)])
    # The first two pairs share a frame, so they do not form a negative pair.
    pair_ids = np.array([[0, 1], [1, 2], [7, 8], [20, 21]], "int32")
    distances, is_negative = cdist(X1, X2, metric) / scale, ~np.eye(4, dtype=bool)
    is_negative[0, 1] = is_negative[1, 0] = False
    expected = distances.diagonal().mean() + np.maximum(0, 1.5 - distances[is_negative]).mean()
    logs = train_on_groups(model, X1, clips=(X1, X2, pair_ids))
    assert (logs["temporal_coherence"], logs["loss"]) == pytest.approx((2 * expected, 0), abs=1e-5)


def test_output_embedding_of_a_classifier_uses_probabilities():
    model = compile_regularized(
        build_passthrough_model((3,)), [kr.NeighborEmbedding(1.0, "output", 0.0, "l1")], loss=create_sparse_loss()
    )
    expected = np.abs(softmax(X1, 1) - softmax(X2, 1)).sum(axis=1).mean()
    logs = train_on_groups(model, np.zeros(4), neighbors=(X1, X2, PAIR_IDS))
    assert logs["neighbor_embedding"] == pytest.approx(expected, rel=1e-5)


def test_projection_head_is_trained_and_saved_outside_the_network(tmp_path):
    network = build_small_resnet()
    parameter_count = network.count_params()
    model = compile_regularized(network, [kr.TemporalCoherence(layer="conv", head=5)], loss=create_sparse_loss())
    initial_kernel = model.techniques[0].get_weights()[0]
    model.fit(kr.data.mix(X, Y, clips=[X]), verbose=0)
    reloaded_kernel = save_and_reload(model, tmp_path).techniques[0].get_weights()[0]
    assert (initial_kernel.shape, network.count_params()) == ((2, 5), parameter_count)
    assert np.abs(reloaded_kernel - initial_kernel).max() > 1e-4
    np.testing.assert_array_equal(reloaded_kernel, model.techniques[0].get_weights()[0])


def test_u7_model_trained_on_pairs_exports_with_the_network_inputs(tmp_path):
    model = compile_regularized(
        build_small_resnet(), [kr.TemporalCoherence(layer="conv", head=3)], loss=create_sparse_loss()
    )
    model.fit(kr.data.mix(X, Y, clips=[X]), validation_data=(X, Y), verbose=0)
    model.export(str(tmp_path), verbose=False)
    saved_model = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(saved_model.serve(X), model.predict(X, verbose=0), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("width", [32, 512])
def test_default_neighbor_embedding_reduces_the_digits_error_at_any_width(width):
    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype("float32")

    def compute_error_rate(techniques, **mix_arguments):
        keras.utils.set_random_seed(0)
        model = compile_regularized(
            kr.models.mlp((64,), 10, (64, width)), techniques, keras.optimizers.Adam(0.003), create_sparse_loss(), False
        )
        model.fit(kr.data.mix(x[:30], y[:30], steps_per_epoch=500, **mix_arguments), verbose=0)
        return np.mean(np.argmax(model(x), axis=1) != y)

    assert compute_error_rate([kr.NeighborEmbedding()], unlabeled=x[30:], neighbors=10) < 0.75 * compute_error_rate([])
