"""Regularization for Keras 3: apply techniques to any model with `regularize`, and train with `fit`."""

from kerasreg import callbacks, compression, constraints, data, layers, losses, models, refit, regularizers, theory
from kerasreg.core.kernel_technique import KernelTechnique
from kerasreg.core.technique import Stage, Technique
from kerasreg.diagnosis import diagnose
from kerasreg.inference.monte_carlo import mc_predict
from kerasreg.inference.sparsity import surviving_inputs
from kerasreg.techniques import (
    L1,
    L1L2,
    L2,
    SAM,
    VAT,
    Adversarial,
    Augment,
    Consistency,
    DropConnect,
    Dropout,
    GroupLasso,
    LabelSmoothing,
    MaxNorm,
    Mixup,
    MultiTask,
    NeighborEmbedding,
    Noise,
    SoftWeightSharing,
    SparseActivations,
    StochasticDepth,
    TemporalCoherence,
    WeightAveraging,
    WeightDecay,
    WordRanking,
)
from kerasreg.training.regularized import Regularized, regularize
from kerasreg.tuning import tune
from kerasreg.utils.hyperparameter import Hyperparameter
from kerasreg.version import __version__
from kerasreg.zoo.checkpoints import load_preprocessing, load_pretrained
from kerasreg_base.catalog import list_pretrained
from kerasreg_base.errors import KerasregError

__all__ = [
    "L1",
    "L1L2",
    "L2",
    "SAM",
    "VAT",
    "Adversarial",
    "Augment",
    "Consistency",
    "DropConnect",
    "Dropout",
    "GroupLasso",
    "Hyperparameter",
    "KerasregError",
    "KernelTechnique",
    "LabelSmoothing",
    "MaxNorm",
    "Mixup",
    "MultiTask",
    "NeighborEmbedding",
    "Noise",
    "Regularized",
    "SoftWeightSharing",
    "SparseActivations",
    "Stage",
    "StochasticDepth",
    "Technique",
    "TemporalCoherence",
    "WeightAveraging",
    "WeightDecay",
    "WordRanking",
    "__version__",
    "callbacks",
    "compression",
    "constraints",
    "data",
    "diagnose",
    "layers",
    "list_pretrained",
    "load_preprocessing",
    "load_pretrained",
    "losses",
    "mc_predict",
    "models",
    "refit",
    "regularize",
    "regularizers",
    "surviving_inputs",
    "theory",
    "tune",
]
