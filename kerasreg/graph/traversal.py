"""Recursive traversal of the layers of a model."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import keras

from kerasreg import _keras_compat as compat

# A value, or nested lists, tuples and dicts of values, as `keras.tree` accepts.
type Tree[T] = T | Sequence[Tree[T]] | Mapping[str, Tree[T]]


@dataclass(frozen=True, eq=False)
class LayerRef:
    """A reference to a layer or operation, with its location in the model.

    `Technique.layer_refs` lists the layers that a technique selected, and `ModelInfo.layer_refs` lists all.

    Attributes:
        layer: The layer or operation.
        path: The layer names from the model down, such as `"base/conv1"`. It is `""` for the model itself.
        address: The same path as child indices, such as `"0/1"`. Unlike generated layer names, it is
            stable across saving and loading.
        is_internal: Whether the layer is an implementation detail of a built-in layer, such as the cell of an LSTM.

    Example:
        >>> model = kr.regularize(kr.models.mlp((4,), 2), [kr.Dropout(0.1)])
        >>> [layer_ref.path for layer_ref in model.techniques[0].layer_refs]
        ['dense1', 'dense2']
    """

    layer: keras.Operation
    path: str
    address: str
    is_internal: bool


def list_layer_refs(model: keras.Operation) -> list[LayerRef]:
    """Return the model and its descendants in preorder. A shared layer appears once."""
    refs_by_id: dict[int, LayerRef] = {}
    for layer_ref in _iterate_layer_refs(LayerRef(model, "", "", is_internal=False)):
        refs_by_id.setdefault(id(layer_ref.layer), layer_ref)
    return list(refs_by_id.values())


def list_layers(layer: keras.Operation) -> list[keras.Operation]:
    return [layer_ref.layer for layer_ref in list_layer_refs(layer)]


def is_builtin(value: object) -> bool:
    """Return whether a function, or the class of an object, is defined in Keras or kerasreg."""
    return (value if inspect.isfunction(value) else type(value)).__module__.startswith(("keras.", "kerasreg."))


def is_normalization(layer: keras.Operation) -> bool:
    return any(base.__name__.endswith(("Normalization", "Norm")) for base in type(layer).__mro__)


def _iterate_layer_refs(layer_ref: LayerRef) -> Iterator[LayerRef]:
    yield layer_ref
    parent = layer_ref.layer
    is_internal = layer_ref.is_internal or (
        is_builtin(parent) and not isinstance(parent, keras.Model | keras.layers.Pipeline)
    )
    for index, child in enumerate(compat.list_sublayers(parent)):
        path, address = f"{layer_ref.path}/{child.name}", f"{layer_ref.address}/{index}"
        yield from _iterate_layer_refs(LayerRef(child, path.removeprefix("/"), address.removeprefix("/"), is_internal))
