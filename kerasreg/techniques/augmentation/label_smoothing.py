"""Label smoothing for sparse, categorical and binary cross-entropy."""

from dataclasses import replace

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.batch import Batch
from kerasreg.core.forward import StepContext
from kerasreg.core.heads import Head
from kerasreg.core.technique import Technique
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter


@keras.saving.register_keras_serializable("kerasreg")
class LabelSmoothing(Technique):
    """Label smoothing: the training target is `(1 - strength) * label + strength / class_count`.

    It applies to every output with a cross-entropy loss, including those with integer labels. Validation uses
    the unsmoothed labels (Szegedy et al., 2016).

    Args:
        strength: The weight of the uniform distribution, in [0, 1): a number or a schedule.
        name: The name in `summary`.

    Raises:
        KerasregError: If `strength` is out of range, or no output has a cross-entropy loss.

    Example:
        >>> model = kr.regularize(kr.models.mlp((4,), 3, hidden=(8,)), [kr.LabelSmoothing(0.1)])
        >>> model.placements()
        {'label_smoothing': ['targets']}
    """

    strength = Hyperparameter(below=1)
    exclusive = True

    def __init__(self, strength: FloatOrSchedule = 0.1, name: str | None = None) -> None:
        super().__init__(name=name)
        self.strength = strength

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        if all(head.kind == "other" for head in batch.heads):
            losses = ", ".join(head.loss.name for head in batch.heads) or "none"
            raise self.make_error(f"requires a sparse, categorical or binary cross-entropy loss. Received: {losses}")

    def transform_batch(self, batch: Batch, step: StepContext, seed: keras.random.SeedGenerator) -> Batch:
        strength = self.get_hyperparameter("strength", step.count)
        return replace(batch, heads=[_smooth_head(head, strength) for head in batch.heads])

    def get_target_names(self) -> list[str]:
        return ["targets"]


def _smooth_head(head: Head, strength: Tensor) -> Head:
    axis = compat.get_loss_option(head.loss, "axis", -1)

    def compute_losses(target: Tensor, prediction: Tensor) -> Tensor:
        smoothing = ops.cast(strength, prediction.dtype)
        class_count = 2 if head.kind == "binary" else prediction.shape[axis]
        if head.kind != "sparse":
            return head.loss_function((1 - smoothing) * target + smoothing / class_count, prediction)
        uniform_target = ops.ones_like(prediction) / class_count
        uniform_losses = keras.losses.categorical_crossentropy(uniform_target, prediction, head.from_logits, axis=axis)
        return (1 - smoothing) * head.loss_function(target, prediction) + smoothing * uniform_losses

    return head if head.kind == "other" else replace(head, loss_function=compute_losses)
