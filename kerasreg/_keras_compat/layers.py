"""Layers, graph nodes and tensor metadata."""

from typing import Any

import keras
from keras.src.models.functional import Functional
from keras.src.ops.node import Node
from keras.src.utils.naming import to_snake_case

from kerasreg._backend import Nest, Tensor


def get_functional(layer: keras.Operation) -> keras.Model | None:
    """Return the Functional model that defines the computation of `layer`, if any."""
    if isinstance(layer, keras.Sequential) and type(layer).call is keras.Sequential.call:
        return layer._functional
    return layer if isinstance(layer, Functional) and type(layer).call is Functional.call else None


def list_nodes(model: keras.Model) -> list[Node]:
    """Return the nodes of a Functional model in execution order."""
    depths = sorted(model._nodes_by_depth, reverse=True)
    return [node for depth in depths for node in model._nodes_by_depth[depth] if not node.is_input]


def get_producer(tensor: keras.KerasTensor) -> keras.Operation:
    return tensor._keras_history.operation


def standardize_inputs(model: keras.Model, inputs: Nest) -> list[Tensor]:
    """Return `inputs` in the order, dtypes and ranks that a Functional model declares."""
    return model._standardize_inputs(inputs)


def list_sublayers(layer: keras.Operation) -> list[keras.Operation]:
    """Return the direct sublayers of `layer`, followed by the non-layer operations of a Functional model."""
    if isinstance(layer, Functional):
        return layer.layers + [op for op in layer.operations if not isinstance(op, keras.Layer)]
    if isinstance(layer, keras.Model):
        return list(layer.layers)
    return layer._flatten_layers(include_self=False, recursive=False) if isinstance(layer, keras.Layer) else []


def get_own_parameters(layer: keras.Operation) -> list[keras.Variable]:
    """Return the weights, excluding those of sublayers, that are trainable unless the layer is frozen."""
    return list(layer._trainable_variables) if isinstance(layer, keras.Layer) else []


def set_untracked(layer: keras.Layer, **values: object) -> None:
    """Set attributes whose layers and variables Keras must not track or save as part of `layer`."""
    vars(layer).update(values)


def get_added_losses(model: keras.Layer) -> list[Tensor]:
    """Return the last call's `add_loss` and activity terms, without the weights' regularizers."""
    return [loss for layer in model._flatten_layers() for loss in layer._get_own_losses()]


def get_saved_layer_name(layer: keras.Layer) -> str:
    """Return the name, in a weights file, of the first layer of this class in a model."""
    return to_snake_case(type(layer).__name__)


def expand_prediction(prediction: Tensor) -> Tensor:
    """Add an axis of size one, keeping the logits that Keras's losses read from a sigmoid's output."""
    expanded_prediction = keras.ops.expand_dims(prediction, -1)
    if hasattr(prediction, "_keras_logits"):
        expanded_prediction._keras_logits = keras.ops.expand_dims(prediction._keras_logits, -1)
    return expanded_prediction


def describe_connectivity(layer: keras.Operation) -> list[Any]:
    """Return the inputs, each node's operation, arguments and outputs, and the outputs. Empty without a graph."""
    model = get_functional(layer)
    if model is None:
        return []
    nodes = [(node.operation, node.arguments.args, node.arguments.kwargs, node.outputs) for node in list_nodes(model)]
    return [model._inputs_struct, nodes, model._outputs_struct]
