"""The `validation_split` argument of `fit`."""

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, backend
from kerasreg.core import heads
from kerasreg.training.fit_inputs import DATA_ARGUMENTS, Arguments, get_data_arguments
from kerasreg.training.step import StepRunner
from kerasreg.utils.splits import split_rows
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_number

# Classification losses for which `Head.kind` is "other".
_OTHER_CLASSIFICATION_LOSSES = (
    keras.losses.CategoricalGeneralizedCrossEntropy().fn,
    keras.losses.categorical_hinge,
    keras.losses.hinge,
    keras.losses.kl_divergence,
    keras.losses.squared_hinge,
)


def apply_validation_split(runner: StepRunner, arguments: Arguments, use_random_split: bool) -> None:
    """Move the last rows or, for a classifier that shuffles, the last rows of each class to `validation_data`.

    Args:
        runner: The runner of the compiled model.
        arguments: The arguments of `fit`, which are updated.
        use_random_split: Whether to use the stratified random split with which format-1 resume states were trained.
    """
    data, fraction, shuffle = get_data_arguments(arguments), arguments["validation_split"], arguments["shuffle"]
    if not compat.are_arrays(data):
        raise KerasregError("`validation_split` requires in-memory arrays. Pass `validation_data=(x, y)` instead.")
    check_number("`validation_split`", fraction, below=1)
    row_count = keras.tree.flatten(data[0])[0].shape[0]
    strata = np.zeros(row_count)
    if shuffle and use_random_split:
        indices = split_rows(strata if data[1] is None else np.asarray(keras.tree.flatten(data[1])[0]), fraction)
    elif shuffle and (labels := _find_class_labels(runner, data[1])) is not None:
        indices = split_rows(labels, fraction, from_end=True)
    else:
        # `split_rows` raises if either split would be empty. Keras rounds the training rows down.
        train_count = min(len(split_rows(strata, fraction)[0]), max(int(row_count * (1 - fraction)), 1))
        indices = np.arange(train_count), np.arange(train_count, row_count)
    train_data, validation_data = (compat.take_rows(data, part) for part in indices)
    arguments.update(zip(DATA_ARGUMENTS, train_data, strict=True), validation_data=validation_data)


def _find_class_labels(runner: StepRunner, targets: Nest) -> np.ndarray | None:
    """Return the labels of the first output that has a classification loss and one class for each row."""
    if targets is None:
        return None
    outputs = runner.model_info.get_output_specs(runner.model_info.input_specs)
    flat_targets = heads.align_with_outputs(targets, outputs, runner.model, "y")
    with backend.get_strategy_scope(runner.model):
        model_heads = heads.create_heads(runner.model, outputs, flat_targets)
    for head in model_heads:
        if head.kind != "other" or compat.get_wrapped_function(head.loss) in _OTHER_CLASSIFICATION_LOSSES:
            labels = np.nan_to_num(np.asarray(flat_targets[head.index], "float32"), nan=-1)
            if labels.size == len(labels) and not (labels % 1).any():
                return labels
            if labels.ndim == 2 and head.kind not in ("sparse", "binary"):
                return labels.argmax(axis=1)
    return None
