"""Proximal gradient steps, which give norm penalties exact zeros."""

import functools
from collections.abc import Sequence

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.constraints import compute_unit_norms
from kerasreg.core.batch import Batch
from kerasreg.core.forward import StepContext
from kerasreg.core.kernel_technique import KernelTechnique
from kerasreg.core.technique import Stage
from kerasreg.core.update import Update, get_optimizers
from kerasreg.graph.kernels import Kernel
from kerasreg.graph.model_info import ModelInfo
from kerasreg.regularizers import compute_magnitudes
from kerasreg.techniques.weights import step_sizes

# A zero weight stays zero while its gradient, averaged over about this many updates, is below the strength.
# With the gradient of a single batch, sampling noise would make it nonzero again.
_AVERAGING_WINDOW = 100.0
_NEWTON_STEP_COUNT = 3
_EPSILON = 1e-20
# The subgradient of a nonzero group has norm 1, up to rounding error.
_MIN_NONZERO_SUBGRADIENT_NORM = 1 - 1e-5


class ProximalTechnique(KernelTechnique):
    """A penalty on a sum of group norms. With `exact_zeros`, a proximal step applies it after each update.

    The threshold is scaled by the optimizer's effective step size for each weight, so training converges to
    the minimum of the loss plus the penalty with every supported optimizer.
    """

    exact_zeros: bool
    stage = Stage.PROXIMAL
    # The name of the hyperparameter that weights the penalty.
    strength_name = "strength"

    def get_group_axes(self, kernel: Kernel) -> Sequence[int]:
        """Return the axes that one group spans. If there are none, each weight is a group."""
        return ()

    def bind(self, model_info: ModelInfo) -> None:
        super().bind(model_info)
        if self.exact_zeros:
            # The penalty's subgradient. Its norm is 1 for a nonzero group, and less for a zero group.
            self.subgradients = self.add_kernel_state("subgradient", ops.ones_like)
            self.velocity = self.add_state("velocity", ops.zeros(()))

    def validate_lora(self, kernel: Kernel) -> None:
        if self.exact_zeros:
            raise self.make_error(
                f"cannot produce exact zeros in the LoRA layer {kernel.layer.name!r}. Pass `exact_zeros=False` to "
                "penalize its effective kernel, or select other layers with `where`."
            )

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        if not self.exact_zeros:
            return
        for sub_optimizer in get_optimizers(optimizer, (kernel.variable for kernel in self.kernels)):
            if not step_sizes.is_supported_optimizer(sub_optimizer):
                raise self.make_error(
                    f"cannot produce exact zeros with {type(sub_optimizer).__name__}, only with "
                    f"{step_sizes.SUPPORTED_OPTIMIZERS}. Pass `exact_zeros=False` to differentiate the penalty."
                )

    def compute_weight_penalty(self, step: StepContext) -> Tensor | None:
        return None if self.exact_zeros else self._compute_penalty(step)

    def compute_proximal_penalty(self, step: StepContext) -> Tensor | None:
        return self._compute_penalty(step) if self.exact_zeros else None

    def _compute_penalty(self, step: StepContext) -> Tensor:
        def sum_group_norms(kernel: Kernel) -> Tensor:
            return ops.sum(_compute_group_norms(kernel.compute_value(), self.get_group_axes(kernel)))

        return self.get_hyperparameter(self.strength_name, step.count) * self.sum_over_kernels(sum_group_norms)

    def on_update_end(self, update: Update) -> None:
        if not self.exact_zeros:
            return
        strength = self.get_hyperparameter(self.strength_name, update.step.count)
        # The SGD step size is cached, so that `velocity` is updated once for all kernels.
        get_sgd_step_size = functools.cache(lambda step: step_sizes.compute_sgd_step_size(update, step, self.velocity))
        for kernel in self.kernels:
            variable, axes = kernel.variable, self.get_group_axes(kernel)
            optimizer_step, subgradient_variable = update.get_optimizer_step(variable), self.subgradients[kernel]
            if is_sgd := isinstance(optimizer_step.optimizer, keras.optimizers.SGD):
                threshold = strength * get_sgd_step_size(optimizer_step)
            else:
                threshold = strength * step_sizes.compute_adaptive_step_sizes(optimizer_step, variable)
            weights = ops.cast(variable, "float32")
            previous_weights = ops.cast(update.get_previous_value(variable), "float32")
            window_size = ops.minimum(optimizer_step.update_count, _AVERAGING_WINDOW)
            new_weights, subgradient = _shrink_weights(
                weights, previous_weights, subgradient_variable.value, threshold, window_size, axes
            )
            if not is_sgd:
                # An adaptive step size is very large for a weight that has had no gradient, such as an unused
                # embedding row. Limit the shrinkage to the optimizer's own step plus the learning rate.
                max_shrinkage = ops.abs(weights - previous_weights) + optimizer_step.learning_rate
                new_weights = ops.clip(new_weights, weights - max_shrinkage, weights + max_shrinkage)
            update.assign(variable, new_weights)
            is_zero_group = _compute_group_norms(new_weights, axes) == 0
            update.assign(subgradient_variable, ops.where(is_zero_group, subgradient, 1.0), owner=variable)

    def project_weights(self, step: StepContext) -> None:
        if not self.exact_zeros:
            return
        for kernel in self.kernels:
            norms = _compute_group_norms(self.subgradients[kernel], self.get_group_axes(kernel))
            mask = ops.cast(norms >= _MIN_NONZERO_SUBGRADIENT_NORM, kernel.variable.dtype)
            kernel.variable.assign(kernel.variable * mask)


