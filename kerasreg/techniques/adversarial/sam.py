"""Sharpness-aware minimization."""

import keras
from keras import ops

from kerasreg._backend import backend
from kerasreg.core.forward import StepContext, VariableValues
from kerasreg.core.technique import Technique
from kerasreg.regularizers import compute_squared_norm
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter

# Added to each weight's magnitude, so that a zero weight is perturbed too (Kwon et al., 2021).
_ASAM_ETA = 0.01


@keras.saving.register_keras_serializable("kerasreg")
class SAM(Technique):
    """Sharpness-aware minimization (Foret et al., 2021).

    The optimizer receives the gradient at `w + rho * g / norm(g)`, where `g` is the gradient at `w`. Both
    forward passes use the same dropout masks. Logs and batch statistics come from the pass at `w`.

    Args:
        rho: The radius of the weight perturbation: a number or a schedule.
        adaptive: Whether the radius is relative to each weight's magnitude (Kwon et al., 2021). If true,
            a typical `rho` is 1.
        name: The name in `summary`.

    Raises:
        KerasregError: If `rho` is negative.

    Example:
        >>> model = kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.SAM(rho=0.05)])
        >>> model.placements()
        {'sam': ['all trainable weights']}
    """

    rho = Hyperparameter()
    exclusive = True

    def __init__(self, rho: FloatOrSchedule = 0.05, adaptive: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.rho, self.adaptive = rho, adaptive

    def compute_weight_perturbations(self, gradients: VariableValues, step: StepContext) -> VariableValues:
        # All replicas must apply the same perturbation.
        global_gradients = backend.sum_over_replicas([backend.convert_to_dense(gradient) for _, gradient in gradients])
        terms = []
        for (variable, _), gradient in zip(gradients, global_gradients, strict=True):
            scale = ops.stop_gradient(ops.abs(variable)) + _ASAM_ETA if self.adaptive else 1.0
            terms.append((variable, scale, scale * gradient))
        gradient_norm = ops.sqrt(sum(compute_squared_norm(gradient) for _, _, gradient in terms))
        factor = ops.divide_no_nan(self.get_hyperparameter("rho", step.count), gradient_norm)
        return [(variable, ops.cast(factor, variable.dtype) * scale * gradient) for variable, scale, gradient in terms]

    def get_target_names(self) -> list[str]:
        return ["all trainable weights"]
