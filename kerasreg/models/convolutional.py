"""Convolutional image classifiers."""

from collections.abc import Mapping, Sequence

import keras
from keras import KerasTensor, layers

from kerasreg.models import blocks
from kerasreg.models.registry import register_factory
from kerasreg_base.errors import KerasregError


@register_factory("image")
def convnet(
    input_shape: Sequence[int],
    num_outputs: int | Mapping[str, int],
    filters: Sequence[int] = (32, 64),
    depth: int | Sequence[int] = 1,
    kernel_size: int = 3,
    hidden: Sequence[int] = (128,),
    batch_norm: bool = True,
) -> keras.Model:
    """Build a network of convolutional stages, each of which halves the resolution, and dense layers.

    The layers are `conv1`, `pool1`, `norm1`, `relu1`, `conv2`, ..., `dense1`, ..., `embedding`
    and `logits`. Pooling follows a stage's last convolution directly, so that normalization
    and activation process a quarter of the values.

    Args:
        input_shape: (height, width, channels).
        num_outputs: The number of classes or regression targets, or a dictionary of them by task.
        filters: The width of each stage.
        depth: The number of convolutions in every stage, or in each.
        kernel_size: The height and width of the kernels.
        hidden: The width of each dense layer.
        batch_norm: Whether batch normalization follows each convolution.

    Returns:
        An uncompiled `keras.Model` that outputs logits or regression values.

    Raises:
        KerasregError: If `input_shape` is not an image's, or a size is invalid.

    Example:
        >>> kr.models.convnet((8, 8, 1), 3, filters=(4,), hidden=()).output_shape
        (None, 3)
    """
    inputs, x = blocks.create_image_input(input_shape)
    index = 0
    for stage, (width, conv_count) in enumerate(_check_stages(filters, depth), start=1):
        for remaining_count in reversed(range(conv_count)):
            index += 1
            x = layers.Conv2D(width, kernel_size, padding="same", use_bias=not batch_norm, name=f"conv{index}")(x)
            if not remaining_count:
                x = layers.MaxPooling2D(padding="same", name=f"pool{stage}")(x)
            if batch_norm:
                x = blocks.create_batch_norm(f"norm{index}")(x)
            x = layers.Activation("relu", name=f"relu{index}")(x)
    return blocks.build_model_with_heads(inputs, blocks.apply_dense_stack(x, hidden, "relu"), num_outputs, "convnet")


@register_factory("image")
def lenet(
    input_shape: Sequence[int],
    num_outputs: int | Mapping[str, int],
    filters: Sequence[int] = (6, 16),
    hidden: Sequence[int] = (120, 84),
    activation: str = "relu",
) -> keras.Model:
    """Build LeNet-5 with max pooling.

    The layers are `conv1`, `pool1`, `conv2`, `pool2`, `dense1`, `dense2`, `embedding`, `logits`.

    Args:
        input_shape: (height, width, channels).
        num_outputs: The number of classes or regression targets, or a dictionary of them by task.
        filters: The width of each 5x5 convolution. Only the first is padded.
        hidden: The width of each dense layer.
        activation: The hidden layers' activation.

    Returns:
        An uncompiled `keras.Model` that outputs logits or regression values.

    Raises:
        KerasregError: If `input_shape` is not an image's or is too small, or a size is invalid.

    Example:
        >>> kr.models.lenet((28, 28, 1), 10).count_params()
        61706
    """
    inputs, x = blocks.create_image_input(input_shape)
    for index, width in enumerate(blocks.check_sizes("filters", filters), start=1):
        padding = "same" if index == 1 else "valid"
        if padding == "valid" and min(x.shape[1:3]) < 5:
            raise KerasregError(f"`input_shape` is too small for the layer conv{index}. Received: {tuple(input_shape)}")
        x = layers.Conv2D(width, 5, padding=padding, activation=activation, name=f"conv{index}")(x)
        x = layers.MaxPooling2D(padding="same", name=f"pool{index}")(x)
    return blocks.build_model_with_heads(inputs, blocks.apply_dense_stack(x, hidden, activation), num_outputs, "lenet")


@register_factory("image")
def resnet(
    input_shape: Sequence[int],
    num_outputs: int | Mapping[str, int],
    filters: Sequence[int] = (16, 32, 64),
    depth: int | Sequence[int] = 3,
) -> keras.Model:
    """Build a residual network for small images. The defaults give ResNet-20 (He et al., 2016).

    After `conv0`, block `n` has the layers `conv{n}a`, `conv{n}b`, `add{n}` and `relu{n}`, and
    `shortcut{n}` where its shape changes. `embedding` and `logits` end the model.

    Args:
        input_shape: (height, width, channels).
        num_outputs: The number of classes or regression targets, or a dictionary of them by task.
        filters: The width of each stage. Each stage after the first halves the resolution.
        depth: The number of blocks in every stage, or in each.

    Returns:
        An uncompiled `keras.Model` that outputs logits or regression values.

    Raises:
        KerasregError: If `input_shape` is not an image's, or a size is invalid.

    Example:
        >>> kr.models.resnet((8, 8, 3), 10, filters=(4,), depth=1).output_shape
        (None, 10)
    """
    inputs, x = blocks.create_image_input(input_shape)
    stages = _check_stages(filters, depth)
    x = layers.Activation("relu", name="relu0")(_apply_conv_norm(x, stages[0][0], 1, "0"))
    index = 0
    for stage, (width, block_count) in enumerate(stages):
        for block_index in range(block_count):
            index += 1
            x = _apply_residual_block(x, width, 2 if stage and not block_index else 1, index)
    return blocks.build_model_with_heads(inputs, layers.GlobalAveragePooling2D(name="pool")(x), num_outputs, "resnet")


def _apply_residual_block(x: KerasTensor, width: int, stride: int, index: int) -> KerasTensor:
    branch = layers.Activation("relu", name=f"relu{index}a")(_apply_conv_norm(x, width, stride, f"{index}a"))
    branch = _apply_conv_norm(branch, width, 1, f"{index}b")
    if stride > 1:
        x = layers.Conv2D(width, 1, strides=stride, use_bias=False, name=f"shortcut{index}")(x)
        x = blocks.create_batch_norm(f"norm{index}c")(x)
    return layers.Activation("relu", name=f"relu{index}")(layers.Add(name=f"add{index}")([x, branch]))


def _apply_conv_norm(x: KerasTensor, width: int, stride: int, suffix: str) -> KerasTensor:
    x = layers.Conv2D(width, 3, strides=stride, padding="same", use_bias=False, name=f"conv{suffix}")(x)
    return blocks.create_batch_norm(f"norm{suffix}")(x)


def _check_stages(filters: Sequence[int], depth: int | Sequence[int]) -> list[tuple[int, int]]:
    widths = blocks.check_sizes("filters", filters)
    depths = blocks.check_sizes("depth", depth if isinstance(depth, Sequence) else [depth] * len(widths))
    if not widths or len(depths) != len(widths):
        raise KerasregError(f"`filters` and `depth` require one entry for each stage. Received: {filters=}, {depth=}")
    return list(zip(widths, depths, strict=True))
