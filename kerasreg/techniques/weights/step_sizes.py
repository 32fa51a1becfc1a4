"""Effective step sizes: the change that an optimizer applies to each weight per unit of constant gradient."""

import math

import keras
from keras import ops, optimizers

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.update import OptimizerStep, Update

SUPPORTED_OPTIMIZERS = "SGD (with or without momentum), Adam, AdamW, Adagrad and RMSprop (not centered, no momentum)"


def is_supported_optimizer(optimizer: keras.Optimizer) -> bool:
    if _has_update_rule(optimizer, optimizers.RMSprop):
        return not optimizer.centered and not optimizer.momentum
    return any(_has_update_rule(optimizer, base) for base in (optimizers.SGD, optimizers.Adam, optimizers.Adagrad))


def compute_sgd_step_size(update: Update, step: OptimizerStep, velocity: keras.Variable) -> Tensor:
    """Return SGD's step size and update `velocity`, the momentum of a unit gradient under past learning rates."""
    momentum, learning_rate = step.optimizer.momentum, step.learning_rate
    if step.optimizer is update.optimizer:
        new_velocity = ops.where(step.update_count > 0, momentum * velocity, 0.0) + learning_rate
        update.assign(velocity, new_velocity)
    else:
        # The sub-optimizers of a `MultiOptimizer` cannot share the single `velocity` variable.
        new_velocity = momentum * _recompute_velocity(step) + learning_rate if momentum else learning_rate
    return momentum * new_velocity + learning_rate if step.optimizer.nesterov else new_velocity


def _recompute_velocity(step: OptimizerStep) -> Tensor:
    """Return the velocity of a unit gradient before `step`, to a relative error of 1e-6."""
    momentum, schedule = step.optimizer.momentum, compat.get_learning_rate_source(step.optimizer)
    if not isinstance(schedule, optimizers.schedules.LearningRateSchedule):
        update_count = step.update_count
        geometric_sum = (1 - ops.power(momentum, update_count)) / (1 - momentum) if momentum < 1 else update_count
        return step.learning_rate * geometric_sum

    def update_velocity(index: Tensor, velocity: Tensor) -> Tensor:
        # Schedules count batches, not updates.
        batch_index = (index + 1) * (step.optimizer.gradient_accumulation_steps or 1) - 1
        return momentum * velocity + ops.cast(schedule(batch_index), "float32")

    start = ops.maximum(step.update_count - math.log(1e-6) / math.log(momentum), 0) if momentum < 1 else 0
    start, stop = ops.cast(start, "int32"), ops.cast(step.update_count, "int32")
    return ops.fori_loop(start, stop, update_velocity, ops.zeros((), "float32"))


def compute_adaptive_step_sizes(step: OptimizerStep, variable: keras.Variable) -> Tensor:
    optimizer, learning_rate = step.optimizer, step.learning_rate

    def get_slot(name: str) -> Tensor:
        return ops.cast(compat.get_optimizer_slot(optimizer, name, variable), "float32")

    if isinstance(optimizer, optimizers.Adam):
        # For a constant gradient the bias-corrected first moment is that gradient, so only `beta_2` appears.
        corrected_rate = learning_rate * ops.sqrt(1 - ops.power(optimizer.beta_2, step.update_count + 1))
        second_moment = get_slot("velocity_hats" if optimizer.amsgrad else "velocities")
        return corrected_rate / (ops.sqrt(second_moment) + optimizer.epsilon)
    second_moment = get_slot("accumulators" if isinstance(optimizer, optimizers.Adagrad) else "velocities")
    return learning_rate * ops.rsqrt(second_moment + optimizer.epsilon)


def _has_update_rule(optimizer: keras.Optimizer, base: type[keras.Optimizer]) -> bool:
    return type(optimizer).update_step is base.update_step
