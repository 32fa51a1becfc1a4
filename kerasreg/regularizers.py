"""Weight regularizers whose strengths can be assigned later without retracing.

They act through the gradient, so they make weights small but not zero. For exact zeros, use the techniques
`kr.L1` and `kr.GroupLasso`.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.constraints import compute_unit_norms
from kerasreg.utils.hyperparameter import Hyperparameter, HyperparameterMixin

__all__ = ["L1L2", "GroupLasso"]


def compute_magnitudes(weights: Tensor) -> Tensor:
    """Return float32 absolute values whose gradient at zero is zero. Under JAX, that of `ops.abs` is one."""
    weights = ops.cast(weights, "float32")
    return weights * ops.stop_gradient(ops.sign(weights))


def compute_squared_norm(weights: Tensor) -> Tensor:
    return ops.sum(ops.square(ops.cast(weights, "float32")))


@keras.saving.register_keras_serializable("kerasreg.regularizers")
class L1L2(HyperparameterMixin, keras.Regularizer):
    """The elastic net penalty `l1 * sum(|w|) + l2 * sum(w**2)`, computed in float32.

    Args:
        l1: The strength of the L1 term.
        l2: The strength of the L2 term.

    Raises:
        KerasregError: If `l1` or `l2` is negative.

    Example:
        >>> regularizer = kr.regularizers.L1L2(l2=1.0)
        >>> regularizer.l2 = 0.5
        >>> float(regularizer(keras.ops.ones((4, 1))))
        2.0
    """

    l1 = Hyperparameter()
    l2 = Hyperparameter()

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = l1, l2

    def __call__(self, x: Tensor) -> Tensor:
        l1, l2 = self.get_hyperparameter("l1"), self.get_hyperparameter("l2")
        return l1 * ops.sum(compute_magnitudes(x)) + l2 * compute_squared_norm(x)

    def get_config(self) -> dict[str, Any]:
        return {"l1": self.l1, "l2": self.l2}


@keras.saving.register_keras_serializable("kerasreg.regularizers")
class GroupLasso(HyperparameterMixin, keras.Regularizer):
    """The penalty `strength * sum(norm(group))`, with Euclidean norms. Its gradient is zero for a zero group.

    Args:
        strength: The coefficient of the penalty.
        axis: The axes that one group spans. By default all but the last: a unit's or filter's weights.

    Raises:
        KerasregError: If `strength` is negative.

    Example:
        >>> float(kr.regularizers.GroupLasso(1.0)(keras.ops.ones((4, 3))))
        6.0
    """

    strength = Hyperparameter()

    def __init__(self, strength: float = 1e-3, axis: int | Sequence[int] | None = None) -> None:
        self.strength, self.axis = strength, axis

    def __call__(self, x: Tensor) -> Tensor:
        return self.get_hyperparameter("strength") * ops.sum(compute_unit_norms(x, self.axis))

    def get_config(self) -> dict[str, Any]:
        return {"strength": self.strength, "axis": self.axis}
