"""A linear regression problem with one informative feature, for the tests of tuning and of its commands."""

import keras
import numpy as np

import kerasreg as kr

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(240, 30)).astype("float32")
Y = (X[:, :1] * 2 + 0.5 * _RNG.normal(size=(240, 1))).astype("float32")
TRAIN, VALIDATION = (X[:32], Y[:32]), (X[32:], Y[32:])
L1_SPACE = [{"type": "L1", "strength": {"low": 0.01, "high": 1, "log": True}}]


def build_regressor(run_eagerly=False):
    network = kr.models.mlp((30,), 1, hidden=())
    network.compile(keras.optimizers.SGD(0.05), "mse", run_eagerly=run_eagerly)
    return network


def build_eager_regressor():
    """Return a model with `run_eagerly=True`, which is faster than tracing for a few steps."""
    return build_regressor(run_eagerly=True)


def run_search(storage=None, build=build_regressor, train=TRAIN, validation=VALIDATION, **options):
    defaults = {"space": L1_SPACE, "epochs": 8, "batch_size": 8, "verbose": False}
    return kr.tune(build, train, validation, storage=storage, **defaults | options)


def write_recipe(directory):
    """Write the data and a recipe with a search space, and return the recipe's path."""
    splits = {"train": slice(32), "val": slice(32, 99), "test": slice(99, None)}
    arrays = {f"{name}_{split}": array[rows] for name, array in (("x", X), ("y", Y)) for split, rows in splits.items()}
    np.savez(directory / "data.npz", **arrays)
    (directory / "linear.toml").write_text(
        'data.source = "data.npz"\nmodel = {factory = "mlp", hidden = []}\n'
        'training = {epochs = 8, batch_size = 8, optimizer = "sgd", momentum = 0.0, learning_rate = 0.05}\n'
        'space = [{type = "L1", strength = {low = 0.01, high = 0.5, log = true}}]\n'
    )
    return directory / "linear.toml"
