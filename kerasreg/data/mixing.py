"""`kr.data.mix`: labeled and unlabeled examples in every batch."""

import numbers
from collections.abc import Mapping

import numpy as np
from keras import tree

from kerasreg._backend import Nest
from kerasreg.core.mixed_inputs import CLIPS, NEIGHBORS, UNLABELED
from kerasreg.data import neighbors as graphs
from kerasreg.data import streams
from kerasreg.data.batch_sources import DataTuple, MixedBatches, Stream
from kerasreg.data.unlabeled_inputs import align_columns, check_compatible, load_clips, load_unlabeled
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_count


def mix(
    x: Nest = None,
    y: Nest = None,
    unlabeled: Nest = None,
    neighbors: Nest = None,
    clips: Nest = None,
    batch_size: int = 32,
    *,
    unlabeled_batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    sample_weight: Nest = None,
    tasks: Mapping[str, Nest] | None = None,
) -> MixedBatches:
    """Combine labeled and unlabeled data into batches. An epoch covers the longest source; the others repeat.

    Args:
        x: The labeled inputs, or a `tf.data` dataset of `(x, y)` or `(x, y, sample_weight)`.
        y: The targets of `x`.
        unlabeled: Inputs like `x`: arrays, a `tf.data` dataset, or the path of a directory of images.
        neighbors: Which examples are similar. An integer k: the k nearest neighbors. "labels": the examples of one
            class. Or a graph over the rows of `x` followed by those of `unlabeled`: an adjacency list (padded with
            -1), an edge list with two columns, or a SciPy sparse matrix.
        clips: A list of videos, each an array of frames, a video file or a directory of frames. Or the path of a
            directory of those.
        batch_size: The number of labeled examples in a batch.
        unlabeled_batch_size: The number of examples or pairs of each other source. Defaults to `batch_size`.
        steps_per_epoch: Overrides the length of an epoch.
        sample_weight: The weights of the labeled examples.
        tasks: Instead of `x` and `y`, an `(x, y)` or a dataset for each output. A batch has `batch_size` of each.

    Returns:
        Batches to pass as `x` to the `fit` of a regularized model.

    Raises:
        KerasregError: If the sources differ in shape or pixel range, or the graph or a clip is invalid.

    Example:
        >>> x, y = kr.data.load("fashion_sample").train
        >>> len(kr.data.mix(x[:100], y[:100], unlabeled=x[100:1600]))
        47
    """
    check_count("`batch_size`", batch_size)
    group_batch_size = batch_size if unlabeled_batch_size is None else unlabeled_batch_size
    group_batch_size = check_count("`unlabeled_batch_size`", group_batch_size)
    steps = None if steps_per_epoch is None else check_count("`steps_per_epoch`", steps_per_epoch)
    if (x is None) == (tasks is None) or (tasks is not None and not (y is None and sample_weight is None)):
        raise KerasregError("kr.data.mix takes either `x` and `y`, or `tasks`.")
    if tasks is None:
        labeled_stream, arrays = _stream_labeled_data(x, y, sample_weight, batch_size, "`x` and `y`", steps)
    elif neighbors is None:
        labeled_stream, arrays = _stream_tasks(tasks, batch_size, steps), None
    else:
        raise KerasregError("`neighbors` requires `x` and `y`, not `tasks`. Merge the tasks, with missing targets.")
    reference = tree.map_structure(lazy_arrays.sample_rows, arrays[0]) if arrays else labeled_stream.peek_batch()[0]
    groups, graph_nodes = {}, [arrays and arrays[0]]
    if streams.is_tf_dataset(unlabeled):
        groups[UNLABELED] = streams.stream_tf_dataset(unlabeled, group_batch_size, "`unlabeled`", steps)
        hint = "The dataset must yield inputs only, without `drop_remainder`."
        check_compatible(groups[UNLABELED].peek_batch(), reference, "The unlabeled inputs", hint)
        graph_nodes.append(None)
    elif unlabeled is not None:
        unlabeled = load_unlabeled(align_columns(unlabeled, x, "`unlabeled`"), reference)
        groups[UNLABELED] = streams.stream_arrays(unlabeled, group_batch_size)
        graph_nodes.append(unlabeled)
    has_neighbor_graph = not (isinstance(neighbors, str) or neighbors is None or neighbors is False)
    if isinstance(neighbors, str):
        groups[NEIGHBORS] = _stream_label_pairs(neighbors, arrays, group_batch_size)
    elif has_neighbor_graph:
        groups[NEIGHBORS] = _stream_graph_pairs(neighbors, graph_nodes, group_batch_size)
    if clips is not None:
        clips = load_clips(clips, reference)
        groups[CLIPS] = streams.stream_frame_pairs(clips, group_batch_size)
    arguments = {
        "labeled": arrays or tasks or x,
        "unlabeled": unlabeled,
        "neighbors": neighbors,
        "clips": clips,
        "batch_sizes": (batch_size, group_batch_size),
        "steps": steps,
    }
    return MixedBatches(labeled_stream, groups, arrays, steps, has_neighbor_graph, arguments)


