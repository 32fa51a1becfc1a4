"""Infinite, shuffled streams of batches, one for each kind of data that `mix` combines."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from numpy.random import Generator

from kerasreg._backend import Nest
from kerasreg.data.batch_sources import Stream
from kerasreg.data.neighbors import NeighborGraph
from kerasreg.utils.lazy_arrays import ConcatenatedArray, count_rows, take_rows
from kerasreg_base.errors import KerasregError

_INFINITE_CARDINALITY = -1


def is_tf_dataset(data: object) -> bool:
    return hasattr(data, "element_spec")


def stream_arrays(arrays: Nest, batch_size: int) -> Stream:
    return _stream_rows(count_rows(arrays), batch_size, lambda indices, _: take_rows(arrays, indices))


def stream_neighbor_pairs(arrays: Nest, graph: NeighborGraph, batch_size: int) -> Stream:
    def read_pairs(indices: np.ndarray, rng: Generator) -> Nest:
        endpoints = graph.sample_pairs(indices, rng)
        group_ids = graph.group_ids[np.stack(endpoints, axis=1)].astype("int32")
        return *(take_rows(arrays, rows) for rows in endpoints), group_ids

    return _stream_rows(len(graph.rows), batch_size, read_pairs)


def stream_frame_pairs(clips: Sequence[Nest], batch_size: int) -> Stream:
    """Return a stream of pairs of consecutive frames."""
    frames = ConcatenatedArray(clips)
    # A clip has one pair fewer than frames, so pair `n`, if it is in clip `c`, starts at frame `n + c`.
    cumulative_pair_counts = np.cumsum([len(clip) - 1 for clip in clips])

    def read_pairs(indices: np.ndarray, _: Generator) -> Nest:
        starts = indices + np.searchsorted(cumulative_pair_counts, indices, side="right")
        return frames[starts], frames[starts + 1], np.stack([starts, starts + 1], axis=1).astype("int32")

    return _stream_rows(int(cumulative_pair_counts[-1]), batch_size, read_pairs)


def stream_tf_dataset(dataset: Any, batch_size: int, description: str, steps: int | None) -> Stream:
    """Return a stream in the order of `dataset`. If its size is unknown, count it, up to `steps` batches if given."""
    is_infinite = dataset.cardinality() == _INFINITE_CARDINALITY
    if all(spec.shape.rank and spec.shape[0] is None for spec in keras.tree.flatten(dataset.element_spec)):
        dataset = dataset.unbatch()
    example_count = int(dataset.cardinality())
    if example_count < 0 and not is_infinite:
        example_count = int(dataset.take(steps * batch_size if steps else -1).reduce(0, lambda count, _: count + 1))
    if not example_count:
        raise KerasregError(f"{description} is empty.")
    batches = dataset.repeat().batch(batch_size if is_infinite else min(batch_size, example_count))
    batch_count = None if is_infinite else math.ceil(example_count / batch_size)
    return Stream(batch_count, lambda _: batches.as_numpy_iterator(), is_seeded=False)


def stream_tasks(streams: Mapping[str, Stream]) -> Stream:
    """Concatenate one batch of each task, with NaN as the targets of the other tasks."""

    def iterate_batches(rng: Generator) -> Iterator[Nest]:
        for batches in zip(*(stream.iterate_batches(rng) for stream in streams.values()), strict=True):
            task_indices = np.repeat(np.arange(len(batches)), [len(y) for _, y in batches])
            targets = {}
            for index, (name, (_, y)) in enumerate(zip(streams, batches, strict=True)):
                targets[name] = np.full((len(task_indices), *y.shape[1:]), np.nan, np.result_type(y, "float32"))
                targets[name][task_indices == index] = y
            yield keras.tree.map_structure(lambda *inputs: np.concatenate(inputs), *(x for x, _ in batches)), targets

    return Stream(max(filter(None, (stream.steps for stream in streams.values())), default=None), iterate_batches)


def _stream_rows(row_count: int, batch_size: int, read_rows: Callable[[np.ndarray, Generator], Nest]) -> Stream:
    batch_size = min(batch_size, row_count)

    def iterate_batches(rng: Generator) -> Iterator[Nest]:
        pending_indices = np.empty(0, int)
        while True:
            if len(pending_indices) < batch_size:
                pending_indices = np.concatenate([pending_indices, rng.permutation(row_count)])
            indices, pending_indices = pending_indices[:batch_size], pending_indices[batch_size:]
            yield read_rows(indices, rng)

    return Stream(math.ceil(row_count / batch_size), iterate_batches)
