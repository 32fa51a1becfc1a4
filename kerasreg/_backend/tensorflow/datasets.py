"""Uses of the private names of `tf.data`, to describe a pipeline whose output differs between iterations."""

import re
from collections.abc import Sequence

import tensorflow as tf
from tensorflow.python.ops import script_ops

type TFDataset = tf.data.Dataset

type Nodes = Sequence[tf.compat.v1.NodeDef]

_RANDOM_OPERATION = re.compile(r"Random|Shuffle|Multinomial|TruncatedNormal|SampleDistorted|Rng")
_IGNORED_OPERATION_ATTRIBUTES = {"seed", "seed2", "shared_name", "metadata", "token"}
_IGNORED_STAGE_ATTRIBUTES = {"_seed", "_seed2", "_num_parallel_calls"}


def get_input_datasets(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    return list(dataset._inputs())


def list_stages(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Return `dataset` and every dataset upstream of it."""
    return [dataset, *(stage for source in dataset._inputs() for stage in list_stages(source))]


def join_operation_types(stage: tf.data.Dataset) -> str:
    """Return the class name of `stage` and the operation types in its functions, separated by spaces."""
    return " ".join([type(stage).__name__, *(node.op for nodes in _list_graphs(stage) for node in nodes)])


def is_infinite_stage(stage: tf.data.Dataset) -> bool:
    return bool(stage.cardinality() == tf.data.INFINITE_CARDINALITY)


def is_random_stage(stage: tf.data.Dataset) -> bool:
    """Return whether `stage` draws random numbers on each iteration, or has no deterministic order."""
    if hasattr(stage, "_reshuffle_each_iteration"):
        return bool(stage._reshuffle_each_iteration)
    is_unordered = getattr(stage, "_deterministic", None) == "false" or stage.options().deterministic is False
    return is_unordered or bool(_RANDOM_OPERATION.search(join_operation_types(stage)))


def describe_stage(stage: tf.data.Dataset) -> list[object]:
    """Return the arguments, functions and captured values of `stage`, without random seeds and generated names."""
    arguments = [
        value
        for name, value in vars(stage).items()
        if tf.is_tensor(value)
        and value.dtype not in (tf.variant, tf.resource)
        and name not in _IGNORED_STAGE_ATTRIBUTES
    ]
    captures = [
        _read_capture(wrapper.function.graph, *capture)
        for wrapper in stage._functions()
        for capture in wrapper.function.graph.captures
    ]
    return [type(stage).__name__, arguments, captures, [_describe_graph(nodes) for nodes in _list_graphs(stage)]]


def _list_graphs(stage: tf.data.Dataset) -> list[Nodes]:
    """Return the nodes of each function of `stage` and of the functions that it calls, in order of creation."""
    graphs = []
    for wrapper in stage._functions():
        graph = wrapper.function.graph.as_graph_def()
        callees = sorted(graph.library.function, key=lambda function: _parse_name_counter(function.signature.name))
        graphs += [graph.node, *(function.node_def for function in callees)]
    return graphs


def _parse_name_counter(name: str) -> int:
    """Return the counter that TensorFlow appends to a function name, or -1 if there is none."""
    return int(match[0]) if (match := re.search(r"\d+$", name)) else -1


def _describe_graph(nodes: Nodes) -> list[object]:
    index_by_name = {node.name: index for index, node in enumerate(nodes)}
    description: list[object] = []
    for node in nodes:
        inputs = [(index_by_name.get(name), port) for name, _, port in (edge.partition(":") for edge in node.input)]
        attributes = {
            name: value.SerializeToString(deterministic=True)
            for name, value in sorted(node.attr.items())
            if not (name.startswith("_") or name in _IGNORED_OPERATION_ATTRIBUTES or value.func.name or value.list.func)
        }
        function = script_ops._py_funcs._funcs[node.attr["token"].s.decode()] if "token" in node.attr else None
        description.append((node.op, inputs, attributes, getattr(function, "_func", function)))
    return description


def _read_capture(graph: tf.Graph, tensor: tf.Tensor, placeholder: tf.Tensor) -> object:
    """Return the value of a captured tensor, variable or lookup table; None for the state of a random generator."""
    if tensor.dtype != tf.resource:
        return tensor
    for variable in graph.variables:
        if variable.handle is tensor:
            return None if re.search("seed_generator|StateVar", variable.name) else variable.numpy()
    for operation in placeholder.consumers():
        if operation.type == "LookupTableFindV2":
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=tensor, Tkeys=operation.get_attr("Tin"), Tvalues=operation.get_attr("Tout")
            )
            return sorted(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True))
    raise TypeError("A function of the dataset captures a resource that cannot be read.")
