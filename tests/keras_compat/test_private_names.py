"""The assumptions about Keras's private names. A failure identifies the one that a new Keras release broke."""

import re
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import build_linear_model, create_sparse_loss
from keras import layers

import kerasreg as kr
from kerasreg import _keras_compat as compat
from kerasreg._backend import backend
from kerasreg.graph import interception


def test_private_keras_and_tensorflow_imports_are_confined_to_their_packages():
    for path in Path(kr.__file__).parent.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        assert {"_keras_compat", "_backend"} & set(path.parts) or "keras.src" not in text, path
        assert path.parent.name == "tensorflow" or not re.search(r"import tensorflow\b", text), path


def test_nodes_are_listed_in_execution_order():
    layer_a, layer_b = layers.Dense(2), layers.Dense(2)
    model = compat.get_functional(keras.Sequential([keras.Input((2,)), layer_a, layer_b, layer_a]))
    assert [node.operation for node in compat.list_nodes(model)] == [layer_a, layer_b, layer_a]
    assert compat.get_producer(model.outputs[0]) is layer_a
    assert compat.get_functional(keras.Sequential([layer_a])) is None


def test_standardize_inputs_sets_the_order_dtype_and_rank():
    input_b, input_a = keras.Input((2, 1), name="b"), keras.Input((1,), dtype="int32", name="a")
    model = keras.Model([input_b, input_a], [input_b * 1, input_a * 1])
    flat_inputs = compat.standardize_inputs(model, {"a": np.ones((3, 1)), "b": np.ones((3, 2))})
    assert [(x.shape, x.dtype) for x in flat_inputs] == [((3, 2, 1), "float32"), ((3, 1), "int32")]


def test_a_frozen_layer_still_lists_its_parameters_but_not_its_statistics():
    norm_layer = layers.BatchNormalization(trainable=False)
    norm_layer.build((None, 2))
    assert [weight.name for weight in compat.get_own_parameters(norm_layer)] == ["gamma", "beta"]


def test_compiled_losses_and_metrics_map_to_their_outputs():
    inputs = keras.Input((2,))
    model = keras.Model(inputs, {"b": layers.Dense(3)(inputs), "a": layers.Dense(1)(inputs)})
    model.compile(loss={"b": create_sparse_loss(), "a": "mse"}, metrics={"b": ["accuracy"]})
    outputs, targets = model(np.ones((1, 2))), {"a": keras.ops.ones((1, 1)), "b": keras.ops.ones((1,))}
    losses = {path: loss for path, loss, _ in compat.get_compiled_losses(model, targets, outputs)}
    assert compat.get_wrapped_function(losses["a",]) is keras.losses.mean_squared_error
    assert compat.get_loss_option(losses["b",], "from_logits", None) is True
    compiled_metrics = compat.iterate_compiled_metrics(model, targets, outputs)
    assert [(index, metric.name) for index, metric, _ in compiled_metrics] == [(1, "accuracy")]
    assert len(compat.get_loss_trackers(model)[1]) == 2


def test_expand_prediction_preserves_sigmoid_logits():
    prediction = compat.expand_prediction(keras.activations.sigmoid(keras.ops.array([[-50.0]])))
    assert np.ravel(keras.losses.binary_crossentropy(np.ones((1, 1, 1)), prediction))[0] == pytest.approx(50)


def test_optimizer_slots_are_indexed_by_variable():
    variable, optimizer = keras.Variable([1.0]), keras.optimizers.Adam(0.0, beta_2=0.5, use_ema=True)
    optimizer.apply([keras.ops.array([2.0])], [variable])
    assert float(compat.get_optimizer_slot(optimizer, "velocities", variable)[0]) == 2.0
    assert float(compat.get_ema_variable(optimizer, variable)[0]) == 1.0


def test_hooks_are_thread_local_and_are_removed_after_an_error():
    model, x, other_thread_outputs = build_linear_model([1.0]), np.ones((1, 1)), []
    with (
        pytest.raises(KeyError),
        interception.apply_hooks([(model.layers[0], interception.create_output_hook(lambda y: 5 * y))]),
    ):
        thread = threading.Thread(target=lambda: other_thread_outputs.append(model(x)))
        thread.start()
        thread.join()
        assert (model(x), other_thread_outputs) == (5, [1])
        raise KeyError
    assert "call" not in vars(model.layers[0])


def test_xla_is_detected_while_tracing():
    assert [tf.function(backend.is_under_xla, jit_compile=jit)() for jit in (False, True)] == [False, True]
