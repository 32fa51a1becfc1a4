"""The pure `train_step` matches the stateful step on the model's variables."""

import functools

import keras
import numpy as np
import pytest
from helpers import build_small_resnet, compile_regularized, compute_max_difference, create_sparse_loss, make_images

import kerasreg as kr
from kerasreg._backend import backend
from kerasreg.core.state import get_state_variables, load_state_dict, state_dict
from kerasreg.training.pure_step import create_train_state, train_step

BATCH = keras.tree.map_structure(keras.ops.convert_to_tensor, make_images())
IS_JAX = keras.config.backend() == "jax"


def build_model(optimizer=None):
    techniques = [
        kr.Dropout(0.3),
        kr.L1(0.01),
        kr.MaxNorm(0.5),
        kr.SAM(),
        kr.WeightAveraging(),
        kr.Noise(where="input"),
    ]
    optimizer = optimizer or keras.optimizers.Adam(0.01, epsilon=1e-3)
    return compile_regularized(build_small_resnet(), techniques, optimizer, create_sparse_loss(), metrics=["accuracy"])


def flatten_values(tree):
    return [np.asarray(keras.ops.convert_to_numpy(value), "float64") for value in keras.tree.flatten(tree)]


@pytest.mark.parametrize("build_optimizer", [lambda: None, lambda: keras.optimizers.SGD(0.1, 0.9, weight_decay=0.1)])
def test_compiled_pure_steps_equal_train_on_batch(build_optimizer):
    model = build_model(build_optimizer())
    state, hyperparameters = create_train_state(model, BATCH)
    compile_function = pytest.importorskip("jax").jit if IS_JAX else backend.compile_function
    step = compile_function(functools.partial(train_step, model))
    for _ in range(2):
        state, _ = step(state, hyperparameters, BATCH)
    for _ in range(2):
        model.train_on_batch(*BATCH)
    # `train_on_batch` resets the metrics.
    actual, expected = (flatten_values(tree._replace(metrics=[])) for tree in (state, get_state_variables(model)))
    assert compute_max_difference(actual, expected) < 1e-5


def test_pure_step_leaves_the_model_unchanged():
    model = build_model()
    state, hyperparameters = create_train_state(model, BATCH)
    expected = flatten_values(state)
    train_step(model, state, hyperparameters, BATCH)
    assert compute_max_difference(flatten_values(get_state_variables(model)), expected) == 0


def test_pure_step_reads_its_hyperparameter_argument():
    model = compile_regularized(build_small_resnet(), [kr.L2(1.0)], loss=create_sparse_loss())
    state, (strength,) = create_train_state(model, BATCH)
    _, logs = train_step(model, state, [3 * strength], BATCH)
    assert float(logs["l2"]) == pytest.approx(3 * model.penalties()["l2"])


@pytest.mark.skipif(IS_JAX, reason="JAX supports conditional updates.")
def test_pure_step_rejects_gradient_accumulation_on_tensorflow():
    model = build_model(keras.optimizers.SGD(gradient_accumulation_steps=2))
    with pytest.raises(kr.KerasregError, match="gradient_accumulation_steps"):
        train_step(model, *create_train_state(model, BATCH), BATCH)


def test_load_state_dict_repeats_an_epoch():
    model = build_model()
    model.fit(*make_images(), batch_size=4, verbose=0)
    state, results = state_dict(model), []
    for _ in range(2):
        load_state_dict(model, state)
        model.fit(*make_images(), batch_size=4, verbose=0)
        results.append(flatten_values(state_dict(model)))
        model.techniques[0].rate = 0.9
    assert compute_max_difference(*results) == 0
