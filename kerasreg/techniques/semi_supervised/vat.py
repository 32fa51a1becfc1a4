"""Virtual adversarial training."""

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.batch import compute_weighted_mean
from kerasreg.core.forward import ForwardPass
from kerasreg.core.heads import Head
from kerasreg.core.mixed_inputs import UNLABELED
from kerasreg.graph.padding import find_padding
from kerasreg.techniques.input_perturbation import normalize_rms, replay_with_inputs
from kerasreg.techniques.semi_supervised.base import ConsistencyTechnique, compute_mean_squared_difference
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter

# The size of the initial random perturbation, relative to `epsilon`. A much smaller one is lost in half precision.
_INITIAL_NOISE_SCALE = 0.1


@keras.saving.register_keras_serializable("kerasreg")
class VAT(ConsistencyTechnique):
    """Virtual adversarial training (Miyato et al., 2018).

    The penalty is `strength * KL(p(x) || p(x + d))`, where the perturbation `d` maximizes the divergence,
    as estimated by one power iteration. For regression outputs it is the mean squared difference. `x` is the
    unlabeled data of `kr.data.mix` or, without any, the labeled inputs.

    Args:
        epsilon: The root mean square of the perturbation, relative to each feature's or channel's standard
            deviation: a number or a schedule.
        strength: The weight of the penalty: a number or a schedule.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is negative, the model has no continuous input or no loss, or the
            classes are not on the last output axis.

    Example:
        >>> model = kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.VAT(epsilon=0.1)])
        >>> model.placements()
        {'vat': ['output']}
    """

    epsilon = Hyperparameter()

    def __init__(
        self, epsilon: FloatOrSchedule = 0.1, strength: FloatOrSchedule = 1.0, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.epsilon, self.strength = epsilon, strength

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor | None:
        batch, step, seed = forward_pass.batch, forward_pass.step, forward_pass.seed
        if not step.training:
            return None
        clean_pass = forward_pass
        if UNLABELED in batch.groups:
            clean_pass = forward_pass.run_auxiliary_forward(batch.groups[UNLABELED])
        epsilon, inputs = self.get_hyperparameter("epsilon", step.count), self.get_continuous_inputs(clean_pass.batch)
        padding, scales, directions = find_padding(self.model_info, clean_pass.batch.inputs), {}, {}
        for index, x in inputs.items():
            scales[index] = epsilon * self.input_statistics.update_stddev(index, x, padding[index])
            directions[index] = _INITIAL_NOISE_SCALE * keras.random.normal(ops.shape(x), dtype="float32", seed=seed)

        def compute_divergence(directions: dict[int, Tensor]) -> Tensor:
            replacements = {index: x + scales[index] * directions[index] for index, x in inputs.items()}
            outputs = keras.tree.flatten(replay_with_inputs(clean_pass, replacements).outputs)
            targets = keras.tree.flatten(clean_pass.outputs)
            return sum(
                head.weight * _compute_head_divergence(head, targets[head.index], outputs[head.index])
                for head in batch.heads
            )

        gradients = ops.grad(lambda directions: step.loss_scale * compute_divergence(directions))(directions)
        directions = {index: ops.stop_gradient(normalize_rms(gradients[index], padding[index])) for index in inputs}
        return self.get_hyperparameter("strength", step.count) * compute_divergence(directions)


def _compute_head_divergence(head: Head, target: Tensor, output: Tensor) -> Tensor:
    """Return the divergence of `output` from `target`, which receives no gradient."""
    log_probabilities, mask = head.compute_log_probabilities(target), compat.get_mask(target)
    if log_probabilities is None:
        return compute_mean_squared_difference(ops.stop_gradient(target), output, mask)
    log_probabilities = ops.stop_gradient(log_probabilities)
    kl_terms = ops.exp(log_probabilities) * (log_probabilities - head.compute_log_probabilities(output))
    return compute_weighted_mean(ops.sum(kl_terms, axis=-1), mask)
