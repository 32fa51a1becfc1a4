"""The tables of docs/benchmarks/zoo.md, computed from the checkpoints in saved_models/."""

import io
import json
import tomllib
import zipfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks.reporting import ROOT
from benchmarks.tables import Columns, Row, format_table

COLUMNS: dict[str, Columns] = {
    "zoo_scores": {
        "Checkpoint": "`{name}`",
        "Test accuracy": "{test_accuracies}",
        "Test error, %": "{test_error_percent:.2f}",
        "Published test error, %": "{published}",
        "Differences in protocol": "{differences}",
    },
    "zoo_costs": {
        "Checkpoint": "`{name}`",
        "Parameters": "{parameter_count:,}",
        "Epochs": "{epoch_count}",
        "CPU minutes": "{cpu_minutes:.1f}",
        "Techniques": "{techniques}",
    },
    "zoo_compression": {
        "Checkpoint": "`{name}`",
        "Kernel weights that are exactly zero": "{zero_fraction:.1%}",
        "Compressed file, bytes": "{compressed_bytes:,}",
        "Compression ratio": "{compression_ratio:.1f}x",
    },
}
COMPRESSION_CHECKPOINTS = ("mlp.mnist.sharing", "mlp.mnist.sparse")
# The published test error in percent, and how the checkpoint's protocol differs from the publication's.
PUBLISHED = {
    "convnet.fashion_mnist.best": (
        "4.6 for a DenseNet of similar size, 5.1 for ResNet-18",
        "The published values are unverified submissions to the dataset's README",
    ),
    "convnet.mnist.best": ("0.28, the mean of five networks (Wan et al., 2013)", "Five convolutions instead of two"),
    "mlp.mnist.best": (
        "0.82 with Gaussian noise, 0.57 for the ladder network (Pezeshki et al., 2016)",
        "Virtual adversarial training",
    ),
    "mlp.mnist.dropconnect": ("1.20 (Wan et al., 2013)", "Mean inference and input noise; the paper uses 1,480 epochs"),
    "mlp.mnist.dropout": (
        "1.08 \u00b1 0.04, and 0.95 with Gaussian dropout (Srivastava et al., 2014)",
        "Gaussian dropout with Adam, for 46,000 updates instead of a million",
    ),
    "mlp.mnist.sharing": ("1.94 at a compression ratio of 64x (Ullrich et al., 2017)", "Adds L1 and input noise"),
}


def format_zoo_table(table_name: str) -> str:
    directories = sorted(path.parent for path in (ROOT / "saved_models").glob("*/card.json"))
    if table_name == "zoo_compression":
        rows = [measure_compression(path) for path in directories if path.name in COMPRESSION_CHECKPOINTS]
    else:
        rows = [describe_checkpoint(path) for path in directories]
    return format_table(COLUMNS[table_name], rows)


def describe_checkpoint(directory: Path) -> Row:
    card = json.loads((directory / "card.json").read_text("utf-8"))
    recipe = tomllib.loads((ROOT / "models" / f"{directory.name}.toml").read_text("utf-8"))
    scores = card["metrics"]["test"]
    published, differences = PUBLISHED.get(directory.name, (None, None))
    return {
        "name": directory.name,
        "test_accuracies": [
            f"{key.removesuffix('accuracy').replace('_', ' ')}{value:.2%}"
            for key, value in scores.items()
            if key.endswith("accuracy")
        ],
        "test_error_percent": 100 * (1 - scores["accuracy"]) if "accuracy" in scores else None,
        "published": published,
        "differences": differences,
        "parameter_count": card["parameters"],
        "epoch_count": recipe["training"]["epochs"],
        "cpu_minutes": card["processor_seconds"] / 60,
        "techniques": list(dict.fromkeys(entry["type"] for entry in recipe.get("techniques", []))),
    }


def measure_compression(directory: Path) -> Row:
    float32_bytes = 4 * json.loads((directory / "card.json").read_text("utf-8"))["parameters"]
    compressed_file = directory / "model.krz"
    compressed_bytes = compressed_file.stat().st_size if compressed_file.exists() else None
    return {
        "name": directory.name,
        "zero_fraction": float(np.mean(read_kernel_weights(directory / "model.keras") == 0)),
        "compressed_bytes": compressed_bytes,
        "compression_ratio": float32_bytes / compressed_bytes if compressed_bytes else None,
    }


def read_kernel_weights(model_file: Path) -> np.ndarray:
    """Return the concatenated weights of rank 2 or more in a `.keras` file, without importing Keras."""
    kernels = []

    def collect_kernel(name: str, node: h5py.Group | h5py.Dataset) -> None:
        if isinstance(node, h5py.Dataset) and node.ndim > 1:
            kernels.append(np.ravel(node))

    with zipfile.ZipFile(model_file) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
        weights.visititems(collect_kernel)
    return np.concatenate(kernels)
