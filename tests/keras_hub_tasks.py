"""Tiny KerasHub tasks that need no download."""

import keras
import pytest
from helpers import create_sparse_loss

TEXTS = ["good", "bad", "good bad", "bad bad", "so good", "so"]
LABELS = [0, 1, 2, 1, 0, 2]


def build_text_classifier():
    """Return a compiled task whose preprocessor tokenizes raw strings."""
    models = pytest.importorskip("keras_hub").models
    tokenizer = models.BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"])
    preprocessor = models.BertTextClassifierPreprocessor(tokenizer, sequence_length=5)
    backbone = models.BertBackbone(7, 1, 1, 4, 4, dropout=0.0, max_sequence_length=5)
    task = models.BertTextClassifier(backbone, 3, preprocessor, dropout=0.0)
    task.compile(keras.optimizers.SGD(0.1), create_sparse_loss(), run_eagerly=True)
    return task
