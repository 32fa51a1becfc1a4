"""The output layer of a model that ranks text windows."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasreg._backend import Tensor
from kerasreg.layers.base import Shape
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_count


@keras.saving.register_keras_serializable("kerasreg.layers")
class WordScores(keras.Layer):
    """A layer that scores embedded windows of shape `(batch, words, width)`, with true and replaced center words.

    Column 0 is the score of the true window. Column `k` uses the center word of window `k - 1` of the batch. A score
    is the dot product of the center word's embedding and an encoding of the context, so each replacement costs one
    dot product rather than a forward pass.

    Args:
        hidden: The width of the hidden layer.
        replacements: The maximum number of replacement words. The batch size also limits it.
    """

    def __init__(self, hidden: int = 256, replacements: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden, self.replacements = check_count("`hidden`", hidden), check_count("`replacements`", replacements)

    def build(self, input_shape: Sequence[Any]) -> None:
        if len(input_shape) != 3 or not input_shape[1] or input_shape[1] < 3 or not input_shape[1] % 2:
            raise KerasregError(
                "Ranking requires embedded windows with shape (batch, words, width) and 3, 5, 7, ... words. "
                f"Received: input_shape={input_shape}"
            )
        _, word_count, width = input_shape
        self.context = keras.layers.Dense(self.hidden, "relu", dtype=self.dtype_policy, name="context")
        self.code = keras.layers.Dense(width, dtype=self.dtype_policy, name="code")
        self.context.build((None, (word_count - 1) * width))
        self.code.build((None, self.hidden))

    def call(self, windows: Tensor) -> Tensor:
        _, word_count, width = windows.shape
        center_start = word_count // 2 * width
        flat_windows = ops.reshape(windows, (-1, word_count * width))
        left_context, center, right_context = ops.split(flat_windows, [center_start, center_start + width], 1)
        encoding = self.code(self.context(ops.concatenate([left_context, right_context], axis=1)))
        true_scores = ops.sum(encoding * center, axis=1, keepdims=True)
        return ops.concatenate([true_scores, ops.matmul(encoding, ops.transpose(center[: self.replacements]))], axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], None)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"hidden": self.hidden, "replacements": self.replacements}
