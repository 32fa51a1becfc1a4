"""Time `kr.tune` against KerasTuner with the same search space, trial count, epochs and early stopping."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import keras
import keras_tuner
import numpy as np
from keras import layers

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerasreg as kr
from benchmarks.reporting import Measurements, add_output_argument, write_results
from kerasreg.data.dataset import Split

TRIALS, EPOCHS, PATIENCE, BATCH_SIZE, TRAIN_COUNT = 20, 20, 6, 64, 2000
# The arguments of `build_network`, in order.
RANGES = {"input_rate": (0.0, 0.4), "hidden_rate": (0.0, 0.6), "l2": (1e-6, 1e-2)}


def build_network(
    input_rate: float | None = None, hidden_rate: float | None = None, l2: float | None = None
) -> keras.Model:
    layer_list = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255), layers.Flatten(name="pixels")]
    if input_rate is not None:
        layer_list.append(layers.Dropout(input_rate))
    regularizer = None if l2 is None else keras.regularizers.L2(l2)
    for name in ("dense1", "dense2"):
        layer_list.append(layers.Dense(128, "relu", kernel_regularizer=regularizer, name=name))
        if hidden_rate is not None:
            layer_list.append(layers.Dropout(hidden_rate))
    model = keras.Sequential([*layer_list, layers.Dense(10, kernel_regularizer=regularizer)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model


def search_with_kerasreg(train: Split, validation: Split, seed: int) -> keras.Model:
    ranges = {name: {"low": low, "high": high, "log": name == "l2"} for name, (low, high) in RANGES.items()}
    space = [
        {"type": "Dropout", "where": "pixels", "rate": ranges["input_rate"]},
        {"type": "Dropout", "where": "dense[12]", "rate": ranges["hidden_rate"]},
        {"type": "L2", "strength": ranges["l2"]},
    ]
    with tempfile.TemporaryDirectory() as directory:
        return kr.tune(
            build_network,
            train,
            validation,
            TRIALS,
            space=space,
            storage=f"{directory}/search.db",
            epochs=EPOCHS,
            batch_size=BATCH_SIZE,
            patience=PATIENCE,
            seed=seed,
            verbose=False,
        ).model


def search_with_keras_tuner(train: Split, validation: Split, seed: int) -> keras.Model:
    def build_trial_network(hyperparameters: keras_tuner.HyperParameters) -> keras.Model:
        values = (
            hyperparameters.Float(name, low, high, sampling="log" if name == "l2" else "linear")
            for name, (low, high) in RANGES.items()
        )
        return build_network(*values)

    with tempfile.TemporaryDirectory() as directory:
        tuner = keras_tuner.RandomSearch(
            build_trial_network, "val_accuracy", TRIALS, seed=seed + 1, directory=directory
        )
        tuner.search(
            *train,
            batch_size=BATCH_SIZE,
            epochs=EPOCHS,
            validation_data=validation,
            validation_batch_size=256,
            callbacks=[keras.callbacks.EarlyStopping("val_accuracy", patience=PATIENCE)],
            verbose=0,
        )
        return tuner.get_best_models()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the number of searches per tuner")
    add_output_argument(parser)
    arguments = parser.parse_args()
    data = kr.data.load("fashion_sample")
    indices = np.random.default_rng(0).permutation(len(data.train[0]))[:TRAIN_COUNT]
    train = data.train[0][indices], data.train[1][indices]

    searches = {"kr.tune": search_with_kerasreg, "KerasTuner": search_with_keras_tuner}
    seconds: dict[str, list[float]] = {name: [] for name in searches}
    accuracies: dict[str, list[float]] = {name: [] for name in searches}
    for seed in range(arguments.rounds):
        for name, run_search in searches.items():
            start_time = time.perf_counter()
            model = run_search(train, data.validation, seed)
            seconds[name].append(time.perf_counter() - start_time)
            accuracies[name].append(model.evaluate(*data.test, verbose=0)[1])
            print(f"{name}, seed {seed}: {seconds[name][-1]:.1f} s", flush=True)

    rows = [{"tuner": name, "seconds": seconds[name], "test_accuracies": accuracies[name]} for name in searches]
    time_ratio = statistics.median(seconds["kr.tune"]) / statistics.median(seconds["KerasTuner"])
    print(write_results(arguments.output, "tune_speed", Measurements(rows, {"time_ratio": time_ratio})))


if __name__ == "__main__":
    main()
