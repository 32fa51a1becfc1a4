"""The gradient variance with kerasreg's DropConnect masks, relative to independent per-example masks."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

import kerasreg as kr
from kerasreg._backend import Tensor, backend
from reproductions.experiment import Experiment, ExperimentResult

BATCH_SIZE, SAMPLE_COUNT, RATES = 128, 40, (0.5, 0.8)


def compute_variance_ratios(network: keras.Model, images: np.ndarray, y: np.ndarray, rate: float) -> dict[str, float]:
    """Return the first kernel's gradient variance with kerasreg's masks and with one shared mask.

    Both are divided by the variance with an independent mask per example.
    """
    dense1, dense2, output_layer = (network.get_layer(name) for name in ("dense1", "dense2", "logits"))
    x = images.reshape(len(images), -1).astype("float32") / 255
    dropconnect = kr.layers.DropConnect(dense1, rate)

    def apply_shared_mask(inputs: np.ndarray) -> Tensor:
        kernel, bias = (keras.random.dropout(weight, rate) for weight in dense1.weights)
        return ops.relu(ops.matmul(inputs, kernel) + bias)

    def compute_variance(compute_activations: Callable[[], Tensor]) -> float:
        def compute_loss() -> tuple[Tensor, None]:
            logits = output_layer(dense2(compute_activations()))
            return ops.mean(keras.losses.sparse_categorical_crossentropy(y, logits, from_logits=True)), None

        gradients = [backend.compute_gradients(compute_loss, [dense1.kernel])[0][0] for _ in range(SAMPLE_COUNT)]
        return float(np.var(gradients, axis=0).sum())

    reference_variance = compute_variance(lambda: ops.vstack([apply_shared_mask(example[None]) for example in x]))
    return {
        "variance_ratio": compute_variance(lambda: dropconnect(x, training=True)) / reference_variance,
        "shared_mask_variance_ratio": compute_variance(lambda: apply_shared_mask(x)) / reference_variance,
    }


def run_experiment() -> ExperimentResult:
    experiment = Experiment("dropconnect")
    # The gradient on training images is nearly zero, so use validation images.
    images, labels = (array[:BATCH_SIZE] for array in experiment.data.validation)
    rows = []
    for rate in RATES:
        network = experiment.train_model(f"DropConnect({rate}, where='dense1')").network
        rows.append({"rate": rate, **compute_variance_ratios(network, images, labels, rate)})
    return ExperimentResult(rows)
