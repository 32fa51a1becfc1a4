"""Networks with a head for each task."""

from collections.abc import Mapping, Sequence

import keras

from kerasreg.models import blocks
from kerasreg.models.convolutional import convnet
from kerasreg.models.dense import mlp
from kerasreg.models.registry import ARRAY_MODALITIES, register_factory
from kerasreg_base.errors import KerasregError


@register_factory(*ARRAY_MODALITIES)
def multitask(
    input_shape: Sequence[int],
    num_outputs: Mapping[str, int],
    filters: Sequence[int] = (32, 64),
    hidden: Sequence[int] = (128,),
    head_hidden: Sequence[int] = (),
) -> keras.Model:
    """Build a network with shared lower layers and a head for each task.

    The shared layers, up to `embedding`, are those of `convnet` for images and otherwise of `mlp`. A
    head's layers are `TASK_dense1`, ... and `TASK`.

    Args:
        input_shape: One example's shape. Rank 3 is an image with pixels in [0, 255].
        num_outputs: For each task by name, its number of classes or regression targets.
        filters: For images, the width of each stage of convolutions. Empty gives dense layers only.
        hidden: The width of each shared dense layer.
        head_hidden: The width of each dense layer in a task's head.

    Returns:
        An uncompiled `keras.Model` that outputs a dictionary of logits or regression values by task.

    Raises:
        KerasregError: If `num_outputs` is not a dictionary, or a task name or a size is invalid.

    Example:
        >>> kr.models.multitask((20,), {"kind": 3, "price": 1}).output["kind"].shape
        (None, 3)
    """
    if not isinstance(num_outputs, Mapping):
        raise KerasregError(f"`num_outputs` must be a dictionary by task. Received: {num_outputs=}")
    if blocks.is_image_shape(input_shape) and filters:
        backbone = convnet(input_shape, 1, filters, hidden=hidden)
    else:
        backbone = mlp(input_shape, 1, hidden)
    outputs = blocks.apply_task_heads(backbone.get_layer("embedding").output, num_outputs, head_hidden)
    return keras.Model(backbone.input, outputs, name="multitask")
