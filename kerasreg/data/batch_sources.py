"""Sources of NumPy batches for `fit`, `evaluate` and `predict`."""

import abc
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kerasreg._backend import Nest
from kerasreg.core.mixed_inputs import LABELED
from kerasreg.utils import lazy_arrays

# `(x,)`, `(x, y)` or `(x, y, sample_weight)`.
type DataTuple = tuple[Nest, ...]

_DEFAULT_BATCH_SIZE = 32


class BatchSource(abc.ABC):
    """Batches whose order is a function of a seed.

    Attributes:
        steps: The number of batches in an epoch, or None if it is infinite.
        has_uniform_batch_size: Whether all batches have the same size.
    """

    steps: int | None
    has_uniform_batch_size: bool = True

    @abc.abstractmethod
    def iterate_epoch(self, seed: int) -> Iterator[DataTuple]:
        """Yield the batches of one epoch."""


class ArrayBatches(BatchSource):
    """Batches of arrays or lazy arrays, each read and transformed on demand."""

    def __init__(
        self,
        data: Sequence[Nest],
        batch_size: int | None,
        shuffle: bool,
        transform: Callable[[Nest], DataTuple] = tuple,
    ) -> None:
        self.arrays = tuple(part for part in data if part is not None)
        self._batch_size, self._shuffle, self._transform = batch_size or _DEFAULT_BATCH_SIZE, shuffle, transform
        self._row_count = lazy_arrays.count_rows(data[0])
        self.steps = math.ceil(self._row_count / self._batch_size)
        self.has_uniform_batch_size = not self._row_count % self._batch_size

    def iterate_epoch(self, seed: int) -> Iterator[DataTuple]:
        rng = np.random.default_rng(seed)
        row_order = rng.permutation(self._row_count) if self._shuffle else np.arange(self._row_count)
        for indices in np.split(row_order, range(self._batch_size, self._row_count, self._batch_size)):
            yield self._transform(lazy_arrays.take_rows(self.arrays, indices))


@dataclass(frozen=True)
class Stream:
    """Infinitely repeated batches of one group of a `MixedBatches`.

    Attributes:
        steps: The number of batches that cover the data once, or None if the data are infinite.
        iterate_batches: Returns the batches, in an order drawn from the generator.
        is_seeded: False for a `tf.data` dataset, which determines its own order.
    """

    steps: int | None
    iterate_batches: Callable[[np.random.Generator], Iterator[Nest]]
    is_seeded: bool = True

    def peek_batch(self) -> Nest:
        return next(self.iterate_batches(np.random.default_rng(0)))


class MixedBatches(BatchSource):
    """The result of `kr.data.mix`: batches of labeled and unlabeled examples. Iterating over it yields one epoch.

    Attributes:
        groups: The streams other than the labeled one, by the names in `mixed_inputs`.
        arrays: The labeled `(x, y)` or `(x, y, sample_weight)`, if they are arrays.
        steps: The number of batches in an epoch, which by default covers the longest finite stream.
        has_neighbor_graph: Whether pairs of neighbors are also drawn from the unlabeled examples.
        arguments: The loaded data and the settings of `kr.data.mix`. Stored fingerprints hash the keys and values.
    """

    def __init__(
        self,
        labeled_stream: Stream,
        groups: Mapping[str, Stream],
        arrays: DataTuple | None,
        steps: int | None,
        has_neighbor_graph: bool,
        arguments: Mapping[str, object],
    ) -> None:
        self.arguments = arguments
        self._streams = [labeled_stream, *groups.values()]
        self.groups, self.arrays, self.has_neighbor_graph = groups, arrays, has_neighbor_graph
        self.steps = steps or max(filter(None, (stream.steps for stream in self._streams)), default=None)

    def iterate_epoch(self, seed: int) -> Iterator[DataTuple]:
        # One generator for each stream, so that removing a group does not reorder the labeled examples.
        streams = enumerate(self._streams)
        iterators = [stream.iterate_batches(np.random.default_rng([seed, index])) for index, stream in streams]
        for labeled_batch, *group_batches in itertools.islice(zip(*iterators, strict=True), self.steps):
            yield {LABELED: labeled_batch[0]} | dict(zip(self.groups, group_batches, strict=True)), *labeled_batch[1:]

    def __iter__(self) -> Iterator[DataTuple]:
        return self.iterate_epoch(random.getrandbits(31))

    def __len__(self) -> int:
        if self.steps is None:
            raise TypeError("Batches from an infinite dataset have no length unless `steps_per_epoch` is set.")
        return self.steps

    def __repr__(self) -> str:
        return "<batches of kr.data.mix, which require the `fit` of a model from kr.regularize>"
