"""Contrastive losses on pairs of embeddings, and a ranking loss."""

from typing import Any

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice, check_number

__all__ = ["Embedding", "Ranking", "TemporalCoherence", "compute_distance", "compute_pair_loss"]

NORMS = ("l1", "l2", "cosine")
_MIN_SQUARED_NORM = 1e-12


def compute_distance(first: Tensor, second: Tensor, norm: str = "l2", per_unit: bool = False) -> Tensor:
    """Compute the distance between embeddings along the last axis. Its gradient is zero, not NaN, at distance 0.

    Args:
        first: A tensor of embeddings.
        second: A tensor of embeddings that broadcasts with `first`.
        norm: `"l1"`, `"l2"`, or `"cosine"` for one minus the cosine similarity.
        per_unit: Whether to average over the last axis instead of summing, which removes the effect of its size.

    Returns:
        The distances, with the last axis removed.

    Raises:
        KerasregError: If `norm` is unknown.

    Example:
        >>> float(kr.losses.compute_distance(keras.ops.array([3.0, 4.0]), keras.ops.zeros(2)))
        5.0
    """
    reduce_units = ops.mean if per_unit else ops.sum
    if check_choice("`norm`", norm, NORMS) == "cosine":
        return ops.sum(ops.square(_normalize_vectors(first) - _normalize_vectors(second)), axis=-1) / 2
    if norm == "l1":
        # This avoids `abs`, whose gradient at zero is one under JAX.
        return reduce_units((first - second) * ops.stop_gradient(ops.sign(first - second)), axis=-1)
    squared_distance = reduce_units(ops.square(first - second), axis=-1)
    return ops.where(squared_distance > 0, ops.sqrt(ops.where(squared_distance > 0, squared_distance, 1.0)), 0.0)


def compute_pair_loss(distances: Tensor, similar: Tensor, margin: Tensor = 1.0, squared: bool = False) -> Tensor:
    """Compute the contrastive loss: `distance` for a similar pair, and `max(0, margin - distance)` otherwise.

    Args:
        distances: The distance of each pair.
        similar: 1 for a similar pair and 0 for a dissimilar pair.
        margin: The distance beyond which a dissimilar pair has no loss.
        squared: Whether to square each loss.

    Returns:
        The loss of each pair.

    Example:
        >>> float(kr.losses.compute_pair_loss(keras.ops.array(0.25), similar=0.0))
        0.75
    """
    similar_loss, dissimilar_loss = distances, ops.relu(margin - distances)
    if squared:
        similar_loss, dissimilar_loss = ops.square(similar_loss), ops.square(dissimilar_loss)
    return similar * similar_loss + (1 - similar) * dissimilar_loss


def _normalize_vectors(x: Tensor) -> Tensor:
    return x * ops.rsqrt(ops.maximum(ops.sum(ops.square(x), axis=-1, keepdims=True), _MIN_SQUARED_NORM))


@keras.saving.register_keras_serializable("kerasreg.losses")
class Embedding(keras.losses.Loss):
    """The contrastive loss of a siamese network (Weston, Ratle and Collobert, 2008).

    `y_pred` contains the two embeddings of each pair, with shape `(batch, 2, ...)`. `y_true` is 1 for a similar pair,
    whose loss is its distance, and 0 for a dissimilar pair, whose loss is `max(0, margin - distance)`.

    Args:
        margin: The distance beyond which a dissimilar pair has no loss.
        norm: `"l1"`, `"l2"` or `"cosine"`.
        squared: Whether to square the loss of each pair.
        per_unit: Whether to average the distance over the units instead of summing.
        **kwargs: Base loss arguments, such as `name` and `reduction`.

    Raises:
        KerasregError: If `margin` is negative, `norm` is unknown, or `y_pred` has another shape.

    Example:
        >>> pairs = keras.ops.array([[[0.0, 0.0], [3.0, 4.0]], [[0.0, 0.0], [0.0, 1.0]]])
        >>> float(kr.losses.Embedding(margin=2)([1, 0], pairs))
        3.0
    """

    def __init__(
        self, margin: float = 1.0, norm: str = "l2", squared: bool = False, per_unit: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.margin, self.norm = check_number("`margin`", margin), check_choice("`norm`", norm, NORMS)
        self.squared, self.per_unit = squared, per_unit

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if len(y_pred.shape) < 3 or y_pred.shape[1] not in (2, None):
            raise KerasregError(
                f"{type(self).__name__} requires `y_pred` with shape (batch, 2, ...): stack the two embeddings on "
                f"axis 1. Received: y_pred.shape={tuple(y_pred.shape)}"
            )
        pairs = ops.reshape(y_pred, (ops.shape(y_pred)[0], 2, -1))
        distances = compute_distance(pairs[:, 0], pairs[:, 1], self.norm, self.per_unit)
        return compute_pair_loss(distances, ops.reshape(y_true, (-1,)), self.margin, self.squared)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {name: getattr(self, name) for name in ("margin", "norm", "squared", "per_unit")}


@keras.saving.register_keras_serializable("kerasreg.losses")
class TemporalCoherence(Embedding):
    """The `Embedding` loss with the L1 norm (Mobahi, Collobert and Weston, 2009).

    `y_true` is 1 for consecutive frames and 0 for other pairs.

    Args:
        margin: The distance beyond which non-consecutive frames have no loss.
        norm: `"l1"`, `"l2"` or `"cosine"`.
        **kwargs: The other arguments of `Embedding`.

    Raises:
        KerasregError: If `margin` is negative, `norm` is unknown, or `y_pred` does not have shape `(batch, 2, ...)`.

    Example:
        >>> float(kr.losses.TemporalCoherence()([1], keras.ops.array([[[0.0, 0.0], [3.0, 4.0]]])))
        7.0
    """

    def __init__(self, margin: float = 1.0, norm: str = "l1", **kwargs: Any) -> None:
        super().__init__(margin, norm, **kwargs)


@keras.saving.register_keras_serializable("kerasreg.losses")
class Ranking(keras.losses.Loss):
    """The pairwise hinge loss `max(0, margin - positive + negative)` (Collobert and Weston, 2008).

    `y_pred` contains scores with shape `(batch, candidates)`, and `y_true` the column index of each row's positive
    candidate. The loss is averaged over the negative candidates.

    Args:
        margin: The score difference beyond which a negative candidate has no loss.
        **kwargs: Base loss arguments, such as `name` and `reduction`.

    Raises:
        KerasregError: If `margin` is negative, or `y_pred` has another shape or only one candidate.

    Example:
        >>> float(kr.losses.Ranking()([0], keras.ops.array([[2.0, 0.0, 1.5]])))
        0.25
    """

    def __init__(self, margin: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.margin = check_number("`margin`", margin)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if len(y_pred.shape) != 2 or y_pred.shape[1] == 1:
            raise KerasregError(
                "Ranking requires `y_pred` with shape (batch, candidates) and two or more candidates. "
                f"Received: y_pred.shape={tuple(y_pred.shape)}"
            )
        candidate_count = ops.shape(y_pred)[1]
        positive_indices = ops.cast(ops.reshape(y_true, (-1, 1)), "int32")
        positive_mask = ops.cast(ops.arange(candidate_count) == positive_indices, y_pred.dtype)
        positive_scores = ops.sum(y_pred * positive_mask, axis=1, keepdims=True)
        loss_sums = ops.sum(ops.relu(self.margin - positive_scores + y_pred) * (1 - positive_mask), axis=1)
        return loss_sums / ops.cast(ops.maximum(candidate_count - 1, 1), loss_sums.dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"margin": self.margin}
