"""Measure the test error of `kr.tune` on a small image dataset, against early stopping alone."""

import argparse
import sys
import time
from pathlib import Path

import keras
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerasreg as kr
from benchmarks.reporting import Measurements, add_output_argument, write_results
from kerasreg.data.dataset import Split, select_split_rows
from kerasreg.utils.splits import split_rows

EPOCHS, BATCH_SIZE, BASELINE_SEED_COUNT, VALIDATION_COUNT = 60, 32, 3, 500


def subsample_split(split: Split, row_count: int) -> Split:
    if row_count >= len(split[1]):
        return split
    return select_split_rows(split, split_rows(split[1], row_count / len(split[1]))[1])


def compute_error_rate(model: keras.Model, split: Split) -> float:
    return float(np.mean(model.predict(split[0], batch_size=256, verbose=0).argmax(axis=1) != split[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a source for kr.data.load, such as mnist")
    parser.add_argument("--train", type=int, default=1000, help="the number of training images")
    parser.add_argument("--size", type=int, help="the image size in pixels")
    parser.add_argument("--grey", action="store_true", help="convert the images to grayscale")
    parser.add_argument("--seconds", type=float, default=600, help="the time budget of the search")
    add_output_argument(parser)
    arguments = parser.parse_args()
    data = kr.data.load(arguments.source, size=arguments.size, grey=arguments.grey)
    train, validation = subsample_split(data.train, arguments.train), subsample_split(data.validation, VALIDATION_COUNT)

    def build_network() -> keras.Model:
        network = kr.models.convnet(data.input_shape, data.num_outputs, filters=(16, 32, 64))
        network.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        return network

    start_time = time.perf_counter()
    result = kr.tune(
        build_network, train, validation, seconds=arguments.seconds, epochs=EPOCHS, batch_size=BATCH_SIZE, storage=None
    )
    search_seconds = time.perf_counter() - start_time
    tuned_error = compute_error_rate(result.model, data.test)

    baseline_errors = []
    for seed in range(BASELINE_SEED_COUNT):
        keras.utils.set_random_seed(seed)
        network = build_network()
        # Monitoring `val_accuracy` gives a stronger baseline than monitoring `val_loss`.
        stopping = keras.callbacks.EarlyStopping("val_accuracy", patience=EPOCHS // 3, restore_best_weights=True)
        network.fit(*train, BATCH_SIZE, EPOCHS, 0, [stopping], validation_data=validation, validation_batch_size=256)
        baseline_errors.append(compute_error_rate(network, data.test))

    dataset_name = Path(arguments.source).resolve().stem
    row = {
        "dataset": dataset_name,
        "train_count": len(train[1]),
        "validation_count": len(validation[1]),
        "budget_seconds": arguments.seconds,
        "search_seconds": search_seconds,
        "trial_count": len(result.trials),
        "baseline_error": np.mean(baseline_errors),
        "baseline_seed_errors": baseline_errors,
        "tuned_error": tuned_error,
        "error_reduction": 1 - tuned_error / np.mean(baseline_errors),
    }
    print(write_results(arguments.output, f"tune_images.{dataset_name}", Measurements([row])))


if __name__ == "__main__":
    main()
