"""The first-layer filters of a convnet and their histogram, with no penalty, L2 and L1."""

import keras
import numpy as np
from keras import layers

from kerasreg.diagnosis import plots
from reproductions.experiment import Experiment, ExperimentResult, create_figure

# Only `conv1` is penalized: a penalty on all layers shrinks the larger kernels, and `conv1` grows to compensate.
PENALTIES = ("none", "L2(0.05, where='conv1')", "L1(0.003, where='conv1')")


def build_network() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(25, 12, strides=2, activation="relu", name="conv1"),
            layers.Conv2D(64, 5, padding="same", activation="relu"),
            layers.MaxPooling2D(padding="same"),
            layers.Flatten(),
            layers.Dense(1024, "relu", name="dense1"),
            layers.Dense(10),
        ]
    )


def run_experiment() -> ExperimentResult:
    experiment, figure = Experiment("filters"), create_figure(height=5.4)
    rows = []
    for penalty, (filter_axes, histogram_axes) in zip(PENALTIES, figure.subplots(2, 3).T, strict=True):
        model = experiment.train_model(penalty, build_network=build_network)
        kernel = model.get_layer("conv1").kernel.numpy()
        filter_axes.imshow(plots.create_mosaic(np.moveaxis(kernel, -1, 0), 5), cmap="gray", vmin=-1, vmax=1)
        filter_axes.set(title=penalty.partition("(")[0], xticks=[], yticks=[])
        histogram_axes.hist(kernel.ravel(), 61, range=(-0.15, 0.15), log=True)
        histogram_axes.set(xlabel="weight", ylabel="count", ylim=(0.5, kernel.size))
        rows.append(
            {
                "penalty": penalty,
                "test_error_percent": experiment.compute_test_error(model),
                "kernel_std": kernel.std(),
                "zero_fraction": np.mean(kernel == 0),
            }
        )
    return ExperimentResult(rows, figure)