def _compute_group_norms(weights: Tensor, axes: Sequence[int]) -> Tensor:
    return compute_unit_norms(weights, axes) if axes else compute_magnitudes(weights)


def _shrink_weights(
    weights: Tensor,
    previous_weights: Tensor,
    subgradient: Tensor,
    threshold: Tensor,
    window_size: Tensor,
    axes: Sequence[int],
) -> tuple[Tensor, Tensor]:
    """Return the weights and the subgradient after a proximal step that spans the last `window_size` updates.

    The shrinkage of those updates is added back, and then applied together with this update's. A weight that
    keeps its sign from `previous_weights` shrinks by exactly `threshold`, as in soft thresholding. For a zero weight
    the subgradient becomes a moving average of the optimizer's steps, in units of `threshold`.
    """
    norms = _compute_group_norms(previous_weights, axes)
    direction = previous_weights / ops.maximum(norms, _EPSILON) if axes else ops.sign(previous_weights)
    subgradient = ops.where(norms > 0, direction, subgradient)
    unshrunk_weights = weights + window_size * threshold * subgradient
    total_threshold = ops.maximum((window_size + 1) * threshold, _EPSILON)
    if axes:
        # Clipping only prevents overflow in the squares: a group with a clipped value is nonzero in any case.
        is_nonzero = compute_unit_norms(ops.clip(unshrunk_weights / total_threshold, -2.0, 2.0), axes) >= 1
        new_norms = ops.where(is_nonzero, _solve_group_norms(unshrunk_weights, total_threshold, axes), 0.0)
        new_subgradient = unshrunk_weights / (new_norms + total_threshold)
    else:
        new_subgradient = ops.clip(unshrunk_weights / total_threshold, -1.0, 1.0)
        is_nonzero = ops.abs(new_subgradient) == 1
    new_weights = weights - threshold * (new_subgradient + window_size * (new_subgradient - subgradient))
    return ops.where(ops.logical_or(is_nonzero, threshold == 0), new_weights, 0.0), new_subgradient


def _solve_group_norms(unshrunk_weights: Tensor, threshold: Tensor, axes: Sequence[int]) -> Tensor:
    """Solve `norm(unshrunk_weights / (radius + threshold)) = 1` for `radius`, in closed form or by Newton's method."""
    norms = compute_unit_norms(unshrunk_weights, axes)
    if len(threshold.shape) == 0:
        return ops.maximum(norms - threshold, 0.0)
    radius = ops.maximum(norms - ops.max(threshold, axis=axes, keepdims=True), 0.0)
    for _ in range(_NEWTON_STEP_COUNT):
        squares = ops.square(unshrunk_weights / (radius + threshold))
        squared_norm = ops.sum(squares, axis=axes, keepdims=True)
        slope = ops.sum(squares / (radius + threshold), axis=axes, keepdims=True)
        radius = ops.maximum(radius + ops.divide_no_nan((ops.sqrt(squared_norm) - 1) * squared_norm, slope), 0.0)
    return radius
