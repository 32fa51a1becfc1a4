"""The base class of consistency regularization."""

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.batch import Batch, compute_weighted_mean
from kerasreg.core.mixed_inputs import UNLABELED
from kerasreg.techniques.input_perturbation import InputPerturbationTechnique
from kerasreg.utils.hyperparameter import Hyperparameter


class ConsistencyTechnique(InputPerturbationTechnique):
    """A penalty on the difference between the predictions for two versions of an example.

    It applies to the unlabeled examples of a batch from `kr.data.mix`, and otherwise to the labeled ones.
    """

    strength = Hyperparameter()

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        super().validate_training(optimizer, batch)
        for head in batch.heads:
            axis = compat.get_loss_option(head.loss, "axis", -1)
            if head.kind in ("sparse", "categorical") and axis not in (-1, len(head.shape) - 1):
                raise self.make_error(f"requires the classes on the last output axis. Received: a loss with {axis=}")

    def get_required_groups(self) -> set[str]:
        return {UNLABELED}

    def get_target_names(self) -> list[str]:
        return ["output"]


def compute_mean_squared_difference(first: Tensor, second: Tensor, mask: Tensor) -> Tensor:
    return compute_weighted_mean(ops.square(ops.cast(first, "float32") - ops.cast(second, "float32")), mask)
