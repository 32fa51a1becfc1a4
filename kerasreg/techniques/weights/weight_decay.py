"""Decoupled weight decay of kernels."""

import warnings

import keras
from keras import ops

from kerasreg.core.batch import Batch
from kerasreg.core.kernel_technique import KernelTechnique
from kerasreg.core.technique import Stage
from kerasreg.core.update import Update, get_optimizers
from kerasreg.graph.selection import Where
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter


@keras.saving.register_keras_serializable("kerasreg")
class WeightDecay(KernelTechnique):
    """Decoupled weight decay: `w -= learning_rate * strength * w` (Loshchilov and Hutter, 2019).

    Args:
        strength: The decay coefficient, on the scale of Keras's `weight_decay`: a number or a schedule.
        where: The layers whose kernels are decayed. Defaults to every trainable kernel.
        name: The name in `summary`.

    Raises:
        KerasregError: If `strength` is negative, no trainable kernel is selected, a selected layer has LoRA,
            or the optimizer is `Ftrl`.

    Example:
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.WeightDecay(0.01)]).placements()
        {'weight_decay': ['dense1', 'logits']}
    """

    strength = Hyperparameter()
    stage = Stage.WEIGHT_DECAY

    def __init__(self, strength: FloatOrSchedule = 0.01, where: Where = None, name: str | None = None) -> None:
        super().__init__(where, name)
        self.strength = strength

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        for sub_optimizer in dict.fromkeys(get_optimizers(optimizer, (kernel.variable for kernel in self.kernels))):
            if isinstance(sub_optimizer, keras.optimizers.Ftrl):
                raise self.make_error(
                    "has no effect under Ftrl, which recomputes the weights from its accumulators in each update. "
                    "Use kr.L2, or Ftrl's `l2_shrinkage_regularization_strength`."
                )
            if sub_optimizer.weight_decay:
                warnings.warn(
                    f"WeightDecay is applied in addition to {type(sub_optimizer).__name__}'s "
                    f"weight_decay={sub_optimizer.weight_decay}, which also decays biases and normalization "
                    "parameters. To decay only kernels, use an optimizer without `weight_decay`.",
                    stacklevel=2,
                )

    def on_update_end(self, update: Update) -> None:
        strength = self.get_hyperparameter("strength", update.step.count)
        for variable in (kernel.variable for kernel in self.kernels):
            decay = update.get_optimizer_step(variable).learning_rate * strength
            update.assign(variable, variable - ops.cast(decay, variable.dtype) * update.get_previous_value(variable))
