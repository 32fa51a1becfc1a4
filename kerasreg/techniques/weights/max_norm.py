"""The max-norm constraint on each unit's incoming weights."""

import keras

from kerasreg._backend import Tensor
from kerasreg.constraints import clip_unit_norms
from kerasreg.core.forward import StepContext
from kerasreg.core.kernel_technique import KernelTechnique
from kerasreg.core.technique import Stage
from kerasreg.core.update import Update
from kerasreg.graph.kernels import Kernel
from kerasreg.graph.selection import Where
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter


@keras.saving.register_keras_serializable("kerasreg")
class MaxNorm(KernelTechnique):
    """The max-norm constraint: after each update, each unit's incoming weights are clipped to the norm `limit`.

    Args:
        limit: The maximum L2 norm: a positive number or a schedule.
        where: The layers whose kernels are constrained. Defaults to every trainable kernel except those of
            the output layers.
        name: The name in `summary`.

    Raises:
        KerasregError: If `limit` is not positive, no trainable kernel is selected, or a selected layer has LoRA.

    Example:
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.MaxNorm(3.0)]).placements()
        {'max_norm': ['dense1']}
    """

    limit = Hyperparameter(positive=True)
    excludes_outputs = True
    stage = Stage.CONSTRAINT

    def __init__(self, limit: FloatOrSchedule = 3.0, where: Where = None, name: str | None = None) -> None:
        super().__init__(where, name)
        self.limit = limit

    def on_update_end(self, update: Update) -> None:
        for kernel in self.kernels:
            update.assign(kernel.variable, self._clip_kernel(kernel, update.step))

    def project_weights(self, step: StepContext) -> None:
        for kernel in self.kernels:
            kernel.variable.assign(self._clip_kernel(kernel, step))

    def _clip_kernel(self, kernel: Kernel, step: StepContext) -> Tensor:
        return clip_unit_norms(kernel.variable, self.get_hyperparameter("limit", step.count), kernel.incoming_axes)
