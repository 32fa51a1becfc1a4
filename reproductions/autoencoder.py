"""The filters and mean activation of an autoencoder, with and without dropout."""

import keras
import numpy as np

from kerasreg.diagnosis import plots
from kerasreg.inference import scoring
from reproductions.experiment import Experiment, ExperimentResult, create_figure

PUBLISHED_ACTIVATIONS = {"none": "about 2.0", "Dropout(0.5)": "about 0.7"}


def run_experiment() -> ExperimentResult:
    experiment, figure = Experiment("autoencoder"), create_figure(height=4.7)
    rows = []
    for (technique, published_value), axes in zip(PUBLISHED_ACTIVATIONS.items(), figure.subplots(1, 2), strict=True):
        network = experiment.train_model(technique).network
        hidden_layer = network.get_layer("dense1")
        activations = keras.Model(network.input, hidden_layer.output)(experiment.data.test[0])
        filters = hidden_layer.kernel.numpy().T.reshape(-1, 28, 28, 1)[:100]
        axes.imshow(plots.create_mosaic(filters, 10), cmap="gray", vmin=-1, vmax=1)
        axes.set(title=technique, xticks=[], yticks=[])
        rows.append(
            {
                "technique": technique,
                "mean_activation": np.mean(activations),
                "published": published_value,
                "test_rmse": scoring.compute_scores(network, experiment.data.test, [])["rmse"],
            }
        )
    return ExperimentResult(rows, figure)
