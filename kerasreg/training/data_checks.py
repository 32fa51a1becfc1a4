"""Checks for errors in the data that would otherwise be raised during training, or go undetected."""

import warnings

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, backend
from kerasreg.core.heads import Head, compute_target_mask
from kerasreg.core.mixed_inputs import UNLABELED
from kerasreg.data.batch_sources import MixedBatches
from kerasreg.training import preprocessing
from kerasreg.training.fit_inputs import Arguments
from kerasreg.training.step import StepRunner
from kerasreg_base.errors import KerasregError, format_names

_MAX_PROBED_ROWS = 32


def check_not_empty(inputs: Nest, split: str) -> None:
    if compat.are_arrays(inputs) and any(x is not None and not x.shape[0] for x in keras.tree.flatten(inputs)):
        raise KerasregError(f"The {split} data are empty.")


def check_fit_data(runner: StepRunner, arguments: Arguments) -> None:
    # Resolving the losses creates their metric variables.
    with backend.get_strategy_scope(runner.model):
        if isinstance(arguments["x"], MixedBatches):
            _check_mixed_batches(runner, arguments["x"], arguments)
        else:
            _check_arrays(runner, arguments["x"], arguments["y"], "training")
        has_preprocessor = preprocessing.has_preprocessor(runner.model.network)
        if isinstance(arguments["validation_data"], tuple | list) and not has_preprocessor:
            inputs, targets, _ = keras.utils.unpack_x_y_sample_weight(arguments["validation_data"])
            _check_arrays(runner, inputs, targets, "validation")


def _check_mixed_batches(runner: StepRunner, batches: MixedBatches, arguments: Arguments) -> None:
    for name in ("y", "sample_weight", "batch_size"):
        if arguments[name] is not None:
            raise KerasregError(f"With kr.data.mix, pass `{name}` to `mix`, not to `fit`.")
    if batches.steps is None and not arguments["steps_per_epoch"]:
        raise KerasregError("The datasets passed to kr.data.mix are infinite. Pass `steps_per_epoch`.")
    if batches.arrays:
        _check_arrays(runner, batches.arrays[0], batches.arrays[1], "training")
    runner.validate_training(runner.create_batch(next(batches.iterate_epoch(0))))
    used_groups = {group for technique in runner.techniques for group in technique.get_required_groups()}
    if batches.has_neighbor_graph:
        used_groups.add(UNLABELED)
    if unused_groups := sorted(batches.groups.keys() - used_groups):
        warnings.warn(f"No technique learns from the `{'` or `'.join(unused_groups)}` in these batches.", stacklevel=6)


def _check_arrays(runner: StepRunner, inputs: Nest, targets: Nest, split: str) -> None:
    if not compat.are_arrays((inputs, targets)):
        return
    check_not_empty(inputs, split)
    for array in filter(_is_array_like, keras.tree.flatten(inputs)):
        _check_finite(runner, inputs, np.asarray(array), split)
    if targets is None or not all(map(_is_array_like, keras.tree.flatten([inputs, targets]))):
        return
    first_row = keras.tree.map_structure(lambda array: np.asarray(array)[:1], inputs)
    batch = runner.create_batch((first_row, keras.tree.map_structure(np.asarray, targets)))
    for head in batch.heads:
        output_suffix = f" for {runner.model_info.output_names[head.index]!r}" if len(batch.targets) > 1 else ""
        _check_labels(head, np.asarray(batch.targets[head.index]), f"The {split} targets{output_suffix}")


def _check_labels(head: Head, labels: np.ndarray, subject: str) -> None:
    if head.kind == "binary" and (labels < 0).any():
        raise KerasregError(
            f"{subject} must be between 0 and 1 for a binary cross-entropy, or NaN if missing. "
            f"Received: negative targets, down to {np.nanmin(labels):g}"
        )
    if head.kind == "sparse" and (class_count := head.shape[compat.get_loss_option(head.loss, "axis", -1)]):
        values = np.unique(labels).astype("float32")
        values = values[np.asarray(compute_target_mask(values, True, head.ignored_class))]
        if len(invalid_labels := values[(values < 0) | (values >= class_count) | (values % 1 != 0)]):
            raise KerasregError(
                f"{subject} must be class indices from 0 to {class_count - 1}, or -1 if missing. "
                f"Received: labels {format_names((f'{value:g}' for value in invalid_labels), 5)}"
            )


def _check_finite(runner: StepRunner, inputs: Nest, array: np.ndarray, split: str) -> None:
    # The extremes are non-finite if any value is, and computing them needs no copy.
    if array.dtype.kind != "f" or np.isfinite([array.min(), array.max()]).all():
        return
    row_indices = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
    # The network may impute missing values itself.
    probed_inputs = keras.tree.map_structure(lambda x: np.asarray(x)[row_indices[:_MAX_PROBED_ROWS]], inputs)
    outputs = runner.model.network(probed_inputs)
    if not all(np.isfinite(keras.ops.convert_to_numpy(output)).all() for output in keras.tree.flatten(outputs)):
        raise KerasregError(f"The {split} inputs contain NaN or infinity, in rows {format_names(row_indices, 5)}.")


def _is_array_like(array: object) -> bool:
    return hasattr(array, "__array__")
