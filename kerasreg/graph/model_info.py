"""Structural queries on the model that techniques are bound to."""

import functools
import re
from collections.abc import Callable, Iterable

import keras
from keras import layers, ops
from keras.backend import is_float_dtype, is_int_dtype

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor, backend
from kerasreg.graph import interception
from kerasreg.graph.interception import LayerCall, LayerHook
from kerasreg.graph.kernels import collect_kernels, get_own_kernels
from kerasreg.graph.topology import Graph, get_unique_layers
from kerasreg.graph.traversal import LayerRef, Tree, is_builtin, list_layer_refs, list_layers
from kerasreg.utils.random import get_seed_states
from kerasreg_base.errors import KerasregError

_ID_CONSUMING_LAYERS = (layers.Embedding, layers.CategoryEncoding, layers.Hashing, layers.IntegerLookup)


class ModelInfo:
    """The structure of a built model. `Technique.bind` receives it, and hooks read it as `self.model_info`.

    Attributes:
        model: The network that was passed to `kr.regularize`.
        input_specs: A `KerasTensor` for each input, in the structure of the model's inputs.
        layer_refs: A `LayerRef` for the model and for each layer in it, at any depth, in preorder.
        masking_layers: The `keras.layers.Masking` layers.

    Example:
        >>> model = kr.regularize(kr.models.mlp((4,), 2), [kr.L2()])
        >>> model_info = model.techniques[0].model_info
        >>> [layer.name for layer in model_info.output_layers]
        ['logits']
    """

    def __init__(self, model: keras.Model, input_specs: Tree[keras.KerasTensor]) -> None:
        self.model = model
        self.input_specs = input_specs
        self.layer_refs = list_layer_refs(model)
        self.masking_layers = [layer for layer in list_layers(model) if isinstance(layer, layers.Masking)]
        self._refs_by_id = {id(layer_ref.layer): layer_ref for layer_ref in self.layer_refs}
        self._functional = compat.get_functional(model)
        self._traced_outputs: Tree[keras.KerasTensor] | None = None

    def get_layer_refs(self, model_layers: Iterable[keras.Operation]) -> list[LayerRef]:
        """Return the `LayerRef` of each of `model_layers`, which must belong to the model."""
        return [self._refs_by_id[id(layer)] for layer in model_layers]

    @property
    def selectable_layers(self) -> list[LayerRef]:
        """The layers that `where=` can match: all except the model itself, input layers and bare operations."""
        return [
            layer_ref
            for layer_ref in self.layer_refs[1:]
            if isinstance(layer_ref.layer, keras.Layer) and not isinstance(layer_ref.layer, layers.InputLayer)
        ]

    @property
    def hookable_layers(self) -> list[keras.Layer]:
        """The selectable layers, except the internal sublayers of built-in layers."""
        return [layer_ref.layer for layer_ref in self.selectable_layers if not layer_ref.is_internal]

    @functools.cached_property
    def graph(self) -> Graph | None:
        """The `Graph` of a Sequential or Functional model, or None for a subclassed model."""
        return Graph(self._functional) if self._functional else None

    def require_graph(self, technique_name: str, suggestion: str) -> Graph:
        """Return `graph`, which must not be None.

        Args:
            technique_name: The subject of the error message.
            suggestion: The last sentence of the error message, which tells the user what to do instead.

        Raises:
            KerasregError: If the model is subclassed.
        """
        if self.graph is None:
            raise KerasregError(
                f"{technique_name} requires a Sequential or Functional model to select its default layers. "
                f"Received: the subclassed model {self.model.name!r}. {suggestion}"
            )
        return self.graph

    @functools.cached_property
    def output_layers(self) -> list[keras.Operation]:
        """The kernel layers that reach a model output with no other kernel layer in between, and their sublayers."""
        if self.graph:
            last_nodes = (node for node in self.graph.nodes if node.has_kernel and node.reaches_output)
            last_layers = get_unique_layers(last_nodes)
            if all(is_builtin(layer) or not compat.list_sublayers(layer) for layer in last_layers):
                return [sublayer for layer in last_layers for sublayer in list_layers(layer)]
        return [sublayer for layer in self._trace_output_layers() for sublayer in list_layers(layer)]

    def find_hidden_kernel_layers(self) -> list[keras.Operation]:
        """Return the layers that own a kernel and are not among `output_layers`."""
        output_ids = set(map(id, self.output_layers))
        return [layer for layer in list_layers(self.model) if get_own_kernels(layer) and id(layer) not in output_ids]

    def flatten_inputs(self, inputs: Tree[Tensor]) -> list[Tensor]:
        """Return nested model inputs as a list of tensors, in the order of `input_names`."""
        if self._functional:
            return compat.standardize_inputs(self._functional, inputs)
        return [None if x is None else ops.convert_to_tensor(x) for x in keras.tree.flatten(inputs)]

    def pack_inputs(self, flat_inputs: list[Tensor], structure: Tree[Tensor]) -> Tree[Tensor]:
        """Invert `flatten_inputs`.

        Args:
            flat_inputs: One tensor for each input.
            structure: Nested inputs whose structure to copy, such as `batch.structure`.

        Returns:
            The inputs, in the structure that the model accepts.
        """
        return keras.tree.pack_sequence_as(self._functional.input if self._functional else structure, flat_inputs)

    def get_output_specs(self, inputs: Tree[Tensor]) -> Tree[keras.KerasTensor]:
        """Return a `KerasTensor` for each output. A subclassed model is traced once, with the first `inputs`."""
        if self._functional:
            outputs = self._functional.output
            # A Functional model returns a single output without its list.
            return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs
        if self._traced_outputs is None:
            self._traced_outputs = self.model.compute_output_spec(create_specs(inputs))
        return self._traced_outputs

    def compute_layer_output_shape(self, layer: keras.Operation) -> tuple[int | None, ...]:
        """Trace the model, and return the shape of the first output of `layer`, with None as the batch size.

        Raises:
            KerasregError: If the model never calls `layer`.
        """
        shapes = []

        def record_shape(output: Tensor) -> Tensor:
            shapes.append((None, *output.shape[1:]))
            return output

        self._trace_with_hooks(lambda _: [(layer, interception.create_output_hook(record_shape))], probe_count=1)
        if not shapes:
            raise KerasregError(f"The model never calls the layer {layer.name!r}.")
        return shapes[0]

    @property
    def has_random_layers(self) -> bool:
        """Whether the model has a layer with a seed generator, such as `keras.layers.Dropout`."""
        return bool(get_seed_states(self.model))

    @property
    def input_names(self) -> list[str]:
        """The name of each flattened input: its input layer's name or, in a subclassed model, its key or index."""
        if self.graph:
            return [node.layer.name for node in self.graph.inputs]
        return ["/".join(map(str, path)) or "input" for path, _ in keras.tree.flatten_with_path(self.input_specs)]

    @functools.cached_property
    def output_names(self) -> list[str]:
        """The name of each flattened output: its dict key, else its layer's name, else its index."""
        paths = [path for path, _ in keras.tree.flatten_with_path(self.get_output_specs(self.input_specs))]
        if self._functional and not any(isinstance(part, str) for path in paths for part in path):
            return list(self._functional.output_names)
        return ["_".join(map(str, path)) or "output" for path in paths]

    def find_continuous_inputs(self, inputs: list[Tensor]) -> list[int]:
        """Return the indices of the flattened `inputs` that are continuous features, rather than strings or ids."""
        return [index for index, x in enumerate(inputs) if x is not None and self._is_continuous(index, inputs)]

    def has_2d_consumer(self, index: int) -> bool:
        """Return whether a 2D layer, and no sequence layer, consumes the input `index` up to its first kernels."""
        consumers, pending_nodes = ([], list(self.graph.inputs[index].consumers)) if self.graph else ([self.model], [])
        while pending_nodes:
            node = pending_nodes.pop()
            if node.has_kernel:
                consumers.append(node.layer)
            # A sequence reshaped to (time, 1, channels) still has only one spatial axis.
            elif len(node.shape) != 4 or 1 not in node.shape[1:3]:
                consumers.append(node.layer)
                pending_nodes += node.consumers
        classes = {cls for consumer in consumers for layer in list_layers(consumer) for cls in type(layer).mro()}
        class_names = " ".join(cls.__name__ for cls in classes)
        return "2D" in class_names and not re.search(r"1D|\bRNN\b", class_names)

    def _is_continuous(self, index: int, inputs: list[Tensor]) -> bool:
        dtype = inputs[index].dtype
        if self.graph:
            node = self.graph.inputs[index]
            consumers = get_unique_layers([*node.consumers, *node.next_kernel_nodes])
            if not is_float_dtype(dtype) or any(isinstance(consumer, _ID_CONSUMING_LAYERS) for consumer in consumers):
                return False
        else:
            consumers = [self.model]
        if not any(
            isinstance(layer, _ID_CONSUMING_LAYERS) for consumer in consumers for layer in list_layers(consumer)
        ):
            return is_float_dtype(dtype) or is_int_dtype(dtype)
        # A nested layer consumes ids. Without an integer input, any input of rank 2 or less may contain them.
        has_integer_input = any(x is not None and is_int_dtype(x.dtype) for x in inputs)
        return is_float_dtype(dtype) and (has_integer_input or len(inputs[index].shape) > 2)

    def _trace_output_layers(self) -> list[keras.Operation]:
        """Replace the output of each kernel layer with a probe, and return the layers whose probes reach an output."""
        candidates = [layer for layer in self.hookable_layers if collect_kernels([layer]) and _is_innermost(layer)]

        def emit_probe(probe: Tensor, call: LayerCall, *args: object, **kwargs: object) -> Tree[Tensor]:
            outputs = call(*args, **kwargs)
            return keras.tree.map_structure(lambda x: ops.zeros_like(x) + ops.cast(probe, x.dtype), outputs)

        def create_hooks(probes: list[Tensor]) -> list[LayerHook]:
            layer_probes = zip(candidates, probes, strict=True)
            return [(layer, functools.partial(emit_probe, probe)) for layer, probe in layer_probes]

        connected_flags = self._trace_with_hooks(create_hooks, len(candidates))
        return [layer for layer, is_connected in zip(candidates, connected_flags, strict=True) if is_connected]

    def _trace_with_hooks(
        self, create_hooks: Callable[[list[Tensor]], list[LayerHook]], probe_count: int
    ) -> list[bool]:
        """Trace the model under `create_hooks(probes)`, and return whether each scalar probe reaches an output."""

        def call_model(inputs: Tree[Tensor], probes: list[Tensor]) -> Tree[Tensor]:
            with interception.override_variables([]), interception.apply_hooks(create_hooks(probes)):
                return self.model(inputs)

        return backend.find_connected_inputs(call_model, self.input_specs, probe_count)


