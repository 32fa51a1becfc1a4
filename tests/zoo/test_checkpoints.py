"""The bundled checkpoints."""

import hashlib
import re
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasreg as kr
from kerasreg.data.targets import to_task_dict
from kerasreg.zoo import checkpoints
from kerasreg_base.checkpoints import find_checkpoint

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", kr.list_pretrained())
def test_checkpoint_matches_its_card(name):
    checkpoint = find_checkpoint(name)
    card, model = checkpoint.card, keras.saving.load_model(checkpoint.directory / "model.keras", safe_mode=True)
    assert card["sha256"] == hashlib.sha256((checkpoint.directory / "model.keras").read_bytes()).hexdigest()
    assert card["recipe_sha256"] == hashlib.sha256((ROOT / "models" / f"{name}.toml").read_bytes()).hexdigest()
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    assert {layer.compute_dtype for layer in model.layers} == {"float32"}
    np.testing.assert_allclose(checkpoints.compute_reference_outputs(model), card["fixed_outputs"], atol=1e-3)
    class_counts = {task: len(names) for task, names in to_task_dict(card["class_names"]).items()}
    assert class_counts == {task: output.shape[-1] for task, output in to_task_dict(model.output).items()}
    assert "licence" in card["data"]["credit"]
    assert not Path(card["data"]["source"]).is_absolute()


def test_checkpoints_total_less_than_40_mb():
    assert sum(path.stat().st_size for path in (ROOT / "saved_models").rglob("*.*")) < 40e6


@pytest.mark.parametrize(
    ("name", "min_accuracy"),
    [pytest.param("convnet.fashion_mnist.best", 0.93, marks=pytest.mark.slow), ("convnet.fashion_mnist.fast", 0.9)],
)
def test_fashion_checkpoint_classifies_the_bundled_sample(name, min_accuracy):
    data = kr.data.load("fashion_sample")
    predicted_labels = kr.load_pretrained(name).predict(data.test[0], verbose=0).argmax(axis=1)
    assert np.mean(predicted_labels == data.test[1]) > min_accuracy
    assert find_checkpoint(name).card["class_names"] == data.class_names


def test_compressed_checkpoint_has_the_same_weights_and_is_64_times_smaller():
    checkpoint = find_checkpoint("mlp.mnist.sharing")
    path, model = checkpoint.directory / "model.krz", checkpoints.load_model(checkpoint)
    assert 64 * path.stat().st_size <= 4 * model.count_params()
    stored_weights = kr.compression.load("mlp.mnist.sharing").get_weights()
    for actual, expected in zip(stored_weights, model.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_compression_load_rejects_a_checkpoint_without_a_compressed_file():
    with pytest.raises(kr.KerasregError, match="no compressed file"):
        kr.compression.load("mlp.mnist.best")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp.mnist.lenet300", "resnet.cifar10_fifth.narrow"])
def test_documented_fine_tuning_supports_other_architectures(name):
    classifier = kr.load_pretrained(name)
    images = np.random.default_rng(0).integers(256, size=(16, *classifier.input_shape[1:]), dtype="uint8")
    pages = [path.read_text(encoding="utf-8") for path in (ROOT / "docs").rglob("*.md")]
    examples = [example for page in pages for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL)]
    (example,) = [example for example in examples if 'classifier.get_layer("embedding")' in example]
    dataset = kr.data.Dataset(*[(images, np.arange(16) % 10)] * 3, [])
    namespace = {"kr": kr, "keras": keras, "classifier": classifier, "data": dataset}
    exec(example, namespace)
    assert namespace["network"](images).shape == (16, 2)
    assert "head" not in namespace["model"].placements()["l2"]


def test_sparse_checkpoint_is_mostly_zeros():
    kernels = [weight.ravel() for weight in kr.load_pretrained("mlp.mnist.sparse").get_weights() if weight.ndim > 1]
    assert np.mean(np.concatenate(kernels) == 0) >= 0.95


def test_list_pretrained_filters_by_pattern():
    assert kr.list_pretrained("*.mnist.none") == []


def test_load_pretrained_suggests_similar_names():
    with pytest.raises(kr.KerasregError, match=r"Did you mean .*'convnet\.fashion_mnist\.best'"):
        kr.load_pretrained("convnet.fashion_mnist")
