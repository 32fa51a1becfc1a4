"""Fully connected networks."""

import math
from collections.abc import Mapping, Sequence

import keras
from keras import layers

from kerasreg.data.specs import MAX_PIXEL_VALUE
from kerasreg.models import blocks
from kerasreg.models.registry import ARRAY_MODALITIES, register_factory


@register_factory(*ARRAY_MODALITIES)
def mlp(
    input_shape: Sequence[int],
    num_outputs: int | Mapping[str, int],
    hidden: Sequence[int] = (512, 512),
    activation: str = "relu",
    batch_norm: bool = False,
) -> keras.Model:
    """Build a multilayer perceptron with layers `dense1`, `dense2`, ..., `embedding` and `logits`.

    Args:
        input_shape: One example's shape. Rank 3 is an image with pixels in [0, 255].
        num_outputs: The number of classes or regression targets, or a dictionary of them by task.
        hidden: The width of each hidden layer. Empty gives a linear model.
        activation: The hidden layers' activation.
        batch_norm: Whether `norm1` and `activation1`, ... follow the hidden layers.

    Returns:
        An uncompiled `keras.Model` that outputs logits or regression values.

    Raises:
        KerasregError: If a size is not a positive integer.

    Example:
        >>> kr.models.mlp((20,), 3, hidden=(8,)).output_shape
        (None, 3)
    """
    inputs, x = blocks.create_input(input_shape)
    x = blocks.apply_dense_stack(x, hidden, activation, batch_norm=batch_norm)
    return blocks.build_model_with_heads(inputs, x, num_outputs, "mlp")


@register_factory(*ARRAY_MODALITIES, task_kinds=("reconstruction",))
def autoencoder(input_shape: Sequence[int], hidden: Sequence[int] = (256,), activation: str = "relu") -> keras.Model:
    """Build a dense autoencoder whose outputs have the shape and units of its inputs.

    The layers are `dense1`, ..., `embedding` (the code), `decoder1`, ... and `reconstruction`.

    Args:
        input_shape: One example's shape. Rank 3 is an image with pixels in [0, 255].
        hidden: The encoder's widths, ending with the code's. The decoder mirrors them.
        activation: The hidden layers' activation.

    Returns:
        An uncompiled `keras.Model` that outputs the reconstruction.

    Raises:
        KerasregError: If a size is not a positive integer.

    Example:
        >>> kr.models.autoencoder((20,), hidden=(4,)).output_shape
        (None, 20)
    """
    widths = blocks.check_sizes("hidden", hidden)
    inputs, x = blocks.create_input(input_shape)
    is_image = blocks.is_image_shape(input_shape)
    x = layers.Identity(name="embedding")(blocks.apply_dense_stack(x, widths, activation))
    x = blocks.apply_dense_stack(x, widths[-2::-1], activation, prefix="decoder")
    x = layers.Dense(math.prod(input_shape), "sigmoid" if is_image else None, name="reconstruction")(x)
    if is_image:
        x = layers.Rescaling(float(MAX_PIXEL_VALUE), name="pixels")(x)
    return keras.Model(inputs, layers.Reshape(tuple(input_shape), name="reshape")(x), name="autoencoder")
