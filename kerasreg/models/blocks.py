"""Building blocks of the model factories."""

import re
from collections.abc import Mapping, Sequence

import keras
from keras import KerasTensor, layers

from kerasreg.data.specs import MAX_PIXEL_VALUE, InputSpec
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_count


def check_sizes(argument_name: str, sizes: int | Sequence[int]) -> list[int]:
    values = sizes if isinstance(sizes, Sequence) else [sizes]
    return [check_count(f"Each of `{argument_name}`", size) for size in values]


def is_image_shape(input_shape: Sequence[int]) -> bool:
    return InputSpec.from_shape(input_shape).modality == "image"


def create_input(input_shape: Sequence[int]) -> tuple[KerasTensor, KerasTensor]:
    """Return the model's input and its first features: an image rescaled to [0, 1], or else the input itself."""
    inputs = keras.Input(tuple(input_shape), name="input")
    if not is_image_shape(input_shape):
        return inputs, inputs
    return inputs, layers.Rescaling(1 / MAX_PIXEL_VALUE, name="rescale")(inputs)


def create_image_input(input_shape: Sequence[int]) -> tuple[KerasTensor, KerasTensor]:
    if not is_image_shape(input_shape):
        raise KerasregError(
            "`input_shape` must be (height, width, channels). For other inputs, use the factory 'mlp'. "
            f"Received: input_shape={tuple(input_shape)}"
        )
    return create_input(input_shape)


def create_batch_norm(name: str) -> keras.Layer:
    # Keras's default momentum of 0.99 leaves the statistics stale for the first several hundred steps.
    return layers.BatchNormalization(momentum=0.9, name=name)


def apply_dense_stack(
    x: KerasTensor, hidden: int | Sequence[int], activation: str, prefix: str = "dense", batch_norm: bool = False
) -> KerasTensor:
    if len(x.shape) > 2:
        x = layers.Flatten(name="flatten")(x)
    for index, units in enumerate(check_sizes("hidden", hidden), start=1):
        x = layers.Dense(units, None if batch_norm else activation, not batch_norm, name=f"{prefix}{index}")(x)
        if batch_norm:
            x = layers.Activation(activation, name=f"activation{index}")(create_batch_norm(f"norm{index}")(x))
    return x


def apply_task_heads(
    embedding: KerasTensor, num_outputs: Mapping[str, int], hidden: Sequence[int] = ()
) -> dict[str, KerasTensor]:
    shared_names = {layer.name for layer in keras.Model(keras.utils.get_source_inputs(embedding), embedding).layers}
    if not num_outputs:
        raise KerasregError("`num_outputs` must have at least one task. Received: {}")
    for task in num_outputs:
        if not isinstance(task, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", task, re.ASCII) or task in shared_names:
            raise KerasregError(
                "A task name must start with an ASCII letter or digit, contain only those, '_', '.' and '-', and "
                f"differ from the shared layers' names. Received: task={task!r}"
            )
    return {
        task: layers.Dense(check_count(f"`num_outputs` of {task!r}", output_count), name=task)(
            apply_dense_stack(embedding, hidden, "relu", f"{task}_dense")
        )
        for task, output_count in num_outputs.items()
    }


def build_model_with_heads(
    inputs: KerasTensor, features: KerasTensor, num_outputs: int | Mapping[str, int], name: str
) -> keras.Model:
    embedding = layers.Identity(name="embedding")(features)
    if isinstance(num_outputs, Mapping):
        return keras.Model(inputs, apply_task_heads(embedding, num_outputs), name=name)
    logits = layers.Dense(check_count("`num_outputs`", num_outputs), name="logits")(embedding)
    return keras.Model(inputs, logits, name=name)
