"""Every supervised technique on one network, with the best of three hyperparameter values on validation data."""

import time

import keras
import numpy as np
from keras import layers

from kerasreg.diagnosis.predictions import collect_predictions
from kerasreg.diagnosis.verdict import compute_diagnostic_scores
from reproductions.experiment import Experiment, ExperimentResult, summarize_values

SELECTION_SEED, TEST_SEEDS = 0, range(1, 6)
SEARCH_GRID = {
    "none": (0,),
    "L1({})": (1e-5, 5e-5, 2e-4),
    "L2({})": (1e-4, 5e-4, 2e-3),
    "L1L2({0}, {0})": (1e-5, 5e-5, 2e-4),
    "GroupLasso({})": (1e-4, 5e-4, 2e-3),
    "WeightDecay({})": (0.05, 0.3, 1),
    "MaxNorm({})": (0.5, 1, 2),
    "SoftWeightSharing({})": (1e-7, 1e-6, 1e-5),
    "WeightAveraging(momentum={})": (0.95, 0.99, 0.997),
    "Dropout({})": (0.05, 0.15, 0.3),
    "DropConnect({})": (0.1, 0.3, 0.5),
    "Noise({}, where='input')": (0.1, 0.2, 0.5),
    "StochasticDepth({})": (0.1, 0.3, 0.5),
    "SparseActivations(strength={})": (1e-5, 1e-4, 1e-3),
    "Augment(translate={})": (0.02, 0.04, 0.08),
    "Mixup({})": (0.1, 0.3, 1),
    "LabelSmoothing({})": (0.05, 0.1, 0.2),
    "SAM({})": (0.03, 0.1, 0.3),
    "Adversarial({})": (0.01, 0.03, 0.1),
}


def build_network() -> keras.Model:
    """Return a network with a convolution and a residual block, so that every technique applies to it."""
    inputs = keras.Input((28, 28, 1))
    x = layers.Conv2D(16, 5, strides=2, padding="same", activation="relu")(layers.Rescaling(1 / 255)(inputs))
    x = layers.Dense(128, "relu")(layers.Flatten()(layers.MaxPooling2D()(x)))
    return keras.Model(inputs, layers.Dense(10)(layers.Add()([x, layers.Dense(128, "relu")(x)])))


def run_experiment() -> ExperimentResult:
    experiment = Experiment("leaderboard")

    def evaluate_technique(technique: str, seed: int, split: str) -> dict[str, float]:
        start_time = time.process_time()
        model = experiment.train_model(technique, seed, build_network)
        cpu_seconds = time.process_time() - start_time
        x, y = getattr(experiment.data, split)
        return compute_diagnostic_scores(collect_predictions(model, x, y, split)[""]) | {"cpu_seconds": cpu_seconds}

    def compute_validation_accuracy(technique: str) -> float:
        return evaluate_technique(technique, SELECTION_SEED, "validation")["accuracy"]

    results = {}
    for template, values in SEARCH_GRID.items():
        technique = max(map(template.format, values), key=compute_validation_accuracy)
        runs = [evaluate_technique(technique, seed, "test") for seed in TEST_SEEDS]
        results[technique] = {metric: np.array([run[metric] for run in runs]) for metric in runs[0]}
    rows = []
    for technique, scores in sorted(results.items(), key=lambda item: -item[1]["accuracy"].mean()):
        gains = scores["accuracy"] - results["none"]["accuracy"]
        rows.append(
            {
                "technique": technique,
                "test_accuracy_percent": summarize_values(100 * scores["accuracy"]),
                "gain_percent": None if technique == "none" else summarize_values(100 * gains),
                "log_loss": scores["loss"].mean(),
                "calibration_error_percent": 100 * scores["calibration_error"].mean(),
                "cpu_seconds": scores["cpu_seconds"].mean(),
            }
        )
    return ExperimentResult(rows)
