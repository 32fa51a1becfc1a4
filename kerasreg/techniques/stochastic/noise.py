"""Additive Gaussian noise."""

import functools
from collections.abc import Sequence

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg.core.activation_technique import ActivationTechnique
from kerasreg.core.forward import ForwardPass
from kerasreg.core.kernel_technique import KernelTechnique
from kerasreg.core.technique import Technique
from kerasreg.graph.kernels import Kernel
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.padding import find_padding, freeze_masks
from kerasreg.graph.selection import Where
from kerasreg.graph.traversal import LayerRef
from kerasreg.layers.weight_noise import add_noise
from kerasreg.techniques.input_perturbation import InputStatistics
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_choice


@keras.saving.register_keras_serializable("kerasreg")
class Noise(ActivationTechnique, KernelTechnique):
    """Additive Gaussian noise on inputs, activations or weights during training.

    Args:
        stddev: The standard deviation of the noise: a number or a schedule. On the inputs it is relative to
            each feature's or channel's standard deviation. Elsewhere it is absolute.
        where: Layers, or `"input"`. Defaults to the hidden activations or, with `on="weights"`, to every
            trainable kernel.
        on: `"activations"` perturbs the outputs of the selected layers, independently for each example.
            `"weights"` perturbs their kernels, with one sample for each batch.
        name: The name in `summary`.

    Raises:
        KerasregError: If an argument is invalid, or no hidden layer, kernel or continuous input is selected.

    Example:
        >>> techniques = [kr.Noise(0.2, where="input"), kr.Noise(0.01, on="weights", name="weight_noise")]
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), techniques).placements()
        {'noise': ['input'], 'weight_noise': ['dense1', 'logits']}
    """

    stddev = Hyperparameter()
    keras_equivalent = "keras.layers.GaussianNoise"
    is_stochastic = True

    def __init__(
        self, stddev: FloatOrSchedule = 0.1, where: Where = None, on: str = "activations", name: str | None = None
    ) -> None:
        super().__init__(where, name)
        self.stddev = stddev
        self.on = check_choice("`on`", on, ("activations", "weights"))
        self.accepts_inputs = on == "activations"

    def bind(self, model_info: ModelInfo) -> None:
        compat.set_untracked(self, all_kernels=[])
        self._selection_class.bind(self, model_info)
        if self.reserved_selectors:
            self.input_statistics = InputStatistics(self)

    def match_layers(self, candidates: Sequence[LayerRef], description: str) -> Sequence[LayerRef]:
        return self._selection_class.match_layers(self, candidates, description)

    def validate(self, others: Sequence[Technique]) -> None:
        self._selection_class.validate(self, others)

    def validate_lora(self, kernel: Kernel) -> None:
        """Accept LoRA: noise on the frozen kernel is noise on the effective kernel."""

    def get_target_names(self) -> list[str]:
        return self.reserved_selectors + (Technique if self.accepts_inputs else KernelTechnique).get_target_names(self)

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        if not forward_pass.step.training:
            return
        stddev, seed = self.get_hyperparameter("stddev", forward_pass.step.count), forward_pass.seed
        inputs, clean_inputs = forward_pass.inputs, forward_pass.batch.inputs
        freeze_masks(self.model_info, clean_inputs, forward_pass.inner_hooks)
        padding = find_padding(self.model_info, clean_inputs) if self.reserved_selectors else []
        for index in self.get_selected_inputs(inputs):
            input_stddev = self.input_statistics.update_stddev(index, clean_inputs[index], padding[index])
            inputs[index] = add_noise(ops.cast(inputs[index], "float32"), stddev * input_stddev, seed)
        if self.on == "weights":
            for variable in (kernel.variable for kernel in self.kernels):
                forward_pass.replace_weight(variable, add_noise(forward_pass.get_weight(variable), stddev, seed))
        else:
            for ref in self.layer_refs:
                forward_pass.transform_output(ref.layer, functools.partial(add_noise, stddev=stddev, seed=seed))

    @property
    def _selection_class(self) -> type[ActivationTechnique | KernelTechnique]:
        """The base class that implements layer selection for the value of `on`."""
        return ActivationTechnique if self.on == "activations" else KernelTechnique
