"""Validation of input and target arrays. `description` names the arrays in error messages."""

import numpy as np

from kerasreg.data.specs import InputSpec
from kerasreg.data.targets import Targets, to_task_dict
from kerasreg.utils.lazy_arrays import Array
from kerasreg_base.errors import KerasregError, format_names

MAX_COLUMNS = 1_000_000


def check_split(description: str, x: Array, y: Targets, input_shape: tuple[int, ...]) -> None:
    for values in to_task_dict(y).values():
        if len(x.shape) < 2 or values.ndim < 1 or len(x) != len(values) or not len(x):
            raise KerasregError(
                f"{description} must have at least one input, and one target for each. "
                f"Received: x.shape={x.shape}, y.shape={values.shape}"
            )
        if values.dtype.kind == "f" and np.isinf(values).any():
            raise KerasregError(f"{description} have infinite targets. Mark a missing target as NaN.")
    if x.dtype.kind not in "biuf":
        raise KerasregError(f"{description} must have numeric inputs. Received: dtype={x.dtype}")
    if len(x.shape) == 2 and x.shape[1] > MAX_COLUMNS:
        raise KerasregError(f"{description} have {x.shape[1]:,} columns. The limit is {MAX_COLUMNS:,}.")
    check_inputs(description, x, input_shape)


def check_inputs(description: str, x: Array, input_shape: tuple[int, ...]) -> None:
    if not len(x):
        raise KerasregError(f"{description} are empty.")
    if x.shape[1:] != input_shape:
        raise KerasregError(f"{description} must have inputs with shape {input_shape}. Received: shape={x.shape[1:]}")
    if x.dtype.kind == "f" and not np.isfinite(x[:]).all():
        invalid_rows = np.flatnonzero(~np.isfinite(x[:]).reshape(len(x), -1).all(axis=1))
        raise KerasregError(f"{description} have NaN or infinite inputs, in rows {format_names(invalid_rows, 5)}.")


def check_value_range(source: str, x: Array, input_spec: InputSpec) -> None:
    """Reject normalized images, since the factories' models rescale pixels themselves."""
    if input_spec.modality != "image" or input_spec.value_range is None or x.dtype == "uint8":
        return
    (low, high), pixels = input_spec.value_range, x[:]
    if pixels.min() < low or pixels.max() > high:
        raise KerasregError(
            f"The pixels of {source} must be in [{low}, {high}] or [0, 1]. Save the images without normalizing. "
            f"Received: values in [{pixels.min():g}, {pixels.max():g}]"
        )
