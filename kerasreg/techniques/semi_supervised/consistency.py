"""Consistency regularization between two random views of an example."""

import math
from collections.abc import Sequence

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor, backend
from kerasreg.core.batch import Batch, compute_weighted_mean
from kerasreg.core.forward import ForwardPass
from kerasreg.core.heads import Head
from kerasreg.core.mixed_inputs import NEIGHBORS, UNLABELED
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.padding import find_padding
from kerasreg.layers.random_affine import DEFAULT_RANGES, AffineParameters
from kerasreg.techniques.augmentation.augment import Augment
from kerasreg.techniques.heads import find_image_heads, find_regression_heads
from kerasreg.techniques.semi_supervised.base import ConsistencyTechnique, compute_mean_squared_difference
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg.utils.random import get_per_example_shape

_MIN_PROBABILITY = 1e-8


@keras.saving.register_keras_serializable("kerasreg")
class Consistency(ConsistencyTechnique):
    """A penalty on the difference between the predictions `p` and `q` for two random views of an example.

    For classification it is `-log(sum(p * q)) + balance * KL(mean prediction || label frequencies)`. For
    regression it is the mean squared difference. The views differ by the model's `Augment`, by `noise` and by
    dropout. An image classifier without `Augment` gets the default affine transform. The examples are the
    unlabeled data of `kr.data.mix` or, without any, the labeled inputs.

    Each numeric argument takes a number or a schedule.

    Args:
        strength: The weight of the penalty.
        noise: The standard deviation of the Gaussian noise on the views, relative to that of each feature
            or channel.
        balance: The weight of the class balance term, which prevents a collapse to one class.
        neighbors: The probability that the second view is of a neighbor, from `kr.data.mix(neighbors=...)`.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is out of range, the two views would be identical, the model has no loss,
            the classes are not on the last output axis, or `neighbors` is set and the data have none.

    Example:
        >>> techniques = [kr.Augment(), kr.Consistency(strength=2.0)]
        >>> model = kr.regularize(kr.models.mlp((8, 8, 1), 2, hidden=(8,)), techniques)
    """

    noise = Hyperparameter()
    balance = Hyperparameter()
    neighbors = Hyperparameter(at_most=1)

    def __init__(
        self,
        strength: FloatOrSchedule = 1.0,
        noise: FloatOrSchedule = 0.15,
        balance: FloatOrSchedule = 2.0,
        neighbors: FloatOrSchedule = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.strength, self.noise, self.balance, self.neighbors = strength, noise, balance, neighbors

    def bind(self, model_info: ModelInfo) -> None:
        super().bind(model_info)
        outputs = keras.tree.flatten(model_info.get_output_specs(model_info.input_specs))
        unit_counts = [(output.shape[-1] or 1) if len(output.shape) > 1 else 1 for output in outputs]
        # The losses are unknown before `compile`, and a binary loss requires two counts per unit.
        self.class_counts = [self.add_state("class_counts", ops.zeros((2 * count,))) for count in unit_counts]

    def validate(self, others: Sequence[Technique]) -> None:
        self._has_augment = any(isinstance(other, Augment) for other in others)
        has_random_layers = any(other.is_stochastic for other in others) or self.model_info.has_random_layers
        if not (has_random_layers or self._has_augment or self.neighbors):
            super().validate(others)

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        super().validate_training(optimizer, batch)
        if self.neighbors:
            self.require_group(batch, NEIGHBORS, "unlabeled=..., neighbors=10")

    def get_required_groups(self) -> set[str]:
        return {UNLABELED, NEIGHBORS} if self.neighbors else {UNLABELED}

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor | None:
        if not forward_pass.step.training:
            return None
        outputs = keras.tree.flatten(self._run_forward_on_views(forward_pass).outputs)
        penalty = sum(
            head.weight * self._compute_head_penalty(head, outputs[head.index], forward_pass)
            for head in forward_pass.batch.heads
        )
        return self.get_hyperparameter("strength", forward_pass.step.count) * penalty

    def _sample_pairs(self, forward_pass: ForwardPass) -> list[Tensor]:
        """Return the flat inputs, each with the examples for all first views followed by those for all second views."""
        batch = forward_pass.batch
        inputs = self.model_info.flatten_inputs(batch.groups.get(UNLABELED, batch.structure))
        if NEIGHBORS not in batch.groups:
            return [None if x is None else ops.concatenate([x, x]) for x in inputs]
        *endpoints, pair_ids = batch.groups[NEIGHBORS]
        anchors, neighbors = map(self.model_info.flatten_inputs, endpoints)
        pair_count = ops.shape(anchors[0])[0]
        uniform_samples = keras.random.uniform((pair_count,), dtype="float32", seed=forward_pass.seed)
        uses_neighbor = uniform_samples < self.get_hyperparameter("neighbors", forward_pass.step.count)
        if UNLABELED in batch.groups:
            # A pair with equal ids comes from `neighbors="labels"`, whose anchors are never unlabeled examples.
            uses_anchor = ops.logical_or(uses_neighbor, ops.not_equal(pair_ids[:, 0], pair_ids[:, 1]))
            rows = ops.arange(pair_count) % ops.shape(inputs[0])[0]
            anchors = _select_examples(uses_anchor, anchors, [ops.take(x, rows, axis=0) for x in inputs])
        second_inputs = _select_examples(uses_neighbor, neighbors, anchors)
        return [ops.concatenate(list(views)) for views in zip(anchors, second_inputs, strict=True)]

    def _run_forward_on_views(self, forward_pass: ForwardPass) -> ForwardPass:
        """Run one forward pass on both views of all examples."""
        model_info, batch, seed = self.model_info, forward_pass.batch, forward_pass.seed
        views = self._sample_pairs(forward_pass)
        # Per-pixel outputs are not invariant to affine transforms, so their views differ only by noise.
        has_image_head = any(find_image_heads(batch, x) for x in views if x is not None and len(x.shape) == 4)
        # The default transform requires one class label per image, the only target known to be invariant.
        has_one_label = all(len(head.shape) <= 2 for head in batch.heads) and not find_regression_heads(
            model_info, batch
        )
        uses_default_transform = has_one_label and not (self._has_augment or model_info.masking_layers)
        noise, padding = self.get_hyperparameter("noise", forward_pass.step.count), find_padding(model_info, views)
        for index in model_info.find_continuous_inputs(views):
            x = ops.cast(views[index], "float32")
            stddev = noise * self.input_statistics.update_stddev(index, x, padding[index])
            if uses_default_transform and len(x.shape) == 4:
                affine = AffineParameters.sample(ops.shape(x)[0], DEFAULT_RANGES, None, seed)
                x = affine.apply(x, "bilinear", "nearest", 0.0)
            views[index] = x + stddev * keras.random.normal(ops.shape(x), dtype="float32", seed=seed)
        inputs = model_info.pack_inputs(views, batch.structure)
        return forward_pass.run_auxiliary_forward(inputs, augment=not has_image_head)

    def _compute_head_penalty(self, head: Head, output: Tensor, forward_pass: ForwardPass) -> Tensor:
        log_probabilities, mask = head.compute_log_probabilities(output), compat.get_mask(output)
        pair_mask = None if mask is None else ops.logical_and(*ops.split(mask, 2))
        first_view, second_view = ops.split(output if log_probabilities is None else log_probabilities, 2)
        if log_probabilities is None:
            return compute_mean_squared_difference(first_view, second_view, pair_mask)
        disagreement = compute_weighted_mean(-ops.logsumexp(first_view + second_view, axis=-1), pair_mask)
        frequencies = self._update_class_frequencies(head, forward_pass.batch)
        marginal = compute_weighted_mean(ops.exp(log_probabilities), mask, trailing_axis_count=len(frequencies.shape))
        imbalance = ops.sum(marginal * ops.log(ops.maximum(marginal, _MIN_PROBABILITY) / frequencies), axis=-1)
        return disagreement + self.get_hyperparameter("balance", forward_pass.step.count) * ops.mean(imbalance)

    def _update_class_frequencies(self, head: Head, batch: Batch) -> Tensor:
        """Add the batch's labels to the running class counts, and return the frequencies with add-one smoothing."""
        batch_counts = backend.sum_over_replicas(head.count_classes(batch.targets[head.index]))
        count_variable, size = self.class_counts[head.index], math.prod(batch_counts.shape)
        count_variable.assign_add(ops.pad(ops.reshape(batch_counts, (-1,)), [(0, count_variable.shape[0] - size)]))
        counts = ops.reshape(count_variable.value[:size], batch_counts.shape) + 1
        return counts / ops.sum(counts, axis=-1, keepdims=True)


def _select_examples(mask: Tensor, if_true: list[Tensor], if_false: list[Tensor]) -> list[Tensor]:
    """Return flat inputs whose examples are from `if_true` where `mask` is true, and from `if_false` elsewhere."""
    pairs = zip(if_true, if_false, strict=True)
    return [ops.where(ops.reshape(mask, get_per_example_shape(x)), x, ops.cast(other, x.dtype)) for x, other in pairs]
