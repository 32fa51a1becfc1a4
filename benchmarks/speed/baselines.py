"""Baseline training programs. Each reads `data.npz` in DIRECTORY and imports only its own framework.

Usage:
    baselines.py keras DIRECTORY BATCH_SIZE EPOCHS
    baselines.py torch DIRECTORY BATCH_SIZE EPOCHS USE_BFLOAT16
    baselines.py reference DIRECTORY SEED
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

TARGET_ACCURACY, MAX_EPOCHS = 0.916, 30


def load_arrays(directory: Path) -> dict[str, np.ndarray]:
    return dict(np.load(directory / "data.npz"))


def train_with_keras(directory: Path, batch_size: int, epochs: int) -> None:
    """Train the model in `network.keras` with stock Keras."""
    import keras

    data = load_arrays(directory)
    model = keras.saving.load_model(directory / "network.keras")
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    logger = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: print(f"epoch val_accuracy {logs['val_accuracy']}")
    )
    validation = data["x_val"], data["y_val"]
    model.fit(data["x_train"], data["y_train"], batch_size, epochs, 0, [logger], validation_data=validation)


def train_with_torch(directory: Path, batch_size: int, epochs: int, use_bfloat16: int) -> None:
    """Train the architecture in `layers.json` with PyTorch, in channels-last format and with the fused optimizer."""
    import torch
    from torch import nn

    data = load_arrays(directory)
    modules: list[nn.Module] = []
    for class_name, config, input_width in json.loads((directory / "layers.json").read_text("utf-8")):
        match class_name:
            case "Conv2D":
                size = config["kernel_size"][0]
                modules.append(
                    nn.Conv2d(input_width, config["filters"], size, padding=size // 2, bias=config["use_bias"])
                )
            case "Dense":
                modules.append(nn.Linear(input_width, config["units"]))
            case "BatchNormalization":
                modules.append(nn.BatchNorm2d(input_width))
            case "MaxPooling2D":
                modules.append(nn.MaxPool2d(2, ceil_mode=True))
            case "Flatten":
                modules.append(nn.Flatten())
        if config.get("activation") == "relu":
            modules.append(nn.ReLU(inplace=True))
    model = nn.Sequential(*modules).to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    x, y, x_val, y_val = (torch.from_numpy(data[name]) for name in ("x_train", "y_train", "x_val", "y_val"))
    for _ in range(epochs):
        model.train()
        for indices in torch.randperm(len(x)).split(batch_size):
            with torch.autocast("cpu", torch.bfloat16, enabled=bool(use_bfloat16)):
                loss = nn.functional.cross_entropy(model(x[indices].permute(0, 3, 1, 2) / 255), y[indices].long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            logits = torch.cat([model(batch.permute(0, 3, 1, 2) / 255) for batch in x_val.split(batch_size)])
        print(f"epoch val_accuracy {(logits.argmax(1) == y_val).float().mean()}")


def train_reference_convnet(directory: Path, seed: int) -> None:
    """Train with stock Keras until the test accuracy reaches `TARGET_ACCURACY`, and print the time spent in `fit`."""
    import keras
    from keras import layers

    data = load_arrays(directory)
    keras.utils.set_random_seed(seed)
    layer_list = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255)]
    for width in (32, 64):
        layer_list += [layers.Conv2D(width, 5, padding="same", activation="relu"), layers.MaxPooling2D()]
    model = keras.Sequential(
        [*layer_list, layers.Flatten(), layers.Dense(1024, "relu"), layers.Dropout(0.4), layers.Dense(10)]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    x, y, rng = data["x_train"], data["y_train"], np.random.default_rng(seed)
    seconds, epoch_count, accuracy = 0.0, 0, 0.0
    while accuracy < TARGET_ACCURACY and epoch_count < MAX_EPOCHS:
        permutation = rng.permutation(len(x))
        x, y = x[permutation], y[permutation]
        start_time = time.perf_counter()
        model.fit(x, y, 128, shuffle=False, verbose=0)
        seconds += time.perf_counter() - start_time
        epoch_count += 1
        accuracy = model.evaluate(data["x_test"], data["y_test"], batch_size=500, verbose=0)[1]
    print(json.dumps({"seconds": seconds, "epoch_count": epoch_count, "test_accuracy": accuracy}))


PROGRAMS: dict[str, Callable[..., None]] = {
    "keras": train_with_keras,
    "torch": train_with_torch,
    "reference": train_reference_convnet,
}

if __name__ == "__main__":
    PROGRAMS[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
