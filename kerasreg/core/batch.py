"""A batch of examples, and its data loss."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import ops

from kerasreg._backend import Tensor, backend
from kerasreg.core.heads import Head
from kerasreg.core.loss_masks import match_rank
from kerasreg.graph.traversal import Tree

# The unweighted loss of a head, and the number of targets that it averages over.
type HeadLoss = tuple[Tensor, Tensor]


def average_over_replicas(value: Tensor) -> Tensor:
    return backend.sum_over_replicas(value) / backend.get_replica_count() if backend.get_replica_count() > 1 else value


def compute_weighted_mean(values: Tensor, weights: Tensor = None, trailing_axis_count: int = 0) -> Tensor:
    """Return the mean over the replicas and all but the trailing axes. `weights` spans the leading axes."""
    factors = ops.ones_like(values)
    if weights is not None:
        factors = factors * match_rank(ops.cast(weights, values.dtype), len(values.shape))
    axes = list(range(len(values.shape) - trailing_axis_count))
    return ops.divide_no_nan(*(average_over_replicas(ops.sum(x, axis=axes)) for x in (values * factors, factors)))


@dataclass(frozen=True)
class MixupState:
    """Mixed example `n` is `fraction[n] * x[n] + (1 - fraction[n]) * x[permutation[n]]`."""

    permutation: Tensor
    fraction: Tensor


@dataclass(frozen=True)
class Batch:
    """One batch of inputs, targets and sample weights, as flat lists of tensors.

    A batch is immutable: `Technique.transform_batch` returns a modified copy from `dataclasses.replace`. Under a
    distribution strategy, it is one replica's shard of the global batch.

    Attributes:
        structure: The inputs as the user passed them, for `ModelInfo.pack_inputs`.
        inputs: The flattened inputs, in the order of `ModelInfo.input_names`.
        targets: The targets, or None, for each flattened output. A missing target is NaN, or -1 for a class index.
        sample_weights: The sample weights, or None, for each flattened output.
        heads: The outputs that have a loss. `heads`, `targets` and `sample_weights` are empty in a direct call
            of the model, in `predict` and in an auxiliary forward pass.
        mixup: The permutation and coefficients if `kr.Mixup` mixed the batch, else None.
        groups: The additional data from `kr.data.mix`. `"unlabeled"` maps to inputs. `"neighbors"` and `"clips"`
            map to `(first, second, ids)`: two batches of inputs whose corresponding rows are similar, and two ids
            for each pair. Pairs that have an id in common are not known to be dissimilar.
        task_weights: Maps the result of `compute_head_losses` to an additional weight for each head, or None.

    Example:
        >>> from dataclasses import replace
        >>> class Jitter(kr.Technique):
        ...     def transform_batch(self, batch, step, seed):
        ...         inputs = [x + keras.random.normal(keras.ops.shape(x), stddev=0.1, seed=seed) for x in batch.inputs]
        ...         return replace(batch, inputs=inputs)
        >>> model = kr.regularize(kr.models.mlp((4,), 2), [Jitter()])
        >>> tuple(model(keras.ops.ones((3, 4)), training=True).shape)
        (3, 2)
    """

    structure: Tree[Tensor]
    inputs: list[Tensor]
    targets: list[Tensor] = field(default_factory=list)
    sample_weights: list[Tensor] = field(default_factory=list)
    heads: list[Head] = field(default_factory=list)
    mixup: MixupState | None = None
    groups: dict[str, Any] = field(default_factory=dict)
    task_weights: Callable[[list[HeadLoss]], list[Tensor]] | None = None

    @property
    def size(self) -> Tensor:
        """The number of examples on this replica."""
        return ops.shape(next(x for x in self.inputs if x is not None))[0]

    @property
    def mean_size(self) -> Tensor:
        """The mean of `size` over the replicas, as a float32 scalar."""
        return average_over_replicas(ops.cast(self.size, "float32"))

    def compute_mean(self, total: Tensor) -> Tensor:
        """Convert a sum over this replica's examples into its term of the mean over the global batch.

        The objective is averaged over the replicas, whose batch sizes may differ.

        Args:
            total: The sum of a per-example value.

        Returns:
            `total / mean_size`.
        """
        return total / self.mean_size

    def compute_head_losses(self, outputs: Tree[Tensor], for_logs: bool = False) -> list[HeadLoss]:
        """Compute the loss of each head, before loss weights.

        Args:
            outputs: The model's outputs, such as `forward_pass.outputs`.
            for_logs: Whether to return the logged value. As in Keras, a loss with `reduction=None` is optimized
                as a sum and logged as a mean.

        Returns:
            A `(loss, target_count)` pair for each head.
        """
        predictions = keras.tree.flatten(outputs)
        return [self._compute_head_loss(head, predictions[head.index], for_logs) for head in self.heads]

    def compute_data_loss(self, outputs: Tree[Tensor]) -> Tensor:
        """Return the float32 scalar loss of the model's `outputs`, with loss weights and without penalties."""
        return self.sum_head_losses(self.compute_head_losses(outputs))

    def sum_head_losses(self, head_losses: list[HeadLoss]) -> Tensor:
        """Return the weighted sum of the result of `compute_head_losses`."""
        factors = self.task_weights(head_losses) if self.task_weights else [1.0] * len(self.heads)
        terms = [
            head.weight * factor * ops.cast(loss, "float32")
            for head, factor, (loss, _) in zip(self.heads, factors, head_losses, strict=True)
        ]
        return sum(terms, ops.zeros((), "float32"))

    def _compute_head_loss(self, head: Head, prediction: Tensor, for_logs: bool) -> HeadLoss:
        target, weights = self.targets[head.index], self.sample_weights[head.index]
        fraction = self.mixup.fraction if self.mixup else None
        loss_sum, target_count = head.compute_loss_sums(target, prediction, weights, fraction)
        if self.mixup:
            target = ops.take(target, self.mixup.permutation, axis=0)
            weights = None if weights is None else ops.take(weights, self.mixup.permutation, axis=0)
            mixed_sum, mixed_count = head.compute_loss_sums(target, prediction, weights, 1 - self.mixup.fraction)
            loss_sum, target_count = loss_sum + mixed_sum, target_count + mixed_count
        if head.is_summed and (head.loss.reduction == "sum" or not for_logs):
            return loss_sum * backend.get_replica_count(), self.mean_size
        target_count = average_over_replicas(target_count)
        return ops.divide_no_nan(loss_sum, target_count), target_count
