"""Sparsity penalties on hidden activations."""

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.core.activation_technique import ActivationTechnique
from kerasreg.core.batch import compute_weighted_mean
from kerasreg.core.forward import ForwardPass
from kerasreg.core.heads import compute_loss_mask
from kerasreg.graph.selection import Where
from kerasreg.graph.topology import Node
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_choice

_EPSILON = 1e-6


@keras.saving.register_keras_serializable("kerasreg")
class SparseActivations(ActivationTechnique):
    """A sparsity penalty on hidden activations, computed in float32 and independent of the batch size.

    Args:
        strength: The weight of the penalty: a number or a schedule.
        where: The layers whose outputs are penalized. Defaults to the hidden activations.
        kind: `"l1"` is the sum of an example's absolute activations. `"kl"` is the sum over units of the
            Bernoulli divergence `KL(target || mean activation)`. For `"kl"`, activations other than the
            sigmoid are mapped to [0, 1) by `tanh(abs(x))`.
        target: The target mean activation for `kind="kl"`, in (0, 1): a number or a schedule.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is invalid, or no hidden layer is selected.

    Example:
        >>> technique = kr.SparseActivations(1e-3, where="dense1", kind="kl", target=0.1)
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [technique]).placements()
        {'sparse_activations': ['dense1']}
    """

    strength = Hyperparameter()
    target = Hyperparameter(positive=True, below=1)
    keras_equivalent = "an activity_regularizer"
    accepts_inputs = False

    def __init__(
        self,
        strength: FloatOrSchedule = 1e-4,
        where: Where = None,
        kind: str = "l1",
        target: FloatOrSchedule = 0.05,
        name: str | None = None,
    ) -> None:
        super().__init__(where, name)
        self.strength, self.target = strength, target
        self.kind = check_choice("`kind`", kind, ("l1", "kl"))

    def is_default_target(self, node: Node) -> bool:
        return node.follows_trainable_kernel

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        if forward_pass.batch.heads:
            for ref in self.layer_refs:
                forward_pass.record_outputs(ref.layer)

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor:
        penalty, step = ops.zeros((), "float32"), forward_pass.step
        for ref in self.layer_refs:
            is_sigmoid = getattr(ref.layer, "activation", None) is keras.activations.sigmoid
            for output, mask in forward_pass.get_activations(ref.layer):
                magnitudes = ops.abs(ops.cast(output, "float32"))
                valid_mask = compute_loss_mask(ops.ones_like(magnitudes, "bool"), len(magnitudes.shape), [mask])
                if self.kind == "l1":
                    penalty += forward_pass.batch.compute_mean(ops.sum(magnitudes * valid_mask))
                else:
                    probabilities = magnitudes if is_sigmoid else ops.tanh(magnitudes)
                    unit_means = compute_weighted_mean(probabilities, valid_mask, trailing_axis_count=1)
                    penalty += _compute_bernoulli_kl(self.get_hyperparameter("target", step.count), unit_means)
        return self.get_hyperparameter("strength", step.count) * penalty


def _compute_bernoulli_kl(target: Tensor, mean: Tensor) -> Tensor:
    mean = ops.clip(mean, _EPSILON, 1 - _EPSILON)
    return ops.sum(target * ops.log(target / mean) + (1 - target) * ops.log((1 - target) / (1 - mean)))
