"""Factories for Functional models of stock layers, with stable layer names.

Image models take pixels in [0, 255] with shape (height, width, channels). Classifiers end in a
layer named `logits` and name their last hidden layer `embedding`. Given
`num_outputs` as a dictionary, they end in a head named after each task instead.
"""

from kerasreg.models.convolutional import convnet, lenet, resnet
from kerasreg.models.dense import autoencoder, mlp
from kerasreg.models.multi_task import multitask
from kerasreg.models.text import window_ranker, window_tagger

__all__ = ["autoencoder", "convnet", "lenet", "mlp", "multitask", "resnet", "window_ranker", "window_tagger"]
