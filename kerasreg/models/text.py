"""Networks over a window of text."""

from collections.abc import Mapping, Sequence

import keras
from keras import layers

from kerasreg.layers.word_scores import WordScores
from kerasreg.models import blocks
from kerasreg.models.registry import register_factory
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_count

_FEATURE_NAMES = ("words", "suffixes", "shapes")


@register_factory("text")
def window_tagger(
    input_shape: Sequence[int],
    num_outputs: int | Mapping[str, int],
    vocabulary_sizes: Sequence[int],
    widths: Sequence[int] = (50, 20, 6),
    hidden: Sequence[int] = (300,),
    activation: str = "relu",
) -> keras.Model:
    """Build a network that tags the center word of a window (Collobert and Weston, 2008).

    The layers are the embeddings `words`, `suffixes` and `shapes`, the embedded `window`, `dense1`, ...,
    `embedding`, and `logits` or a head named after each task.

    Args:
        input_shape: (words, 3), as `kr.data.load` gives for CoNLL-U: IDs of each word, its suffix and its shape.
        num_outputs: The number of tags, or that number for each task by name.
        vocabulary_sizes: The number of word, suffix and shape IDs.
        widths: The dimension of the word, suffix and shape embeddings.
        hidden: The width of each dense layer.
        activation: The hidden layers' activation.

    Returns:
        An uncompiled `keras.Model` that outputs logits.

    Raises:
        KerasregError: If a shape or a size is invalid.

    Example:
        >>> kr.models.window_tagger((5, 3), 4, (9, 9, 9), hidden=(8,)).output_shape
        (None, 4)
    """
    sizes, widths = blocks.check_sizes("vocabulary_sizes", vocabulary_sizes), blocks.check_sizes("widths", widths)
    if len(input_shape) != 2 or not input_shape[1] == len(sizes) == len(widths) == len(_FEATURE_NAMES):
        raise KerasregError(
            "`window_tagger` requires `input_shape=(words, 3)`, three `vocabulary_sizes` and three `widths`. "
            f"Received: input_shape={tuple(input_shape)}, vocabulary_sizes={sizes}, widths={widths}"
        )
    inputs = keras.Input(tuple(input_shape), dtype="int32", name="input")
    features = zip(_FEATURE_NAMES, sizes, widths, keras.ops.unstack(inputs, axis=2), strict=True)
    x = layers.Concatenate(name="window")(
        [layers.Embedding(size, width, name=name)(ids) for name, size, width, ids in features]
    )
    x = blocks.apply_dense_stack(x, hidden, activation)
    return blocks.build_model_with_heads(inputs, x, num_outputs, "window_tagger")


def window_ranker(tagger: keras.Model, hidden: int = 256, replacements: int = 64) -> keras.Model:
    """Build a ranking model that shares a `window_tagger`'s embeddings, to pretrain them on unlabeled windows.

    Its first column scores the real window, so it trains under `kr.losses.Ranking` on targets of zero.

    Args:
        tagger: A model whose layer `window` gives the embedded window.
        hidden: The width of the hidden layer.
        replacements: The number of negative center words for each window, taken from its batch.

    Returns:
        An uncompiled `keras.Model` that outputs the scores of each window and of its negatives.

    Raises:
        KerasregError: If `hidden` or `replacements` is not a positive integer.

    Example:
        >>> kr.models.window_ranker(kr.models.window_tagger((5, 3), 4, (9, 9, 9)), hidden=8).name
        'window_ranker'
    """
    scores = WordScores(check_count("`hidden`", hidden), replacements, name="scores")(tagger.get_layer("window").output)
    return keras.Model(tagger.input, scores, name="window_ranker")
