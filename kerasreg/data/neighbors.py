"""Similarity graphs over examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError, format_names
from kerasreg_base.validation import check_choice, check_count

DEFAULT_NEIGHBOR_COUNT = 10
METRICS = ("auto", "cosine", "euclidean")
_PCA_SAMPLE_SIZE = _CHUNK_SIZE = 2**23  # In array elements, not rows.


def nearest_neighbors(
    x: ArrayLike | lazy_arrays.LazyArray, k: int = DEFAULT_NEIGHBOR_COUNT, components: int = 50, metric: str = "auto"
) -> np.ndarray:
    """Find the `k` nearest other rows of each row of `x`.

    Memory is linear in the number of rows, and time is quadratic.

    Args:
        x: Examples of any shape.
        k: The number of neighbors.
        components: Examples with more features are first projected onto this many principal components.
        metric: "cosine", "euclidean", or "auto": cosine after a projection and otherwise Euclidean.

    Returns:
        An integer array of row indices with shape `(len(x), k)`, nearest first.

    Raises:
        KerasregError: If an argument is invalid, `k >= len(x)`, or `x` has values that are not finite numbers.

    Example:
        >>> kr.data.nearest_neighbors([[0.0], [1.0], [5.0]], k=1).ravel().tolist()
        [1, 0, 1]
    """
    # Imported here, since importing scikit-learn takes a second.
    from sklearn.decomposition import PCA
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    array = lazy_arrays.convert_to_array(x)
    row_count, feature_count = len(array), int(np.prod(array.shape[1:]))
    check_choice("`metric`", metric, METRICS)
    if check_count("The number of neighbors", k) >= row_count:
        raise KerasregError(f"{k} neighbors require more than {k} examples. Received: {row_count} examples")
    is_projected = min(feature_count, row_count) > check_count("`components`", components)
    chunk_rows = np.array_split(np.arange(row_count), min(row_count, row_count * feature_count // _CHUNK_SIZE + 1))
    chunks = (_flatten_rows(array[rows]) for rows in chunk_rows)
    if is_projected:
        sample = lazy_arrays.sample_rows(array, max(_PCA_SAMPLE_SIZE, 4 * components * feature_count))
        pca = PCA(components, svd_solver="randomized", random_state=0).fit(_flatten_rows(sample))
        chunks = (pca.transform(chunk) for chunk in chunks)
    points = np.concatenate(list(chunks))
    if metric == "cosine" or (metric == "auto" and is_projected):
        points = normalize(points)
    return NearestNeighbors(n_neighbors=k).fit(points).kneighbors(return_distance=False)


def _flatten_rows(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise KerasregError("Nearest neighbor search requires finite numeric inputs. Pass a graph as `neighbors`.")
    return x.reshape(len(x), -1).astype("float32")


@dataclass(frozen=True)
class NeighborGraph:
    """Adjacency lists: the neighbors of `rows[n]` are `neighbors[starts[n] : starts[n] + counts[n]]`.

    Attributes:
        group_ids: A group id for every row. Rows in the same group are never used as a negative pair.
    """

    rows: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    neighbors: np.ndarray
    group_ids: np.ndarray

    def sample_pairs(self, indices: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return `rows[indices]` and a random neighbor of each."""
        return self.rows[indices], self.neighbors[self.starts[indices] + rng.integers(self.counts[indices])]


def build_edge_graph(sources: np.ndarray, destinations: np.ndarray, row_count: int) -> NeighborGraph:
    """Build a graph from directed edges, without self-loops."""
    edge_order = np.argsort(sources, kind="stable")
    edge_order = edge_order[sources[edge_order] != destinations[edge_order]]
    if not len(edge_order):
        raise KerasregError("`neighbors` must have an edge between two different examples.")
    rows, starts, counts = np.unique(sources[edge_order], return_index=True, return_counts=True)
    return NeighborGraph(rows, starts, counts, destinations[edge_order], np.arange(row_count))


def build_label_graph(targets: np.ndarray) -> NeighborGraph:
    """Build the graph that connects the examples of each class, without listing its quadratically many edges."""
    y = targets.reshape(len(targets), -1).astype("float64")
    labels = y[:, 0] if y.shape[1] == 1 else np.where(y.sum(axis=1) == 1, y.argmax(axis=1), np.nan)
    if set(np.unique(labels)) != {-1, 1}:
        labels = np.where(labels == -1, np.nan, labels)
    rows = np.flatnonzero(~np.isnan(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, starts, classes, counts = np.unique(labels[rows], return_index=True, return_inverse=True, return_counts=True)
    if (labels[rows] % 1).any() or not (counts > 1).any():
        raise KerasregError("`neighbors='labels'` requires class labels, and a class with at least two examples.")
    return NeighborGraph(rows, starts[classes], counts[classes], rows, np.nan_to_num(labels, nan=-1).astype(int))


def parse_graph(graph: Any, row_count: int) -> NeighborGraph:
    """Build a graph from adjacency lists (padded with -1), edges with shape (count, 2), or an adjacency matrix."""
    if hasattr(graph, "tocoo"):
        if graph.shape != (row_count, row_count):
            raise KerasregError(f"`neighbors` must have shape {(row_count, row_count)}. Received: shape={graph.shape}")
        sources, destinations = graph.nonzero()
        return build_edge_graph(sources, destinations, row_count)
    if isinstance(graph, list | tuple) and graph and all(np.ndim(row) == 1 for row in graph):
        max_length = max(map(len, graph))
        graph = [[*row, *[-1] * (max_length - len(row))] for row in graph]
    indices = np.asarray(graph)
    if indices.shape == (row_count, row_count) and row_count > 2 and np.isin(indices, (0, 1)).all():
        sources, destinations = indices.nonzero()
        return build_edge_graph(sources, destinations, row_count)
    if indices.ndim != 2 or indices.dtype.kind not in "iu" or (len(indices) != row_count and indices.shape[1] != 2):
        raise KerasregError(
            "`neighbors` must be an integer, 'labels', a sparse matrix, or an integer array with a row for each of the "
            f"{row_count} examples (those of `x`, then the unlabeled ones) or with edges in two columns. "
            f"Received: dtype={indices.dtype}, shape={indices.shape}"
        )
    indices, is_edge_list = indices.astype("int64"), len(indices) != row_count
    if len(invalid_indices := np.unique(indices[(indices >= row_count) | (indices < (0 if is_edge_list else -1))])):
        raise KerasregError(
            f"`neighbors` has the index {format_names(invalid_indices, 5)}, which is out of range: the examples are "
            f"0 to {row_count - 1}, those of `x` and then the unlabeled ones."
        )
    if is_edge_list:
        return build_edge_graph(indices.ravel(), indices[:, ::-1].ravel(), row_count)
    # If every row starts with its own index, both interpretations give the same pairs.
    if indices.shape[1] == 2 and (indices >= 0).all() and (indices[:, 0] != np.arange(row_count)).any():
        raise KerasregError(
            f"`neighbors`, with shape {indices.shape}, could be edges or two neighbors for each example. "
            "Repeat one edge if it lists edges, and otherwise add a column of -1."
        )
    return build_edge_graph(np.nonzero(indices >= 0)[0], indices[indices >= 0], row_count)
