"""Weight constraints that Keras lacks."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.utils.hyperparameter import Hyperparameter, HyperparameterMixin

__all__ = ["MaxNorm"]


def compute_unit_norms(weights: Tensor, axis: int | Sequence[int] | None) -> Tensor:
    """Return float32 Euclidean norms over `axis` (by default all but the last), with `keepdims=True`."""
    axes = list(range(max(len(weights.shape) - 1, 1))) if axis is None else axis
    squared_norms = ops.sum(ops.square(ops.cast(weights, "float32")), axis=axes, keepdims=True)
    # The gradient of `sqrt` is infinite at zero.
    return ops.where(squared_norms == 0, 0.0, ops.sqrt(ops.where(squared_norms == 0, 1.0, squared_norms)))


def clip_unit_norms(weights: Tensor, limit: Tensor, axis: int | Sequence[int] | None) -> Tensor:
    norms = compute_unit_norms(weights, axis)
    return weights * ops.cast(ops.where(norms > limit, limit / norms, 1.0), weights.dtype)


@keras.saving.register_keras_serializable("kerasreg.constraints")
class MaxNorm(HyperparameterMixin, keras.constraints.Constraint):
    """A constraint on the norm of each unit's incoming weights. Weights within the limit are unchanged.

    Args:
        limit: The maximum norm. Assigning it later causes no retracing.
        axis: The axes that one unit's weights span. The default, all but the last, is correct for Dense,
            convolution and recurrent layers, and for the output kernel of attention.

    Raises:
        KerasregError: If `limit` is not positive.

    Example:
        >>> filters = kr.constraints.MaxNorm(6.0)(keras.ops.ones((3, 3, 16, 4)))
        >>> float(filters[0, 0, 0, 0])
        0.5
    """

    limit = Hyperparameter(positive=True)

    def __init__(self, limit: float = 3.0, axis: int | Sequence[int] | None = None) -> None:
        self.limit, self.axis = limit, axis

    def __call__(self, w: Tensor) -> Tensor:
        return clip_unit_norms(ops.convert_to_tensor(w), self.get_hyperparameter("limit"), self.axis)

    def get_config(self) -> dict[str, Any]:
        return {"limit": self.limit, "axis": self.axis}
