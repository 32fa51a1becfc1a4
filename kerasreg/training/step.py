"""The training and evaluation steps, which call the techniques' hooks in order."""

from collections.abc import Sequence
from dataclasses import replace

import keras
from keras import ops

from kerasreg._backend import Nest, Tensor, backend
from kerasreg._backend.protocol import Logs
from kerasreg.core import heads
from kerasreg.core.batch import Batch
from kerasreg.core.forward import ForwardPass, StepContext, apply_batch_transforms
from kerasreg.core.mixed_inputs import split_mixed_inputs
from kerasreg.core.technique import Technique
from kerasreg.core.update import Update, should_fuse_update, unwrap_optimizer
from kerasreg.graph import interception
from kerasreg.graph.model_info import ModelInfo
from kerasreg.training.logs import NETWORK_LOSSES, NETWORK_REGULARIZERS, update_loss_trackers, update_metrics
from kerasreg.utils.random import offset_replica_seeds
from kerasreg_base.errors import KerasregError


class StepRunner:
    """Runs the steps of a regularized `model` on its variables. `pure_step` turns the same step into a pure function.

    Attributes:
        techniques: The model's techniques, sorted by stage.
        is_bfloat16_safe: False if the last `fit` found inputs that bfloat16 would round too coarsely.
    """

    def __init__(self, model: keras.Model, model_info: ModelInfo) -> None:
        self.model, self.model_info, self.is_bfloat16_safe = model, model_info, True
        self.techniques: list[Technique] = sorted(model.techniques, key=lambda technique: technique.stage)

    def validate_techniques(self) -> None:
        for technique in self.techniques:
            others = [other for other in self.techniques if other is not technique]
            if technique.exclusive and any(type(other) is type(technique) for other in others):
                raise technique.make_error("can be on a model only once.")
            technique.validate(others)

    def validate_training(self, batch: Batch) -> None:
        self.validate_techniques()
        for technique in self.techniques:
            technique.validate_training(unwrap_optimizer(self.model.optimizer), batch)

    def create_context(self, training: bool = False) -> StepContext:
        """Return the `StepContext` of the current batch. If `training` is true, advance the seed generator."""
        step_count = backend.read_value(self.model.counters.step)
        return StepContext(step_count, self.model.seed_generator.next() if training else None, training)

    def create_batch(self, data: Nest) -> Batch:
        inputs, targets, sample_weights = keras.utils.unpack_x_y_sample_weight(data)
        inputs, groups = split_mixed_inputs(inputs)
        flat_inputs = self.model_info.flatten_inputs(inputs)
        outputs = self.model_info.get_output_specs(self.model_info.pack_inputs(flat_inputs, inputs))
        targets = heads.align_with_outputs(targets, outputs, self.model, "y")
        sample_weights = heads.align_with_outputs(sample_weights, outputs, self.model, "sample_weight")
        batch_heads = heads.create_heads(self.model, outputs, targets)
        return Batch(inputs, flat_inputs, targets, sample_weights, batch_heads, groups=groups)

    def compute_outputs(self, inputs: Nest, training: bool) -> Nest:
        batch = Batch(inputs, self.model_info.flatten_inputs(inputs))
        return self._create_forward_pass(batch, self.create_context(training)).execute().outputs

    def train_step(self, data: Nest) -> Logs:
        model, variables = self.model, self.model.trainable_weights
        step, batch = self.create_context(training=True), self.create_batch(data)
        self.validate_training(batch)
        loss_scale = model.optimizer.scale_loss(ops.ones((), "float32"))
        step = replace(step, loss_scale=loss_scale, use_bfloat16=model.fast and self.is_bfloat16_safe)
        scale = loss_scale / backend.get_replica_count()
        with offset_replica_seeds(model):
            forward_pass = self._create_forward_pass(batch, step)

            def compute_objective() -> tuple[Tensor, Logs]:
                penalties = self._compute_batch_penalties(forward_pass.execute())
                update_metrics(model, forward_pass)
                return scale * sum(penalties.values(), update_loss_trackers(model, forward_pass)), penalties

            gradients, penalties = backend.compute_gradients(compute_objective, variables)
            if not batch.heads and not forward_pass.added_losses:
                raise KerasregError("There is no loss to train on. Pass `loss` to `compile`.")
            gradients = self._recompute_at_perturbed_weights(forward_pass, gradients, variables, scale)
        model.penalty_logs.update(self._apply_gradients(gradients, variables, step, scale) | penalties, batch.mean_size)
        model.counters.step.assign_add(1)
        return model.get_metrics_result()

    def test_step(self, data: Nest) -> Logs:
        step = self.create_context()
        forward_pass = self._create_forward_pass(self.create_batch(data), step).execute()
        update_loss_trackers(self.model, forward_pass)
        update_metrics(self.model, forward_pass)
        penalties = self.compute_weight_penalties(step)[1] | self._compute_batch_penalties(forward_pass)
        self.model.penalty_logs.update(penalties, forward_pass.batch.mean_size)
        return self.model.get_metrics_result()

    def compute_weight_penalties(self, step: StepContext) -> tuple[Tensor, Logs]:
        """Return the sum of the differentiable terms, and each technique's total including proximal terms."""
        differentiable_sum, penalties = ops.zeros((), "float32"), {}
        for technique in self.techniques:
            if (penalty := _check_scalar(technique, technique.compute_weight_penalty(step))) is not None:
                differentiable_sum, penalties[technique.name] = differentiable_sum + penalty, penalty
            if (proximal_penalty := _check_scalar(technique, technique.compute_proximal_penalty(step))) is not None:
                penalties[technique.name] = proximal_penalty if penalty is None else penalty + proximal_penalty
        regularized_weights = (weight for weight in self.model_info.model.trainable_weights if weight.regularizer)
        if terms := [ops.sum(ops.cast(weight.regularizer(weight), "float32")) for weight in regularized_weights]:
            penalties[NETWORK_REGULARIZERS] = sum(terms)
            differentiable_sum += penalties[NETWORK_REGULARIZERS]
        return differentiable_sum, penalties

    def _create_forward_pass(self, batch: Batch, step: StepContext) -> ForwardPass:
        if step.training:
            batch = apply_batch_transforms(batch, self.techniques, step)
        return ForwardPass(self.model_info, self.techniques, batch, step)

    def _compute_batch_penalties(self, forward_pass: ForwardPass) -> Logs:
        batch = forward_pass.batch
        terms = {
            technique.name: _check_scalar(technique, technique.compute_batch_penalty(forward_pass))
            for technique in self.techniques
        }
        if forward_pass.added_losses:
            terms[NETWORK_LOSSES] = batch.compute_mean(sum(forward_pass.added_losses) * ops.cast(batch.size, "float32"))
        return {name: term for name, term in terms.items() if term is not None}

    def _recompute_at_perturbed_weights(
        self, forward_pass: ForwardPass, gradients: list[Tensor], variables: Sequence[keras.Variable], scale: Tensor
    ) -> list[Tensor]:
        """Return the gradients at the perturbed weights, or `gradients` if no technique perturbs a weight."""
        # The "gradient" of a float8 scale is its next value.
        variable_gradients = [
            (variable, gradient)
            for variable, gradient in zip(variables, gradients, strict=True)
            if gradient is not None and not variable.overwrite_with_gradient
        ]
        offsets = [
            offset
            for technique in self.techniques
            for offset in technique.compute_weight_perturbations(variable_gradients, forward_pass.step)
        ]
        if not offsets:
            return gradients

        def compute_objective() -> tuple[Tensor, None]:
            with interception.override_variables([]):
                replay = forward_pass.replay_forward(weights=[(weight, weight + offset) for weight, offset in offsets])
                penalties = self._compute_batch_penalties(replay)
                return scale * sum(penalties.values(), forward_pass.batch.compute_data_loss(replay.outputs)), None

        perturbed_gradients, _ = backend.compute_gradients(compute_objective, variables)
        return [
            gradient if variable.overwrite_with_gradient else new_gradient
            for variable, gradient, new_gradient in zip(variables, gradients, perturbed_gradients, strict=True)
        ]

    def _apply_gradients(
        self, gradients: list[Tensor], variables: list[keras.Variable], step: StepContext, scale: Tensor
    ) -> Logs:
        """Add the gradients of the weight penalties, update the weights, and return those penalties."""
        optimizer = self.model.optimizer

        def compute_objective() -> tuple[Tensor, Logs]:
            differentiable_sum, penalties = self.compute_weight_penalties(step)
            return scale * differentiable_sum, penalties

        def update_weights(gradients: list[Tensor]) -> Logs:
            penalty_gradients, penalties = backend.compute_gradients(compute_objective, variables)
            if variables:
                update = Update(optimizer, [*map(_add_gradients, gradients, penalty_gradients)], variables, step)
                for technique in self.techniques:
                    technique.on_update_end(update)
            return penalties

        if not should_fuse_update(optimizer, gradients, variables, self.techniques):
            return update_weights(gradients)
        if not optimizer.built:
            optimizer.build(variables)
        return backend.call_fused(update_weights, gradients)


def _check_scalar(technique: Technique, penalty: Tensor | None) -> Tensor | None:
    """Return `penalty`. One with axes would be optimized as its sum, but logged as its mean."""
    if shape := tuple(getattr(penalty, "shape", None) or ()):
        raise technique.make_error(f"must return a scalar penalty. Received: {shape=}")
    return penalty


def _add_gradients(left: Tensor, right: Tensor) -> Tensor:
    if left is None or right is None:
        return right if left is None else left
    return backend.convert_to_dense(left) + backend.convert_to_dense(right)
