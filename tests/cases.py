"""A case for every exported technique and layer."""

from dataclasses import dataclass, field

import keras
import pytest
from keras import layers, optimizers

import kerasreg as kr


@dataclass
class Case:
    """Constructor arguments that enable the object, and hyperparameter values that disable it."""

    enabled_arguments: dict
    disabled_arguments: dict
    variants: list = field(default_factory=list)


TECHNIQUES = {
    "Adversarial": Case({"epsilon": 0.3}, {"epsilon": 0.0}, [{"norm": "l2"}]),
    "Augment": Case({"translate": 0.2, "rotate": 20.0, "erase": 0.5}, {"translate": 0.0, "rotate": 0.0, "erase": 0.0}),
    "Consistency": Case({"strength": 1.0}, {"strength": 0.0}, [{"neighbors": 0.5}]),
    "DropConnect": Case({"rate": 0.3}, {"rate": 0.0}, [{"where": "conv", "inference": "sampled", "samples": 4}]),
    "Dropout": Case({"rate": 0.3}, {"rate": 0.0}, [{"kind": "block"}, {"kind": "gaussian", "where": "input"}]),
    "GroupLasso": Case({"strength": 0.1}, {"strength": 0.0}),
    "L1": Case({"strength": 0.1}, {"strength": 0.0}),
    "L1L2": Case({"l1": 0.1, "l2": 0.1}, {"l1": 0.0, "l2": 0.0}),
    "L2": Case({"strength": 0.1}, {"strength": 0.0}, [{"toward": "start"}]),
    "LabelSmoothing": Case({"strength": 0.3}, {"strength": 0.0}),
    "MaxNorm": Case({"limit": 0.1}, {"limit": 1e9}),
    "Mixup": Case({"alpha": 1.0}, {"alpha": 0.0}, [{"cutmix": 0.5}]),
    "MultiTask": Case({"task_weights": {"size": 3.0}}, {"task_weights": {}}, [{"learned": True}]),
    "NeighborEmbedding": Case({"strength": 1.0}, {"strength": 0.0}, [{"layer": "conv", "head": 4, "norm": "l2"}]),
    "Noise": Case({"stddev": 0.3}, {"stddev": 0.0}, [{"on": "weights"}, {"where": "input"}]),
    "SAM": Case({"rho": 0.3}, {"rho": 0.0}),
    "SoftWeightSharing": Case({"strength": 0.01, "components": 3}, {"strength": 0.0}),
    "SparseActivations": Case({"strength": 0.1}, {"strength": 0.0}, [{"kind": "kl"}]),
    "StochasticDepth": Case({"rate": 0.5}, {"rate": 0.0}),
    "TemporalCoherence": Case({"strength": 1.0}, {"strength": 0.0}, [{"layer": ["conv", "output"], "squared": True}]),
    "VAT": Case({"epsilon": 0.5, "strength": 5.0}, {"epsilon": 0.0}),
    "WeightAveraging": Case({"momentum": 0.9}, {"momentum": 0.0}),
    "WeightDecay": Case({"strength": 0.5}, {"strength": 0.0}),
    "WordRanking": Case({"strength": 1.0, "hidden": 4}, {"strength": 0.0}),
}
SEMI_SUPERVISED_TECHNIQUES = {"Consistency", "NeighborEmbedding", "TemporalCoherence", "VAT", "WordRanking"}
LAYERS = {
    "DropBlock": Case({"rate": 0.3}, {"rate": 0.0}),
    "DropConnect": Case({"layer": lambda: layers.Conv2D(2, 3), "rate": 0.3}, {"rate": 0.0}),
    "RandomAffine": Case({"translate": 0.2, "rotate": 20.0}, {"translate": 0.0, "rotate": 0.0}),
    "StochasticDepth": Case({"rate": 0.3}, {"rate": 0.0}),
    "WeightNoise": Case({"layer": lambda: layers.Dense(2), "stddev": 0.3}, {"stddev": 0.0}),
}
parametrize_techniques = pytest.mark.parametrize("name", TECHNIQUES)
parametrize_layers = pytest.mark.parametrize("name", LAYERS)


def make_technique(name, **overrides):
    return getattr(kr, name)(**TECHNIQUES[name].enabled_arguments | overrides)


def make_layer(name):
    return getattr(kr.layers, name)(
        **{key: value() if callable(value) else value for key, value in LAYERS[name].enabled_arguments.items()}
    )


OPTIMIZERS = {
    name: value
    for name, value in vars(optimizers).items()
    if isinstance(value, type) and issubclass(value, keras.Optimizer) and value is not keras.Optimizer
}


def make_optimizer(name, **options):
    if name in WRAPPER_ARGUMENTS:
        return OPTIMIZERS[name](WRAPPER_ARGUMENTS[name](options))
    return OPTIMIZERS[name](**options)


WRAPPER_ARGUMENTS = {
    "LossScaleOptimizer": lambda options: optimizers.Adam(**options),
    "MultiOptimizer": lambda options: optimizers.OptimizerMap(optimizers.SGD(), {".*bias": optimizers.Adam(**options)}),
}
