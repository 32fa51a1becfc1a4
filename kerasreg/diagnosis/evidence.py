"""Evidence that applies to all outputs: leakage between the splits, and the trend of the validation loss."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import keras
import numpy as np

from kerasreg.diagnosis.sampling import Arrays

_MIN_OVERLAP_FRACTION = 0.01


def describe_overlap(train_inputs: Arrays, validation_inputs: Arrays) -> Iterator[str]:
    """Report an overlap between the splits that exceeds twice the duplicate fraction of `train_inputs`."""
    train_hashes, validation_hashes = (
        [hash(tuple(map(_make_row_key, example))) for example in zip(*keras.tree.flatten(inputs), strict=True)]
        for inputs in (train_inputs, validation_inputs)
    )
    overlap = np.isin(validation_hashes, train_hashes).mean()
    duplicate_fraction = 1 - len(set(train_hashes)) / len(train_hashes)
    if overlap > 2 * duplicate_fraction + _MIN_OVERLAP_FRACTION:
        yield f"{overlap:.0%} of the validation inputs are in the training data's sample, which biases the scores."


def _make_row_key(row: object) -> Hashable:
    """Return a key that compares strings by value, since their buffers contain pointers or padding."""
    array = np.asarray(row)
    if array.dtype.kind not in "OSUT":
        return array.tobytes()
    return tuple(value if isinstance(value, bytes) else str(value).encode() for value in array.ravel().tolist())


def has_validation_loss_risen(history: Mapping[str, Sequence[float]]) -> bool:
    """Return whether the last `val_loss` is more than 10% above the lowest."""
    losses = history.get("val_loss", [])
    return len(losses) > 2 and losses[-1] > 1.1 * min(losses)


def describe_trend(history: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """Report a `val_loss` that was still decreasing in the last epoch, or that had increased from its minimum."""
    losses = np.asarray(history.get("val_loss", []), float)
    if len(losses) < 3 or len(losses) != len(history.get("loss", [])) or not np.isfinite(losses).all():
        return
    best_epoch = int(losses.argmin()) + 1
    if best_epoch == len(losses) and losses[-1] < 0.98 * losses[-2]:
        yield "The validation loss was still falling in the last epoch, so longer training should help."
    elif has_validation_loss_risen(history):
        yield f"The validation loss was lowest in epoch {best_epoch} ({losses.min():.3g}) and rose to {losses[-1]:.3g}."
