"""A Functional model as a flat graph, and queries for the default targets of techniques."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import keras
from keras import activations, layers

from kerasreg import _keras_compat as compat
from kerasreg.graph.kernels import collect_kernels, has_trainable_kernel
from kerasreg.graph.traversal import is_normalization

ACTIVATION_LAYERS = (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.ELU)


@dataclass(eq=False)
class Node:
    """One call of a layer or operation.

    Attributes:
        layer: The layer or operation.
        shape: The shape of its first output.
        sources: The nodes whose outputs it consumes.
        consumers: The nodes that consume its outputs.
        next_kernel_nodes: The nearest downstream nodes that have kernels.
        is_output: Whether it produces a model output.
        reaches_output: Whether a path leads to a model output through no further kernel.
        has_kernel: Whether the layer or a sublayer has a kernel.
        is_trainable: Whether one of those kernels is trainable.
        follows_kernel: Whether a kernel is at or upstream of the node.
        follows_trainable_kernel: Whether a trainable kernel is at or upstream of the node.
        is_frozen: Whether the output comes from frozen kernels, with no trainable kernel after them.
    """

    layer: keras.Operation
    shape: tuple[int | None, ...]
    sources: list["Node"] = field(default_factory=list, repr=False)
    consumers: list["Node"] = field(default_factory=list, repr=False)
    next_kernel_nodes: set["Node"] = field(default_factory=set, repr=False)
    is_output: bool = False
    reaches_output: bool = False

    def __post_init__(self) -> None:
        self.has_kernel = bool(collect_kernels([self.layer]))
        self.follows_kernel: bool = self.has_kernel or any(source.follows_kernel for source in self.sources)
        self.is_trainable = has_trainable_kernel(self.layer)
        self.follows_trainable_kernel: bool = self.is_trainable or any(
            source.follows_trainable_kernel for source in self.sources
        )
        # A concatenation is frozen if all its operands are, and any other merge, such as a residual sum, if one is.
        reduce_flags = all if type(self.layer).__name__ == "Concatenate" else any
        self.is_frozen: bool = (
            not self.is_trainable if self.has_kernel else reduce_flags(source.is_frozen for source in self.sources)
        )
        for source in self.sources:
            source.consumers.append(self)


class Graph:
    """The nodes of a Functional model in topological order, with nested models inlined.

    Attributes:
        inputs: The node of each flattened model input.
        nodes: All other nodes.
        outputs: The node of each flattened model output.
    """

    def __init__(self, model: keras.Model) -> None:
        self.inputs = [Node(compat.get_producer(tensor), tensor.shape) for tensor in model.inputs]
        self.nodes: list[Node] = []
        self.outputs = self._add_nodes(model, self.inputs)
        for node in self.outputs:
            node.is_output = node.reaches_output = True
        for node in reversed(self.inputs + self.nodes):
            for consumer in node.consumers:
                node.next_kernel_nodes |= {consumer} if consumer.has_kernel else consumer.next_kernel_nodes
                node.reaches_output |= consumer.reaches_output and not consumer.has_kernel

    def find_hidden_activations(self, is_eligible: Callable[[Node], bool]) -> list[Node]:
        """Return the eligible activations between kernels that a trainable layer reads.

        A frozen base contributes only its output features: the last eligible node before the trainable layers.
        """

        def is_base_output(node: Node) -> bool:
            return any(
                not consumer.is_frozen or (not is_eligible(consumer) and is_base_output(consumer))
                for consumer in node.consumers
            )

        def is_selected(node: Node) -> bool:
            is_consumer_trainable = [consumer.is_trainable for consumer in node.next_kernel_nodes]
            if node.is_frozen:
                return bool(is_consumer_trainable) and all(is_consumer_trainable) and is_base_output(node)
            return any(is_consumer_trainable) and (
                is_nonlinear(node.layer) or (node.has_kernel and _has_linear_path(node))
            )

        hidden_nodes = (node for node in self.nodes if node.follows_kernel and not node.reaches_output)
        return [node for node in hidden_nodes if is_eligible(node) and is_selected(node)]

    def find_first_kernel_layers(self) -> list[keras.Operation]:
        """Return the kernel layers that an input reaches with no other kernel layer in between."""
        first_nodes = {node for input_node in self.inputs for node in input_node.next_kernel_nodes}
        return get_unique_layers(node for node in self.nodes if node in first_nodes)

    def find_residual_branches(self) -> list[tuple[Node, Node]]:
        """Return each residual sum and the last node of its branch, which is the operand with more unshared kernels."""
        branches = []
        for node in self.nodes:
            if type(node.layer).__name__ != "Add" or len(node.sources) != 2:
                continue
            left_ancestors, right_ancestors = map(_find_ancestors, node.sources)
            left_count = sum(ancestor.has_kernel for ancestor in left_ancestors - right_ancestors)
            right_count = sum(ancestor.has_kernel for ancestor in right_ancestors - left_ancestors)
            branch = node.sources[1] if right_count > left_count else node.sources[0]
            if left_ancestors & right_ancestors and left_count != right_count and len(branch.consumers) == 1:
                branches.append((node, branch))
        return branches

    def _add_nodes(self, model: keras.Model, inputs: list[Node]) -> list[Node]:
        producers = {id(tensor): node for tensor, node in zip(model.inputs, inputs, strict=False)}
        for keras_node in compat.list_nodes(model):
            sources = [producers[id(tensor)] for tensor in keras_node.input_tensors if id(tensor) in producers]
            if nested_model := compat.get_functional(keras_node.operation):
                output_nodes = self._add_nodes(nested_model, sources)
            else:
                self.nodes.append(Node(keras_node.operation, keras_node.output_tensors[0].shape, sources))
                output_nodes = [self.nodes[-1]] * len(keras_node.output_tensors)
            producers.update(zip(map(id, keras_node.output_tensors), output_nodes, strict=True))
        return [producers[id(tensor)] for tensor in model.outputs]


def get_unique_layers(nodes: Iterable[Node]) -> list[keras.Operation]:
    return list({id(node.layer): node.layer for node in nodes}.values())


def is_nonlinear(layer: keras.Operation) -> bool:
    if isinstance(layer, layers.RNN | layers.Bidirectional):
        return True
    activation = getattr(layer, "activation", None)
    if activation is None:
        return isinstance(layer, ACTIVATION_LAYERS)
    return activation not in (activations.linear, activations.softmax)


def _has_linear_path(node: Node) -> bool:
    """Return whether a path from `node` to the next kernel has no activation or normalization layer."""
    return any(
        consumer.has_kernel
        or (not is_nonlinear(consumer.layer) and not is_normalization(consumer.layer) and _has_linear_path(consumer))
        for consumer in node.consumers
    )


def _find_ancestors(node: Node) -> set[Node]:
    """Return `node` and all nodes upstream of it."""
    ancestors, pending_nodes = {node}, [node]
    while pending_nodes:
        unvisited_nodes = set(pending_nodes.pop().sources) - ancestors
        ancestors |= unvisited_nodes
        pending_nodes.extend(unvisited_nodes)
    return ancestors
