"""Soft weight sharing with a Gaussian mixture prior."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from kerasreg._backend import Tensor, backend
from kerasreg.core.forward import StepContext
from kerasreg.core.kernel_technique import KernelTechnique
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.selection import Where
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_count, check_number

# One optimizer trains the weights and the mixture. Under Adam, these scales of the mixture's variables
# multiply their learning rates, in the ratios of Ullrich's tutorial.
_MEAN_SCALE, _STDDEV_SCALE, _LOGIT_SCALE = 0.2, 3.0, 6.0
# Bounds on the standard deviations, as fractions of the initial spacing of the means. A collapsed component
# would freeze its weights, and a wide one would increase the quantization error of `snap`.
_MIN_STDDEV, _MAX_STDDEV = 0.05, 0.4
_MAX_COMPONENTS = 256
_GRID_SIZE = 8193


@keras.saving.register_keras_serializable("kerasreg")
class SoftWeightSharing(KernelTechnique):
    """Soft weight sharing (Nowlan and Hinton, 1992; Ullrich, Meeds and Welling, 2017).

    The penalty is `-strength * sum(log(p(w)))`, where `p` is a Gaussian mixture that is trained with the
    weights. The weights cluster at the component means, `snap` quantizes them to those means, and
    `kr.compression.save` then writes a small file. The means are initialized evenly over the range of the
    weights, so the technique works best on a trained network.

    Args:
        strength: The weight of the penalty: a number or a schedule.
        where: The layers whose kernels are penalized. Defaults to every trainable kernel.
        components: The number of Gaussians, from 2 to 256, including the zero component.
        zero_proportion: The fixed mixing proportion of a component whose mean is fixed at zero. None omits
            that component.
        narrowing: The weight of a prior that favors small standard deviations: a number or a schedule. With 0,
            which is maximum likelihood, the zero component tends to stay wide and absorb important weights.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is out of range, no trainable kernel is selected, or a selected layer has
            LoRA or another `SoftWeightSharing`.

    Example:
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.SoftWeightSharing()]).placements()
        {'soft_weight_sharing': ['dense1', 'logits']}
    """

    strength = Hyperparameter()
    narrowing = Hyperparameter()

    def __init__(
        self,
        strength: FloatOrSchedule = 1e-6,
        where: Where = None,
        components: int = 17,
        zero_proportion: float | None = 0.99,
        narrowing: FloatOrSchedule = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(where, name)
        self.strength, self.narrowing = strength, narrowing
        self.components = check_count("SoftWeightSharing's `components`", components, at_least=2)
        if components > _MAX_COMPONENTS:
            raise self.make_error(f"requires `components` to be at most {_MAX_COMPONENTS}. Received: {components}")
        if zero_proportion:
            check_number("SoftWeightSharing's `zero_proportion`", zero_proportion, below=1)
        self.zero_proportion = zero_proportion or None

    def bind(self, model_info: ModelInfo) -> None:
        super().bind(model_info)
        free_count = self.components - 1 if self.zero_proportion else self.components
        max_weight = max((float(ops.max(ops.abs(kernel.variable))) for kernel in self.kernels), default=0.0) or 1.0
        means = np.linspace(-max_weight, max_weight, free_count) if free_count > 1 else np.array([max_weight])
        spacing = 2 * max_weight / max(free_count - 1, 1)
        self.min_stddev = self.add_state("min_stddev", np.array(_MIN_STDDEV * spacing))
        self.raw_means = self.add_state("means", means / _MEAN_SCALE, trainable=True)
        # The standard deviations start near their upper bound.
        self.raw_stddevs = self.add_state("stddevs", np.full(self.components, 2 / _STDDEV_SCALE), trainable=True)
        self.raw_proportions = self.add_state("proportions", np.zeros(free_count), trainable=True)

    def validate(self, others: Sequence[Technique]) -> None:
        super().validate(others)
        if any(isinstance(other, SoftWeightSharing) and self.shares_kernels_with(other) for other in others):
            raise self.make_error("is applied to the same kernel twice. Use disjoint `where` selectors.")

    def mixture(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the current parameters of the Gaussian mixture.

        Returns:
            The means, standard deviations and mixing proportions, each with shape `(components,)`. The zero
            component is first.

        Raises:
            KerasregError: If the technique has not been passed to `kr.regularize`.

        Example:
            >>> technique = kr.SoftWeightSharing(components=5)
            >>> model = kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [technique])
            >>> means, stddevs, proportions = technique.mixture()
            >>> len(means), float(means[0])
            (5, 0.0)
        """
        technique = self.bound
        means, logits = _MEAN_SCALE * technique.raw_means, _LOGIT_SCALE * technique.raw_proportions
        # Keras warns about a softmax over one value. The product with zero gives the variable a gradient.
        proportions = ops.softmax(logits) if means.shape[0] > 1 else 1 + 0 * logits
        if zero_proportion := technique.zero_proportion:
            means = ops.pad(means, [(1, 0)])
            proportions = ops.pad((1 - zero_proportion) * proportions, [(1, 0)], constant_values=zero_proportion)
        relative_stddevs = 1 + (_MAX_STDDEV / _MIN_STDDEV - 1) * ops.sigmoid(_STDDEV_SCALE * technique.raw_stddevs)
        return means, technique.min_stddev * relative_stddevs, proportions

    def compute_weight_penalty(self, step: StepContext) -> Tensor | None:
        kernels = [kernel.variable.value for kernel in self.kernels]
        weight_count = sum(math.prod(kernel.shape) for kernel in kernels)
        if weight_count > _GRID_SIZE:
            log_likelihood = self._interpolate_log_likelihood(kernels)
        else:
            log_likelihood = self.sum_over_kernels(
                lambda kernel: ops.sum(ops.logsumexp(self._compute_log_densities(kernel.variable), axis=0))
            )
        _, stddevs, proportions = self.mixture()
        log_stddev_sum = weight_count * ops.sum(ops.stop_gradient(proportions) * ops.log(stddevs / self.min_stddev))
        prior_penalty = self.get_hyperparameter("narrowing", step.count) * log_stddev_sum
        return self.get_hyperparameter("strength", step.count) * (prior_penalty - log_likelihood)

    def snap(self) -> None:
        """Set each weight to the mean of its most probable component, in place.

        Raises:
            KerasregError: If the technique has not been passed to `kr.regularize`.

        Example:
            >>> technique = kr.SoftWeightSharing(components=3)
            >>> model = kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [technique])
            >>> technique.snap()
            >>> len(set(model.get_layer("dense1").kernel.numpy().ravel())) <= 3
            True
        """
        means = self.mixture()[0]
        for variable in (kernel.variable for kernel in self.bound.kernels):
            component_indices = ops.argmax(self._compute_log_densities(variable), axis=0)
            variable.assign(ops.reshape(ops.take(means, component_indices), variable.shape))

    def _interpolate_log_likelihood(self, kernels: list[Tensor]) -> Tensor:
        """Approximate each weight's log density by the tangent at the nearest grid point, and return the sum."""
        detached_kernels = [ops.stop_gradient(ops.cast(kernel, "float32")) for kernel in kernels]
        center_index = _GRID_SIZE // 2
        max_weight = ops.max(ops.stack([ops.max(ops.abs(weights)) for weights in detached_kernels]))
        spacing = ops.maximum(max_weight, 1e-30) / center_index
        grid = spacing * ops.arange(-center_index, center_index + 1, dtype="float32")
        log_densities = self._compute_log_densities(grid)
        grid_values = ops.logsumexp(log_densities, axis=0)
        means, stddevs, _ = (parameter[:, None] for parameter in self.mixture())
        slopes = ops.stop_gradient(ops.sum(ops.exp(log_densities - grid_values) * (means - grid) / stddevs**2, axis=0))
        log_likelihood = ops.zeros((), "float32")
        for kernel, weights in zip(kernels, detached_kernels, strict=True):
            # Clipping prevents an out-of-range index for a NaN weight.
            indices = ops.clip(ops.cast(weights / spacing + (center_index + 0.5), "int32"), 0, _GRID_SIZE - 1)
            ones = ops.ones(math.prod(kernel.shape), "int32")
            bin_counts = ops.segment_sum(ones, ops.reshape(indices, (-1,)), _GRID_SIZE)
            log_likelihood += ops.sum(ops.cast(bin_counts, "float32") * (grid_values - slopes * grid))
            log_likelihood += ops.sum(backend.gather_rows(slopes, indices) * ops.cast(kernel, "float32"))
        return log_likelihood

    def _compute_log_densities(self, weights: Tensor) -> Tensor:
        """Return `log(proportion * density)` with shape `(components, weight_count)`."""
        means, stddevs, proportions = (parameter[:, None] for parameter in self.mixture())
        z = (ops.reshape(ops.cast(weights, "float32"), (1, -1)) - means) * (1 / stddevs)
        return ops.log(ops.maximum(proportions, 1e-30) / (stddevs * math.sqrt(2 * math.pi))) - 0.5 * ops.square(z)
