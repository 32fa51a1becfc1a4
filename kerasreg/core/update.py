"""One optimizer update, and the assignments that techniques make after it."""

import functools
import math
from collections.abc import Iterable, Sequence

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor, backend
from kerasreg.core.forward import StepContext
from kerasreg.graph.traversal import is_builtin
from kerasreg.utils.hyperparameter import HyperparameterMixin

# Below this number of parameters, XLA compilation is likely to take longer than it saves.
_MIN_FUSED_PARAMETERS = 50_000


def unwrap_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    return optimizer.inner_optimizer if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) else optimizer


def get_optimizers(optimizer: keras.Optimizer, variables: Iterable[keras.Variable]) -> list[keras.Optimizer]:
    """Return the optimizer that updates each variable, inside any `LossScaleOptimizer` and `MultiOptimizer`."""
    optimizer = unwrap_optimizer(optimizer)
    is_multi = isinstance(optimizer, keras.optimizers.MultiOptimizer)
    return [compat.get_assigned_optimizer(optimizer, variable) if is_multi else optimizer for variable in variables]


def should_fuse_update(
    optimizer: keras.Optimizer,
    gradients: Sequence[Tensor],
    variables: Sequence[keras.Variable],
    techniques: Sequence[HyperparameterMixin],
) -> bool:
    """Return whether to compile the update with XLA. User code is excluded, since XLA may not support its ops."""
    if not backend.has_cpu_kernels() or backend.has_strategy():
        return False
    optimizers = get_optimizers(optimizer, variables)
    components = [optimizer, unwrap_optimizer(optimizer), *optimizers, *techniques]
    components += map(compat.get_learning_rate_source, optimizers)
    for technique in techniques:
        components += [hyperparameter.value for hyperparameter in technique.hyperparameters.values()]
    for variable in variables:
        components += [variable.regularizer, variable.constraint]
    return (
        all(is_builtin(component) or isinstance(component, float | None) for component in components)
        and all(gradient is None or backend.is_dense(gradient) for gradient in gradients)
        and sum(math.prod(variable.shape) for variable in variables) >= _MIN_FUSED_PARAMETERS
    )


class OptimizerStep:
    """One optimizer's part of an `Update`. It is created before the gradients are applied.

    Attributes:
        optimizer: The optimizer, which wraps no other.
        learning_rate: The learning rate of this update, as a float32 scalar.
        update_count: The number of updates applied before this one, as a float32 scalar.
    """

    def __init__(self, optimizer: keras.Optimizer) -> None:
        self.optimizer = optimizer
        self.learning_rate = ops.cast(backend.read_value(optimizer.learning_rate), "float32")
        self._iterations = backend.read_value(optimizer.iterations)
        self.update_count = ops.cast(self._iterations, "float32")

    @functools.cached_property
    def is_applied(self) -> Tensor:
        """A boolean scalar that is false if the optimizer skipped this update."""
        return backend.read_value(self.optimizer.iterations) > self._iterations

    def shift_slots(self, variable: keras.Variable, offset: Tensor) -> None:
        """Update the optimizer's copies of `variable`, to which a technique is adding `offset`."""
        if self.optimizer.use_ema:
            # The optimizer has already averaged in the value that is being replaced.
            weight = ops.where(self.update_count > 0, 1 - self.optimizer.ema_momentum, 1.0)
            compat.get_ema_variable(self.optimizer, variable).assign_add(ops.cast(weight, offset.dtype) * offset)
        if isinstance(self.optimizer, keras.optimizers.ScheduleFreeAdamW):
            # The variable is an average of this slot's iterates, and would converge back to them.
            compat.get_optimizer_slot(self.optimizer, "momentums", variable).assign_add(offset)


class Update:
    """The optimizer update that has just run. `Technique.on_update_end` receives it.

    Change weights and technique state only through `assign`. Under gradient accumulation, or after an overflow
    under loss scaling, the optimizer skips the update, and `assign` does too.

    Attributes:
        step: The `StepContext` of the training step.
        optimizer: The optimizer, without any `LossScaleOptimizer` wrapper.
        learning_rate: The learning rate of this update, as a float32 scalar. It is not defined for a
            `MultiOptimizer`: use `get_optimizer_step` to support one.
        update_count: The number of updates applied before this one, as a float32 scalar. It is not defined for a
            `MultiOptimizer` either.

    Example:
        >>> class ClipUpdate(kr.KernelTechnique):
        ...     def on_update_end(self, update):
        ...         for kernel in self.kernels:
        ...             previous_value = update.get_previous_value(kernel.variable)
        ...             delta = keras.ops.clip(kernel.variable - previous_value, -0.1, 0.1)
        ...             update.assign(kernel.variable, previous_value + delta)
        >>> model = kr.regularize(kr.models.mlp((4,), 2), [ClipUpdate()])
    """

    def __init__(
        self,
        optimizer: keras.Optimizer,
        gradients: Sequence[Tensor],
        variables: Sequence[keras.Variable],
        step: StepContext,
    ) -> None:
        self.step, self.optimizer = step, unwrap_optimizer(optimizer)
        if isinstance(self.optimizer, keras.optimizers.MultiOptimizer) and not optimizer.built:
            optimizer.build(variables)
        optimizers = get_optimizers(optimizer, variables)
        steps = {component: OptimizerStep(component) for component in dict.fromkeys(optimizers)}
        self._optimizer_steps = {
            id(variable): steps[component] for variable, component in zip(variables, optimizers, strict=True)
        }
        if single_step := steps.get(self.optimizer):
            self.learning_rate, self.update_count = single_step.learning_rate, single_step.update_count
        self._previous_values = {id(variable): backend.read_value(variable) for variable in variables}
        backend.apply_gradients(optimizer, gradients, variables)
        may_skip = self.optimizer is not optimizer or any(component.gradient_accumulation_steps for component in steps)
        applied_flags = (optimizer_step.is_applied for optimizer_step in steps.values())
        self._is_any_applied = ops.any(ops.stack(list(applied_flags))) if may_skip else None

    def get_optimizer_step(self, variable: keras.Variable) -> OptimizerStep:
        """Return the part of the update that applies to the trainable `variable`.

        Returns:
            An object with the attributes `optimizer`, `learning_rate`, `update_count` and `is_applied`.
        """
        return self._optimizer_steps[id(variable)]

    def get_previous_value(self, variable: keras.Variable) -> Tensor:
        """Return the value that the trainable `variable` had before the optimizer updated it."""
        return self._previous_values[id(variable)]

    def assign(self, variable: keras.Variable, value: Tensor, owner: keras.Variable | None = None) -> None:
        """Assign `value` to `variable`, unless the optimizer skipped this update.

        The optimizer's own copies of a weight, such as its moving average, are updated to match.

        Args:
            variable: A trainable weight, or a variable from `Technique.add_state`.
            value: The new value. It is cast to the dtype of `variable`.
            owner: For technique state, the trainable weight whose optimizer decides whether to skip. By default,
                state is assigned unless all optimizers skipped.
        """
        value = ops.cast(value, variable.dtype)
        optimizer_step = self._optimizer_steps.get(id(variable if owner is None else owner))
        if self._is_any_applied is not None:
            is_applied = optimizer_step.is_applied if optimizer_step else self._is_any_applied
            value = ops.where(is_applied, value, variable.value)
        if id(variable) in self._optimizer_steps:
            self._optimizer_steps[id(variable)].shift_slots(variable, value - variable.value)
        variable.assign(value)
