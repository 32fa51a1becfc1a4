"""Penalties on the norms of kernels."""

from collections.abc import Sequence

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.core.forward import StepContext
from kerasreg.core.kernel_technique import KernelTechnique
from kerasreg.core.technique import Stage
from kerasreg.graph.kernels import Kernel, get_own_kernels
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.selection import Where
from kerasreg.graph.traversal import LayerRef, list_layers
from kerasreg.regularizers import compute_squared_norm
from kerasreg.techniques.weights.proximal import ProximalTechnique
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_choice


@keras.saving.register_keras_serializable("kerasreg")
class L1(ProximalTechnique):
    """The lasso penalty `strength * sum(abs(w))`, which sets weights to exactly zero (Tibshirani, 1996).

    Args:
        strength: The weight of the penalty: a number or a schedule.
        where: The layers whose kernels are penalized. Defaults to every trainable kernel.
        exact_zeros: Whether to apply a proximal step after each update, which yields exact zeros. If false,
            the penalty is differentiated, which works with any optimizer.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is invalid, no trainable kernel is selected, or `exact_zeros` is true
            with a LoRA layer or an optimizer other than SGD, Adam, AdamW, Adagrad and RMSprop.

    Example:
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.L1(1e-4)]).placements()
        {'l1': ['dense1', 'logits']}
    """

    strength = Hyperparameter()

    def __init__(
        self, strength: FloatOrSchedule = 1e-5, where: Where = None, exact_zeros: bool = True, name: str | None = None
    ) -> None:
        super().__init__(where, name)
        self.strength, self.exact_zeros = strength, exact_zeros


@keras.saving.register_keras_serializable("kerasreg")
class L2(KernelTechnique):
    """The ridge penalty `strength * sum(w**2)`.

    Args:
        strength: The weight of the penalty: a number or a schedule.
        where: The layers whose kernels are penalized. Defaults to every trainable kernel.
        toward: `"zero"`, or `"start"` to penalize the distance from the weights at the time of `kr.regularize`,
            as in L2-SP for fine-tuning (Li, Grandvalet and Davoine, 2018).
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is invalid, or no trainable kernel is selected.

    Example:
        >>> network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="ones")])
        >>> kr.regularize(network, [kr.L2(0.5)]).penalties()
        {'l2': 2.0}
    """

    strength = Hyperparameter()

    def __init__(
        self, strength: FloatOrSchedule = 1e-4, where: Where = None, toward: str = "zero", name: str | None = None
    ) -> None:
        super().__init__(where, name)
        self.strength = strength
        self.toward = check_choice("`toward`", toward, ("zero", "start"))

    def bind(self, model_info: ModelInfo) -> None:
        super().bind(model_info)
        if self.toward == "start":
            self.initial_kernels = self.add_kernel_state("initial_kernel", ops.convert_to_tensor)

    def validate_lora(self, kernel: Kernel) -> None:
        """Accept LoRA: the penalty is on the effective kernel."""

    def compute_weight_penalty(self, step: StepContext) -> Tensor | None:
        def compute_squared_distance(kernel: Kernel) -> Tensor:
            value = kernel.compute_value()
            if self.toward == "start":
                value = value - kernel.compute_value(self.initial_kernels.get)
            return compute_squared_norm(value)

        return self.get_hyperparameter("strength", step.count) * self.sum_over_kernels(compute_squared_distance)


@keras.saving.register_keras_serializable("kerasreg")
class L1L2(ProximalTechnique):
    """The elastic net penalty `l1 * sum(abs(w)) + l2 * sum(w**2)` (Zou and Hastie, 2005).

    If both weights are omitted, they default to `l1=1e-5, l2=1e-4`. Otherwise an omitted weight is zero.

    Args:
        l1: The weight of the L1 term: a number or a schedule.
        l2: The weight of the L2 term: a number or a schedule.
        where: The layers whose kernels are penalized. Defaults to every trainable kernel.
        exact_zeros: Whether to apply a proximal step after each update, which yields exact zeros. If false,
            the penalty is differentiated, which works with any optimizer.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is invalid, no trainable kernel is selected, or `exact_zeros` is true
            with a LoRA layer or an optimizer other than SGD, Adam, AdamW, Adagrad and RMSprop.

    Example:
        >>> network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="ones")])
        >>> kr.regularize(network, [kr.L1L2(l1=0.5, l2=0.25)]).penalties()
        {'l1l2': 3.0}
    """

    l1 = Hyperparameter()
    l2 = Hyperparameter()
    strength_name = "l1"

    def __init__(
        self,
        l1: FloatOrSchedule | None = None,
        l2: FloatOrSchedule | None = None,
        where: Where = None,
        exact_zeros: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(where, name)
        if l1 is None and l2 is None:
            l1, l2 = 1e-5, 1e-4
        self.l1, self.l2, self.exact_zeros = l1 or 0.0, l2 or 0.0, exact_zeros

    def compute_weight_penalty(self, step: StepContext) -> Tensor | None:
        l1_penalty = super().compute_weight_penalty(step)
        squared_norm = self.sum_over_kernels(lambda kernel: compute_squared_norm(kernel.compute_value()))
        l2_penalty = self.get_hyperparameter("l2", step.count) * squared_norm
        return l2_penalty if l1_penalty is None else l2_penalty + l1_penalty


@keras.saving.register_keras_serializable("kerasreg")
class GroupLasso(ProximalTechnique):
    """The penalty `strength * sum(norm(group))`, which sets entire groups to zero (Yuan and Lin, 2006).

    Args:
        strength: The weight of the penalty: a number or a schedule.
        where: The layers whose kernels are penalized. Defaults to every trainable kernel except those of the
            output layers or, for `groups="inputs"`, to the layers that read the model's inputs.
        groups: `"units"` groups the incoming weights of each unit or filter. `"inputs"` groups the outgoing
            weights of each input feature, and `kr.surviving_inputs` then lists the selected features.
        exact_zeros: Whether to apply a proximal step after each update, which yields exact zeros. If false,
            the penalty is differentiated, which works with any optimizer.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is invalid, no trainable kernel is selected, or `exact_zeros` is true
            with a LoRA layer or an optimizer other than SGD, Adam, AdamW, Adagrad and RMSprop.

    Example:
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.GroupLasso(1e-3)]).placements()
        {'group_lasso': ['dense1']}
    """

    strength = Hyperparameter()
    # The proximal operator of L1 followed by this one is the proximal operator of the sum of both penalties.
    stage = Stage.GROUP_PROXIMAL

    def __init__(
        self,
        strength: FloatOrSchedule = 1e-3,
        where: Where = None,
        groups: str = "units",
        exact_zeros: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(where, name)
        self.strength, self.exact_zeros = strength, exact_zeros
        self.groups = check_choice("`groups`", groups, ("units", "inputs"))
        self.excludes_outputs = groups == "units"

    def get_default_layers(self) -> Sequence[LayerRef]:
        if self.groups == "units":
            return super().get_default_layers()
        graph = self.model_info.require_graph("GroupLasso(groups='inputs')", "Select its first layer with `where`.")
        sublayers = [sublayer for layer in graph.find_first_kernel_layers() for sublayer in list_layers(layer)]
        return self.model_info.get_layer_refs(filter(get_own_kernels, sublayers))

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernel in super().kernels if self.groups == "units" or kernel.reads_layer_inputs]

    def get_group_axes(self, kernel: Kernel) -> Sequence[int]:
        return kernel.incoming_axes if self.groups == "units" else kernel.outgoing_axes
