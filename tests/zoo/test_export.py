"""The runtime that verifies an exported LiteRT file."""

import pytest
import tensorflow as tf
from helpers import build_linear_model

from kerasreg.zoo.export import export_checkpoint
from kerasreg_base.checkpoints import Checkpoint


@pytest.fixture
def checkpoint(tmp_path):
    build_linear_model([1.0, 2.0]).save(tmp_path / "model.keras")
    return Checkpoint(tmp_path, {"class_names": []}, tmp_path / "recipe.toml")


def test_litert_export_is_verified_without_the_deprecated_interpreter(checkpoint, tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    monkeypatch.setattr(tf.lite, "Interpreter", None)
    assert export_checkpoint(checkpoint, tmp_path, ["litert"], overwrite=False)["litert"] < 1e-5
