"""Adversarial training with the fast gradient method."""

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.core.forward import ForwardPass
from kerasreg.graph.padding import find_padding
from kerasreg.techniques.input_perturbation import InputPerturbationTechnique, normalize_rms, replay_with_inputs
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_choice


@keras.saving.register_keras_serializable("kerasreg")
class Adversarial(InputPerturbationTechnique):
    """Adversarial training with the fast gradient method (Goodfellow, Shlens and Szegedy, 2015).

    The objective is `(1 - strength) * loss(x) + strength * loss(x + d)`, where the perturbation `d` is one
    gradient ascent step on the loss. Integer, string and ID inputs are not perturbed.

    Args:
        epsilon: The size of the perturbation, relative to each feature's or channel's standard deviation:
            a number or a schedule.
        strength: The weight of the adversarial loss, from 0 to 1: a number or a schedule.
        norm: `"inf"` changes every value by `epsilon`, with the sign of its gradient. `"l2"` scales the
            gradient to a root mean square of `epsilon`.
        name: The name in the logs, which report `strength * (loss(x + d) - loss(x))`.

    Raises:
        KerasregError: If an argument is invalid, or the model has no continuous input or no loss.

    Example:
        >>> technique = kr.Adversarial(epsilon=0.1, norm="l2")
        >>> model = kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [technique])
    """

    epsilon = Hyperparameter()
    strength = Hyperparameter(at_most=1)

    def __init__(
        self,
        epsilon: FloatOrSchedule = 0.05,
        strength: FloatOrSchedule = 0.5,
        norm: str = "inf",
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.epsilon, self.strength = epsilon, strength
        self.norm = check_choice("`norm`", norm, ("inf", "l2"))

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor | None:
        batch, step = forward_pass.batch, forward_pass.step
        if not step.training:
            return None

        def compute_loss(replacements: dict[int, Tensor]) -> Tensor:
            return batch.compute_data_loss(replay_with_inputs(forward_pass, replacements).outputs)

        inputs = self.get_continuous_inputs(batch)
        # Without loss scaling, half-precision gradients would underflow.
        gradients = ops.grad(lambda replacements: step.loss_scale * compute_loss(replacements))(inputs)
        epsilon, padding = self.get_hyperparameter("epsilon", step.count), find_padding(self.model_info, batch.inputs)
        adversarial_inputs = {}
        for index, x in inputs.items():
            stddev = self.input_statistics.update_stddev(index, x, padding[index])
            gradient = gradients[index] * stddev
            direction = ops.sign(gradient) if self.norm == "inf" else normalize_rms(gradient, padding[index])
            adversarial_inputs[index] = x + ops.stop_gradient(epsilon * stddev * direction)
        loss_increase = compute_loss(adversarial_inputs) - batch.compute_data_loss(forward_pass.outputs)
        return self.get_hyperparameter("strength", step.count) * loss_increase

    def get_target_names(self) -> list[str]:
        indices = self.model_info.find_continuous_inputs(keras.tree.flatten(self.model_info.input_specs))
        return [self.model_info.input_names[index] for index in indices]
