"""Regularization layers that work in any Keras model, without `kr.regularize`."""

from kerasreg.layers.drop_block import DropBlock
from kerasreg.layers.drop_connect import DropConnect
from kerasreg.layers.random_affine import RandomAffine
from kerasreg.layers.stochastic_depth import StochasticDepth
from kerasreg.layers.weight_noise import WeightNoise

__all__ = ["DropBlock", "DropConnect", "RandomAffine", "StochasticDepth", "WeightNoise"]
