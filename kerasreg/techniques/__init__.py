"""Regularization techniques. Each exported class works in `kr.regularize`, in recipes and in saved models."""

from kerasreg.techniques.adversarial.adversarial import Adversarial
from kerasreg.techniques.adversarial.sam import SAM
from kerasreg.techniques.augmentation.augment import Augment
from kerasreg.techniques.augmentation.label_smoothing import LabelSmoothing
from kerasreg.techniques.augmentation.mixup import Mixup
from kerasreg.techniques.multi_task import MultiTask
from kerasreg.techniques.semi_supervised.consistency import Consistency
from kerasreg.techniques.semi_supervised.pair_embedding import NeighborEmbedding, TemporalCoherence
from kerasreg.techniques.semi_supervised.vat import VAT
from kerasreg.techniques.semi_supervised.word_ranking import WordRanking
from kerasreg.techniques.sparse_activations import SparseActivations
from kerasreg.techniques.stochastic.drop_connect import DropConnect
from kerasreg.techniques.stochastic.dropout import Dropout
from kerasreg.techniques.stochastic.noise import Noise
from kerasreg.techniques.stochastic.stochastic_depth import StochasticDepth
from kerasreg.techniques.weights.max_norm import MaxNorm
from kerasreg.techniques.weights.norm_penalties import L1, L1L2, L2, GroupLasso
from kerasreg.techniques.weights.soft_weight_sharing import SoftWeightSharing
from kerasreg.techniques.weights.weight_averaging import WeightAveraging
from kerasreg.techniques.weights.weight_decay import WeightDecay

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
    "LabelSmoothing",
    "MaxNorm",
    "Mixup",
    "MultiTask",
    "NeighborEmbedding",
    "Noise",
    "SoftWeightSharing",
    "SparseActivations",
    "StochasticDepth",
    "TemporalCoherence",
    "WeightAveraging",
    "WeightDecay",
    "WordRanking",
]
