"""Queries on the heads of a batch, which are the model outputs that have a loss."""

import re

import keras

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.batch import Batch
from kerasreg.core.heads import Head
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import is_builtin

_CLASSIFICATION_LOSS_PATTERN = re.compile("categorical|crossentropy|hinge|kl_?divergence|ctc|circle", re.IGNORECASE)


def require_heads(technique: Technique, batch: Batch) -> None:
    if not batch.heads:
        raise technique.make_error("requires a loss and targets. Pass `loss` to `compile` and `y` to `fit`.")


def find_image_heads(batch: Batch, images: Tensor) -> list[Head]:
    """Return the heads with per-pixel targets, such as segmentation masks or images."""
    image_size = tuple(images.shape[1:3])
    return [head for head in batch.heads if len(head.shape) == 4 or tuple(head.shape[1:]) == image_size]


def find_regression_heads(model_info: ModelInfo, batch: Batch) -> list[Head]:
    """Return the heads that neither their loss, their targets' dtype nor a softmax identifies as classifiers."""

    def is_classifier(head: Head) -> bool:
        loss = compat.get_wrapped_function(head.loss) or head.loss
        loss_name = getattr(loss, "__name__", "") if is_builtin(loss) else ""
        if head.kind != "other" or _CLASSIFICATION_LOSS_PATTERN.search(loss_name):
            return True
        target, layer = batch.targets[head.index], model_info.graph and model_info.graph.outputs[head.index].layer
        if isinstance(layer, keras.layers.Softmax) or getattr(layer, "activation", None) is keras.activations.softmax:
            return True
        dtype = keras.backend.standardize_dtype(target.dtype)
        # Integers with the output's shape may be pixel coordinates. With fewer values they are class indices.
        has_index_shape = len(target.shape) < len(head.shape) or target.shape[-1] == 1
        return dtype == "bool" or ("int" in dtype and has_index_shape and head.shape[-1] != 1)

    return [head for head in batch.heads if not is_classifier(head)]
