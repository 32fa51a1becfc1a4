import numpy as np
import pytest
from cli_helpers import CLASS_NAMES
from helpers import run_command

RECIPE = """
[data]
source = "data.npz"
[model]
factory = "mlp"
hidden = [8]
[training]
epochs = 4
batch_size = 8
learning_rate = 0.03
[[techniques]]
type = "Dropout"
rate = { type = "PolynomialDecay", initial_learning_rate = 0.1, decay_steps = 10 }
[[techniques]]
type = "Augment"
layers = [{ type = "GaussianNoise", stddev = 0.5 }]
"""


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A directory with `data.npz`, `recipe.toml`, and a finished `run` of it with seed 3."""
    directory = tmp_path_factory.mktemp("project")
    labels = np.arange(80) % 2
    x = (np.random.default_rng(0).integers(40, size=(80, 4, 4)) + 200 * labels[:, None, None]).astype("uint8")
    np.savez(directory / "data.npz", x=x, y=labels, brightness=x.mean(axis=(1, 2)) / 100, class_names=CLASS_NAMES)
    # With CRLF line endings and a byte order mark, as Notepad saves it.
    (directory / "recipe.toml").write_bytes(RECIPE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert run_command("train", directory / "recipe.toml", "--out", directory / "run", "--seed", 3) == 0
    return directory


@pytest.fixture
def run_train(project, tmp_path):
    """A function that trains the project's recipe into `tmp_path / "run"`, with overrides."""

    def run_with_overrides(*overrides, options=()):
        arguments = [part for override in ("training.epochs=2", *overrides) for part in ("--set", override)]
        return run_command("train", project / "recipe.toml", "--out", tmp_path / "run", *arguments, *options)

    return run_with_overrides
