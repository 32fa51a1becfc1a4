"""Fixed and learned loss weights for multi-task learning."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor, backend
from kerasreg.core.batch import Batch, average_over_replicas
from kerasreg.core.forward import ForwardPass, StepContext
from kerasreg.core.heads import Head
from kerasreg.core.technique import Stage, Technique
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import is_builtin
from kerasreg.utils.hyperparameter import FloatOrSchedule, HyperparameterVariable
from kerasreg_base.errors import suggest_names

type LossFunction = Callable[[Tensor, Tensor], Tensor]


@keras.saving.register_keras_serializable("kerasreg")
class MultiTask(Technique):
    """Fixed or learned weights on the loss of each output. The logged losses are unweighted.

    Args:
        task_weights: A number or a schedule for each output name. Omitted outputs have a weight of 1.
            Assigning a new dictionary takes effect without retracing.
        learned: Whether to also divide each loss by a learned scale `exp(s)`, and add the penalty `s`
            (Kendall et al., 2018). The scale tracks the loss in excess of a perfect prediction's, so an
            additive constant has no effect. A regression task's scale is initialized from its first batch, so
            neither its units nor `compile`'s `loss_weights` matter. Defaults to true without `task_weights`.
        name: The name of that penalty in the logs.

    Raises:
        KerasregError: If a weight is negative or names no output, or fewer than two outputs have a loss.

    Example:
        >>> technique = kr.MultiTask({"price": 0.3})
        >>> model = kr.regularize(kr.models.multitask((4,), {"kind": 3, "price": 1}, hidden=(8,)), [technique])
        >>> technique.task_weights
        {'price': 0.3}
    """

    exclusive = True
    # `compute_batch_penalty` initializes `initial_scales`, before any other technique evaluates the weighted loss.
    stage = Stage.BATCH_SETUP

    def __init__(
        self,
        task_weights: Mapping[str, FloatOrSchedule] | None = None,
        learned: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.task_weights = task_weights or {}
        self.learned = not task_weights if learned is None else learned

    @property
    def task_weights(self) -> dict[str, FloatOrSchedule]:
        return {task: weight.value for task, weight in self.hyperparameters.items() if weight.value != 1}

    @task_weights.setter
    def task_weights(self, weights: Mapping[str, FloatOrSchedule]) -> None:
        if not isinstance(weights, Mapping):
            raise self.make_error(f"requires `task_weights` to be a dictionary by output name. Received: {weights!r}")
        if self.built:
            self._check_task_names(weights)
        for task in dict.fromkeys([*self.hyperparameters, *weights]):
            self._assign_task_weight(task, weights.get(task, 1.0))

    def create_bound_copy(self) -> Self:
        bound_copy = super().create_bound_copy()
        if not self.built:
            # The `task_weights` property omits weights of 1, whose keys `bind` must also validate.
            bound_copy.task_weights = {task: weight.value for task, weight in self.hyperparameters.items()}
        return bound_copy

    def bind(self, model_info: ModelInfo) -> None:
        self._check_task_names(self.hyperparameters)
        for task in model_info.output_names:
            if task not in self.hyperparameters:
                self._assign_task_weight(task, 1.0)
            # Reinsert in output order, so that a reloaded model has its variables in the same order.
            self.hyperparameters[task] = self.hyperparameters.pop(task)
        if self.learned:
            zeros = ops.zeros((len(model_info.output_names),))
            self.log_scales = [self.add_state("log_scale", zero, trainable=True) for zero in ops.unstack(zeros)]
            self.initial_scales = self.add_state("initial_scales", zeros)

    def validate(self, others: Sequence[Technique]) -> None:
        if len(output_names := self.model_info.output_names) < 2:
            raise self.make_error(f"requires at least 2 outputs, as in kr.models.multitask. Received: {output_names}")

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        if len(batch.heads) < 2:
            raise self.make_error(f"requires at least 2 outputs with a loss. Received: {len(batch.heads)}")

    def transform_batch(self, batch: Batch, step: StepContext, seed: keras.random.SeedGenerator) -> Batch:
        weights = [self._get_fixed_weight(head, step) for head in batch.heads]
        if not self.learned:
            return replace(batch, task_weights=lambda losses: weights)
        # The loss and the penalty share one read: under TensorFlow, a second read can race with the update.
        precisions = [ops.exp(-backend.read_value(self.log_scales[head.index])) for head in batch.heads]

        def compute_factors(losses: object) -> list[Tensor]:
            divisors = ops.where(self.initial_scales.value > 0, self.initial_scales.value, 1.0)
            return [
                weight * precision / divisors[head.index]
                for head, weight, precision in zip(batch.heads, weights, precisions, strict=True)
            ]

        return replace(batch, task_weights=compute_factors)

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor | None:
        batch, step = forward_pass.batch, forward_pass.step
        if not (self.learned and step.training and batch.task_weights):
            return None
        initial_scales, scales, penalty = ops.unstack(self.initial_scales.value, len(self.log_scales)), [], 0.0
        for head in batch.heads:
            scale, initial_scale = (head.weight * value for value in _estimate_scale(head, forward_pass))
            scales.append(scale)
            # The entry is zero until the task's first target, and always for classification, whose loss has no units.
            if head.kind == "other":
                stored_scale = initial_scales[head.index]
                initial_scales[head.index] = ops.where(stored_scale > 0, stored_scale, initial_scale)
        self.initial_scales.assign(ops.stack(initial_scales))
        for head, scale, factor in zip(batch.heads, scales, batch.task_weights([]), strict=True):
            weight, log_scale = self._get_fixed_weight(head, step), self.log_scales[head.index]
            # The second term is zero, with the gradient of `scale * factor` with respect to `log_scale`.
            term = weight * log_scale - (log_scale - ops.stop_gradient(log_scale)) * scale * factor
            penalty += ops.where(scale > 0, term, 0.0)
        return penalty

    def current_weights(self) -> dict[str, float]:
        """Return the factor on each task's loss in training, excluding `compile`'s `loss_weights`.

        Returns:
            The product of the fixed and the learned weight, by output name. A schedule counts as 1.

        Raises:
            KerasregError: If the technique has not been passed to `kr.regularize`.

        Example:
            >>> technique = kr.MultiTask({"price": 0.3})
            >>> model = kr.regularize(kr.models.multitask((4,), {"kind": 3, "price": 1}, hidden=(8,)), [technique])
            >>> technique.current_weights()
            {'kind': 1.0, 'price': 0.3}
        """
        technique, weights = self.bound, {}
        for index, (task, weight) in enumerate(technique.hyperparameters.items()):
            weights[task] = weight.value if isinstance(weight.value, float) else 1.0
            if technique.learned:
                initial_scale = float(technique.initial_scales[index]) or 1.0
                weights[task] *= float(ops.exp(-technique.log_scales[index])) / initial_scale
        return weights

    def get_target_names(self) -> list[str]:
        return self.model_info.output_names

    def _get_fixed_weight(self, head: Head, step: StepContext) -> Tensor:
        return self.get_hyperparameter(self.model_info.output_names[head.index], step.count)

    def _assign_task_weight(self, task: str, value: FloatOrSchedule) -> None:
        if task not in self.hyperparameters:
            label = f"MultiTask's `task_weights[{task!r}]`"
            self.hyperparameters[task] = HyperparameterVariable(label, {}, accepts_schedule=True)
            self.hyperparameters[task].assign(1.0)
        self.hyperparameters[task].assign(value)

    def _check_task_names(self, tasks: Iterable[str]) -> None:
        for task in tasks:
            if task not in self.model_info.output_names:
                hint = suggest_names(task, self.model_info.output_names)
                raise self.make_error(f"requires output names as `task_weights` keys. Received: {task!r}. {hint}")


def _estimate_scale(head: Head, forward_pass: ForwardPass) -> tuple[Tensor, Tensor]:
    """Return the nonnegative scale of the head's loss on this batch, and the value to initialize a scale with.

    The scale is the mean excess of the loss over the loss of predicting the targets, which cancels additive constants.
    Where the targets are not the optimal outputs, as for logits or distribution parameters, that excess is undefined
    or falls below zero. Half the mean absolute deviation of the losses then replaces it: the mean of nonnegative
    values is never smaller. The deviation can be near zero in an untrained model, so its initial value is at least 1.
    """

    def reduce_losses(loss_function: LossFunction) -> Tensor:
        batch = replace(forward_pass.batch, heads=[replace(head, loss_function=loss_function)])
        [(loss, _)] = batch.compute_head_losses(forward_pass.outputs)
        return average_over_replicas(ops.stop_gradient(ops.cast(loss, "float32")))

    def compute_excess(targets: Tensor, outputs: Tensor) -> Tensor:
        losses = head.loss_function(targets, outputs)
        if [size for size in targets.shape[1:] if size != 1] != [size for size in outputs.shape[1:] if size != 1]:
            return ops.zeros_like(losses)
        return losses - head.loss_function(targets, ops.reshape(targets, ops.shape(outputs)))

    def compute_deviation(loss_function: LossFunction, weighted_loss: Tensor) -> Tensor:
        mean = ops.divide_no_nan(weighted_loss, total_weight)
        deviation = reduce_losses(lambda *args: ops.abs(ops.cast(loss_function(*args), "float32") - mean)) / 2
        # Equal losses deviate by rounding errors only.
        return ops.where(deviation > 1e-6 * ops.abs(weighted_loss), deviation, 0.0)

    loss = reduce_losses(head.loss_function)
    if head.kind != "other" and is_builtin(head.loss) and is_builtin(compat.get_wrapped_function(head.loss)):
        return loss, loss
    total_weight = reduce_losses(lambda *args: ops.ones_like(head.loss_function(*args)))
    excess, deviation = reduce_losses(compute_excess), compute_deviation(head.loss_function, loss)
    is_valid = ops.logical_and(ops.isfinite(excess), excess > 0)
    is_valid = ops.logical_and(is_valid, excess >= ops.minimum(deviation, compute_deviation(compute_excess, excess)))
    initial_deviation = ops.where(total_weight > 0, ops.maximum(deviation, 1.0), 0.0)
    return ops.where(is_valid, excess, deviation), ops.where(is_valid, excess, initial_deviation)