def _stream_labeled_data(
    x: Nest, y: Nest, sample_weight: Nest, batch_size: int, description: str, steps: int | None
) -> tuple[Stream, DataTuple | None]:
    """Return the stream of labeled batches, and its arrays, or None if `x` is a `tf.data` dataset."""
    if streams.is_tf_dataset(x):
        has_targets = isinstance(x.element_spec, tuple) and len(x.element_spec) > 1
        if y is not None or sample_weight is not None or not has_targets:
            raise KerasregError("A labeled tf.data dataset must yield (x, y) or (x, y, sample_weight). Omit `y`.")
        return streams.stream_tf_dataset(x, batch_size, "The labeled dataset", steps), None
    if y is None:
        raise KerasregError("kr.data.mix requires the targets `y` of `x`. Pass other examples as `unlabeled`.")
    parts = [part for part in (x, y, sample_weight) if part is not None]
    arrays = tuple(lazy_arrays.convert_structure(part, description) for part in parts)
    if len(row_counts := set(map(lazy_arrays.count_rows, arrays))) > 1:
        raise KerasregError(f"{description} differ in their number of examples: {sorted(row_counts)}")
    if any(targets.dtype.kind not in "biuf" for targets in tree.flatten(arrays[1])):
        raise KerasregError(f"{description} must have numeric targets: class indices, with -1 or NaN if missing.")
    return streams.stream_arrays(arrays, batch_size), arrays


def _stream_tasks(tasks: Mapping[str, Nest], batch_size: int, steps: int | None) -> Stream:
    if not tasks:
        raise KerasregError("`tasks` is empty.")
    task_streams, first_inputs, reference = {}, None, None
    for name, data in tasks.items():
        if not streams.is_tf_dataset(data) and not (isinstance(data, tuple | list) and len(data) == 2):
            raise KerasregError(f"The task {name!r} requires a pair (x, y) or a tf.data dataset.")
        x, y = (data, None) if streams.is_tf_dataset(data) else data
        first_inputs = x if first_inputs is None else first_inputs
        x = align_columns(x, first_inputs, f"The task {name!r}")
        task_streams[name], _ = _stream_labeled_data(x, y, None, batch_size, f"The data of the task {name!r}", steps)
        inputs, _, *sample_weight = task_streams[name].peek_batch()
        reference = inputs if reference is None else reference
        check_compatible(inputs, reference, f"The inputs of the task {name!r}")
        if sample_weight:
            raise KerasregError(f"The task {name!r} has sample weights, which `tasks` does not support.")
    return streams.stream_tasks(task_streams)


def _stream_label_pairs(neighbors: str, arrays: DataTuple | None, batch_size: int) -> Stream:
    if neighbors != "labels":
        raise KerasregError(f"`neighbors` must be an integer, 'labels' or a graph. Received: {neighbors!r}")
    if arrays is None or tree.is_nested(arrays[1]):
        raise KerasregError("neighbors='labels' requires `x` and `y` as arrays, with one target.")
    return streams.stream_neighbor_pairs(arrays[0], graphs.build_label_graph(arrays[1]), batch_size)


def _stream_graph_pairs(neighbors: Nest, graph_nodes: list[Nest], batch_size: int) -> Stream:
    if any(inputs is None for inputs in graph_nodes):
        raise KerasregError("`neighbors` requires `x` and `unlabeled` as arrays, since a graph indexes their rows.")
    inputs = tree.map_structure(lambda *parts: lazy_arrays.ConcatenatedArray(parts), *graph_nodes)
    if not isinstance(neighbors, numbers.Integral):
        graph = graphs.parse_graph(neighbors, lazy_arrays.count_rows(inputs))
    elif tree.is_nested(inputs):
        raise KerasregError("With several inputs, pass the kr.data.nearest_neighbors of one of them as `neighbors`.")
    else:
        neighbor_count = graphs.DEFAULT_NEIGHBOR_COUNT if neighbors is True else int(neighbors)
        destinations = graphs.nearest_neighbors(inputs, neighbor_count).ravel()
        graph = graphs.build_edge_graph(np.arange(len(inputs)).repeat(neighbor_count), destinations, len(inputs))
    return streams.stream_neighbor_pairs(inputs, graph, batch_size)
