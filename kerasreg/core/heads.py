"""The pairing of model outputs with their compiled losses and targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import keras
from keras import losses, ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor, backend
from kerasreg.core.loss_masks import apply_sample_weights, compute_loss_mask, compute_target_mask, match_rank
from kerasreg.graph.traversal import Tree, is_builtin
from kerasreg_base.errors import KerasregError

type LossKind = Literal["sparse", "categorical", "binary", "other"]

_LOSS_KINDS: dict[object, LossKind] = {
    losses.sparse_categorical_crossentropy: "sparse",
    losses.categorical_crossentropy: "categorical",
    losses.categorical_focal_crossentropy: "categorical",
    losses.binary_crossentropy: "binary",
    losses.binary_focal_crossentropy: "binary",
}
# These losses average one term for each column, so a row with missing columns still contributes its other columns.
COLUMN_MEAN_LOSSES = {
    losses.binary_crossentropy,
    losses.binary_focal_crossentropy,
    losses.hinge,
    losses.huber,
    losses.mean_absolute_error,
    losses.mean_absolute_percentage_error,
    losses.mean_squared_error,
    losses.mean_squared_logarithmic_error,
    losses.poisson,
    losses.squared_hinge,
    losses.LogCosh().fn,
}


@dataclass(frozen=True)
class Head:
    """A model output that has a compiled loss. `Batch.heads` lists them.

    A head is immutable. To change a loss, return a batch with new heads from `Technique.transform_batch`.

    Attributes:
        index: The index of the output in the flattened outputs, in `Batch.targets` and in `Batch.sample_weights`.
        shape: The shape of the output.
        loss: The loss that was passed to `compile`.
        weight: The entry of `loss_weights` for the output, or 1.
        loss_function: Maps `(targets, predictions)` to unreduced losses. It is initially `loss.call`.

    Example:
        >>> from dataclasses import replace
        >>> class ClipLoss(kr.Technique):
        ...     def transform_batch(self, batch, step, seed):
        ...         return replace(batch, heads=[self.clip_loss(head) for head in batch.heads])
        ...
        ...     def clip_loss(self, head):
        ...         return replace(head, loss_function=lambda *args: keras.ops.minimum(head.loss_function(*args), 5))
        >>> model = kr.regularize(kr.models.mlp((4,), 2), [ClipLoss()])
    """

    index: int
    shape: tuple[int | None, ...]
    loss: keras.Loss
    weight: float
    loss_function: Callable[[Tensor, Tensor], Tensor]

    @property
    def kind(self) -> LossKind:
        """The type of cross-entropy: `"sparse"`, `"categorical"` or `"binary"`. Any other loss is `"other"`."""
        function = compat.get_wrapped_function(self.loss)
        name = getattr(function, "__name__", type(self.loss).__name__).lower().replace("_", "")
        return "sparse" if "sparsecategorical" in name else _LOSS_KINDS.get(function, "other")

    @property
    def from_logits(self) -> bool:
        """Whether the loss expects logits rather than probabilities."""
        return bool(compat.get_loss_option(self.loss, "from_logits", False))

    @property
    def ignored_class(self) -> int | None:
        """The `ignore_class` argument of the loss, or None."""
        return compat.get_loss_option(self.loss, "ignore_class", None)

    @property
    def is_summed(self) -> bool:
        """Whether Keras optimizes the sum of the losses of a batch rather than their mean."""
        return self.loss.reduction in ("sum", "none", None)

    def compute_log_probabilities(self, prediction: Tensor) -> Tensor | None:
        """Convert the output to log-probabilities.

        Args:
            prediction: The model's output for this head.

        Returns:
            A float32 tensor with the classes on the last axis, or None if `kind` is `"other"`. For a binary head,
            that axis is appended and has size 2.
        """
        if self.kind == "other":
            return None
        x = ops.cast(prediction, "float32")
        if self.kind == "binary":
            x = ops.stack([ops.zeros_like(x) if self.from_logits else 1 - x, x], axis=-1)
        return ops.log_softmax(x) if self.from_logits else ops.log(ops.maximum(x, keras.config.epsilon()))

    def count_classes(self, target: Tensor) -> Tensor:
        """Count the occurrences of each class in `target`, excluding missing targets.

        Returns:
            A float32 tensor with shape `(classes,)` or, for a binary head, `(columns, 2)`.
        """
        target = ops.cast(target, "float32")
        column_count = self.shape[-1] if len(self.shape) > 1 else 1
        target_mask = compute_target_mask(target, self.kind == "sparse", self.ignored_class)
        if self.kind == "sparse":
            labels = ops.reshape(ops.where(target_mask, target, -1.0), (-1, 1))
            return ops.sum(ops.cast(labels == ops.arange(column_count, dtype="float32"), "float32"), axis=0)
        positives, negatives = (
            ops.sum(ops.reshape(ops.where(target_mask, x, 0.0), (-1, column_count)), axis=0)
            for x in (target, 1 - target)
        )
        if self.kind == "categorical":
            return positives
        return ops.reshape(ops.stack([negatives, positives], axis=-1), (*self.shape[1:][-1:], 2))

    def compute_loss_sums(
        self, target: Tensor, prediction: Tensor, sample_weights: Tensor | None, fraction: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Compute the numerator and denominator of the mean loss, excluding missing targets and padding.

        Args:
            target: The targets for this head.
            prediction: The model's output for this head.
            sample_weights: The sample weights, or None.
            fraction: The mixup coefficient of `target` for each example, or None without mixup.

        Returns:
            The weighted sum of the losses on this replica, and the number of terms by which to divide it.
        """
        padding_mask = compat.get_mask(prediction)
        prediction = ops.convert_to_tensor(prediction, self.loss.dtype)
        target = ops.convert_to_tensor(target, "float32" if self.kind == "sparse" else self.loss.dtype)
        target_mask = compute_target_mask(target, self.kind == "sparse", self.ignored_class)
        target = ops.where(target_mask, target, 0.0)

        column_count: Tensor = 1
        if self._is_column_mean(target, prediction):
            column_count = ops.shape(target)[-1]
            target, prediction = ops.expand_dims(target, -1), compat.expand_prediction(prediction)
        if compat.get_wrapped_function(self.loss) in (losses.dice, losses.tversky):
            values, target_mask = self._compute_overlap_losses(target, prediction, target_mask, padding_mask)
            padding_mask = None
        else:
            values, target_mask = self._compute_losses(target, prediction, target_mask)

        if len(values.shape) == 0:
            # Keras multiplies a scalar loss by each sample weight, and leaves it unreduced if there are none.
            if sample_weights is None and self.is_summed:
                mean_fraction = 1 if fraction is None else ops.mean(fraction)
                term_count = ops.cast(ops.any(target_mask), values.dtype) * mean_fraction
                return values * term_count, term_count
            values = ops.broadcast_to(values, ops.shape(target_mask if sample_weights is None else sample_weights))
        loss_mask = compute_loss_mask(target_mask, len(values.shape), [padding_mask, compat.get_mask(values), fraction])
        loss_sum, term_count = self._sum_losses(values, loss_mask, sample_weights)
        column_count = ops.cast(column_count, values.dtype)
        return loss_sum / column_count, term_count / column_count

    def _is_column_mean(self, target: Tensor, prediction: Tensor) -> bool:
        if not is_builtin(self.loss) or compat.get_wrapped_function(self.loss) not in COLUMN_MEAN_LOSSES:
            return False
        return len(target.shape) > 1 and tuple(target.shape[1:]) == tuple(prediction.shape[1:])

    def _compute_losses(self, target: Tensor, prediction: Tensor, target_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the losses and their target mask. A loss of the whole batch is computed on its complete rows."""
        values = ops.convert_to_tensor(self.loss_function(target, prediction), self.loss.dtype)
        if len(values.shape) > 0:
            return values, target_mask
        row_mask = ops.all(ops.reshape(target_mask, (ops.shape(target_mask)[0], -1)), axis=1)
        rows = _find_unmasked_rows(row_mask)
        return self.loss_function(ops.take(target, rows, axis=0), ops.take(prediction, rows, axis=0)), row_mask

    def _compute_overlap_losses(
        self, target: Tensor, prediction: Tensor, target_mask: Tensor, padding_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the Dice or Tversky losses and their target mask."""
        # These losses are ratios of sums, to which a zero target with a zero prediction adds nothing.
        rank = len(prediction.shape)
        mask = compute_loss_mask(target_mask, rank, [padding_mask])
        target, prediction = match_rank(target, rank) * mask, prediction * ops.cast(mask, prediction.dtype)
        values = ops.convert_to_tensor(self.loss_function(target, prediction), self.loss.dtype)
        axes = list(range(1, rank)) if len(values.shape) == 0 else compat.get_loss_option(self.loss, "axis", None)
        return values, ops.any(mask > 0, axis=axes)

    def _sum_losses(self, values: Tensor, loss_mask: Tensor, sample_weights: Tensor | None) -> tuple[Tensor, Tensor]:
        loss_mask = ops.broadcast_to(loss_mask, ops.shape(values))
        weights = loss_mask if sample_weights is None else apply_sample_weights(loss_mask, sample_weights)
        # `where` prevents `inf * 0`, since the placeholder for a missing target may give an infinite loss.
        loss_sum = ops.sum(ops.where(loss_mask > 0, values, 0.0) * ops.cast(weights, values.dtype))
        term_count = ops.sum(weights if self.loss.reduction == "mean_with_sample_weight" else loss_mask)
        return loss_sum, ops.cast(term_count, values.dtype)


def _find_unmasked_rows(row_mask: Tensor) -> Tensor:
    """Return the indices where `row_mask` is true. Under XLA, they repeat cyclically to keep the shape static."""
    row_indices = ops.argsort(ops.cast(ops.logical_not(row_mask), "int32"))
    row_count = ops.maximum(ops.sum(ops.cast(row_mask, "int32")), 1)
    if backend.is_under_xla():
        return ops.take(row_indices, ops.arange(ops.shape(row_indices)[0], dtype="int32") % row_count)
    return row_indices[:row_count]


def create_heads(model: keras.Model, outputs: Tree[Tensor], targets: list[Tensor]) -> list[Head]:
    """Return the heads of a compiled model, given its output tensors or specs and `align_with_outputs` targets."""
    flat_outputs = keras.tree.flatten_with_path(outputs)
    index_by_path = {path: index for index, (path, _) in enumerate(flat_outputs)}
    # Keras reads only the shapes, but would name the losses after symbolic tensors.
    placeholders = keras.tree.map_structure(lambda output: ops.zeros([size or 2 for size in output.shape]), outputs)
    nested_targets = keras.tree.pack_sequence_as(outputs, targets)
    heads = []
    for path, loss, weight in compat.get_compiled_losses(model, nested_targets, placeholders):
        if path not in index_by_path:
            raise KerasregError(f"Each output requires its own loss. Received: {loss.name!r} for several outputs")
        if not is_builtin(type(loss).__call__):
            raise KerasregError(
                f"The loss {type(loss).__name__} overrides `__call__`, which a regularized model does not call. "
                "Override `call` and return a loss for each example."
            )
        index = index_by_path[path]
        if targets[index] is None:
            output_label = f" of the output {path[0]!r}" if path else ""
            raise KerasregError(
                f"The loss {loss.name!r}{output_label} has no targets. Pass them as `y`, or in the dataset."
            )
        output_shape = tuple(flat_outputs[index][1].shape)
        heads.append(Head(index, output_shape, loss, 1.0 if weight is None else weight, loss.call))
    return heads


def align_with_outputs(values: Tree[Tensor], outputs: Tree[Tensor], model: keras.Model, argument: str) -> list[Tensor]:
    """Return targets or sample weights as a list with one entry, or None, for each flattened output."""
    paths = [path for path, _ in keras.tree.flatten_with_path(outputs)]
    if values is None or (argument == "sample_weight" and not keras.tree.is_nested(values)):
        return [values] * len(paths)
    output_names = getattr(model, "output_names", None)
    if isinstance(values, dict) and isinstance(outputs, dict):
        values_by_path = dict(keras.tree.flatten_with_path(values))
        return [values_by_path.get(path) for path in paths]
    if isinstance(values, dict) and output_names and set(values) <= set(output_names):
        return [values.get(name) for name in output_names]
    if isinstance(outputs, dict) and len(outputs) > 1 and isinstance(values, list | tuple):
        # Keras would match a list with the keys in alphabetical order.
        raise KerasregError(
            f"The model's outputs are named, so pass `{argument}` as a dictionary with the keys {sorted(outputs)}. "
            f"Received: a {type(values).__name__}"
        )
    flat_values = keras.tree.flatten(values)
    if len(flat_values) == len(paths) and (len(paths) == 1 or not isinstance(values, dict)):
        return flat_values
    has_loss = [loss is not None for loss in keras.tree.flatten(model.loss)]
    if len(has_loss) == len(paths) and sum(has_loss) == len(flat_values) and not isinstance(values, dict):
        return [flat_values.pop(0) if is_used else None for is_used in has_loss]
    received = sorted(values) if isinstance(values, dict) else f"{len(flat_values)} array(s)"
    raise KerasregError(
        f"`{argument}` must match the model's outputs, {output_names or len(paths)}. Received: {received}"
    )