def _is_innermost(layer: keras.Layer) -> bool:
    is_container = isinstance(layer, keras.Model) or not is_builtin(layer)
    return not (is_container and collect_kernels(compat.list_sublayers(layer)))


def get_input_specs(model: keras.Model) -> Tree[keras.KerasTensor] | None:
    """Return the input specs of a fully built model, or None if they must be inferred from the first batch."""
    if functional := compat.get_functional(model):
        return create_specs(functional.input)
    shapes = (model.get_build_config() or {}).get("input_shape")
    if not shapes or not all(layer.built for layer in list_layers(model) if isinstance(layer, keras.Layer)):
        return None
    return create_specs(keras.tree.map_shape_structure(keras.KerasTensor, shapes))


def create_specs(inputs: Tree[Tensor]) -> Tree[keras.KerasTensor]:
    """Return a `KerasTensor` for each of `inputs`, with None as the batch size."""

    def create_spec(tensor: Tensor) -> keras.KerasTensor | None:
        if tensor is None:
            return None
        if not isinstance(tensor, keras.KerasTensor):
            tensor = ops.convert_to_tensor(tensor)
        dtype = keras.backend.standardize_dtype(tensor.dtype)
        return keras.KerasTensor((None, *tensor.shape[1:]), "float32" if dtype == "float64" else dtype)

    return keras.tree.map_structure(create_spec, inputs)
