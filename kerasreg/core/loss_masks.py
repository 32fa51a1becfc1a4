"""Masks that exclude missing targets from losses and metrics."""

from keras import ops
from keras.backend import is_float_dtype

from kerasreg._backend import Tensor


def compute_target_mask(target: Tensor, is_sparse: bool, ignored_class: int | None = None) -> Tensor:
    """Return a boolean mask that is false where `target` is NaN or, for class indices, -1 or `ignored_class`."""
    mask = ops.logical_not(ops.isnan(target)) if is_float_dtype(target.dtype) else ops.ones_like(target, "bool")
    if is_sparse:
        mask = ops.logical_and(mask, ops.not_equal(ops.cast(target, "float32"), -1))
        if ignored_class is not None:
            mask = ops.logical_and(mask, ops.not_equal(ops.cast(target, "float32"), ignored_class))
    return mask


def compute_loss_mask(target_mask: Tensor, rank: int, factors: list[Tensor | None]) -> Tensor:
    """Return the product of `factors` for losses of rank `rank`, or 0 where a loss depends on a missing target."""
    if reduced_axes := list(range(rank, len(target_mask.shape))):
        target_mask = ops.all(target_mask, axis=reduced_axes)
    loss_mask = match_rank(ops.cast(target_mask, "float32"), rank)
    for factor in factors:
        if factor is not None:
            loss_mask = loss_mask * match_rank(ops.cast(factor, "float32"), rank)
    return loss_mask


def apply_sample_weights(loss_mask: Tensor, sample_weights: Tensor) -> Tensor:
    """Return `loss_mask * sample_weights`, which is 0 wherever `loss_mask` is, even for a NaN weight."""
    sample_weights = match_rank(ops.cast(sample_weights, "float32"), len(loss_mask.shape))
    return ops.where(loss_mask > 0, loss_mask * sample_weights, 0.0)


def match_rank(x: Tensor, rank: int) -> Tensor:
    """Average over trailing axes of `x`, or append axes of size 1, until it has rank `rank`."""
    while len(x.shape) > rank:
        x = ops.mean(x, axis=-1)
    while len(x.shape) < rank:
        x = ops.expand_dims(x, -1)
    return x
