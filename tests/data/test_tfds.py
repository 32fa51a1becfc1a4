"""Named datasets, tested with builders that generate their examples."""

import os
import socket
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

import kerasreg as kr


class KerasregShapes(tfds.core.GeneratorBasedBuilder):
    """Like COIL-100: one split, two labels. Each image's brightness encodes its labels."""

    VERSION = tfds.core.Version("1.0.0")
    image_size = 6

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(self.image_size, self.image_size, 3)),
            "angle": tfds.features.ClassLabel(names=["front", "back"]),
            "category": tfds.features.ClassLabel(names=["cup", "duck", "car"]),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=("image", "angle")
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for index in range(60):
            image_size = self.image_size or 4 + index % 5
            image = np.full((image_size, image_size, 3), index, "uint8")
            yield index, {"image": image, "angle": index % 2, "category": index % 3}


class KerasregMixedSizes(KerasregShapes):
    image_size = None


class KerasregUnreachable(KerasregShapes):
    url_infos = None


@pytest.fixture(autouse=True)
def data_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.getbasetemp() / "tfds"))


def test_load_selects_target_and_holds_out_test_split():
    assert kr.data.load("kerasreg_shapes").class_names == ["front", "back"]
    data = kr.data.load("kerasreg_shapes", target="category", size=3, grey=True)
    assert (data.class_names, data.input_shape) == (["cup", "duck", "car"], (3, 3, 1))
    splits = (data.train, data.validation, data.test)
    assert sorted(np.concatenate([x[:, 0, 0, 0] for x, _ in splits])) == list(range(60))
    assert all((x[:, 0, 0, 0] % 3 == y).all() for x, y in splits)
    assert np.bincount(data.test[1]).tolist() == [4, 4, 4]


def test_load_requires_size_for_images_of_mixed_sizes():
    with pytest.raises(kr.KerasregError, match="Choose one with `size`"):
        kr.data.load("kerasreg_mixed_sizes")
    assert kr.data.load("kerasreg_mixed_sizes", size=5).input_shape == (5, 5, 3)


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("fashion_mnsit", None, "Did you mean 'fashion_mnist'"),
        ("fashion_sampel", None, "Did you mean 'fashion_sample'"),
        ("kerasreg_shapes", "catgeory", "no label 'catgeory'. Did you mean 'category'"),
    ],
)
def test_load_suggests_nearest_name(name, target, message):
    with pytest.raises(kr.KerasregError, match=message):
        kr.data.load(name, target)


def test_tfds_contacts_no_server_to_open_a_dataset():
    assert tfds.core.utils.gcs_utils._is_gcs_disabled


def test_download_times_out_on_unresponsive_server(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        urls = {f"http://127.0.0.1:{server.getsockname()[1]}/images.zip": None}
        monkeypatch.setattr(KerasregUnreachable, "url_infos", urls)
        monkeypatch.setattr("kerasreg.data.readers.tfds._TIMEOUT_SECONDS", 0.1)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(kr.KerasregError, match=r"Cannot download kerasreg_unreachable.*timed out.*TFDS_DATA_DIR"):
            kr.data.load("kerasreg_unreachable")


def test_load_uses_cache_unless_it_is_corrupt(monkeypatch):
    expected_data = kr.data.load("kerasreg_shapes", ["category", "angle"], size=2)
    assert expected_data.class_names == {"category": ["cup", "duck", "car"], "angle": ["front", "back"]}
    with monkeypatch.context() as patch:
        patch.delattr(tfds, "builder")
        cached_data = kr.data.load("kerasreg_shapes", ["category", "angle"], size=2)
    for cache_file in Path(os.environ["TFDS_DATA_DIR"], "kerasreg_decoded").iterdir():
        cache_file.write_bytes(cache_file.read_bytes()[:100])
    for data in (cached_data, kr.data.load("kerasreg_shapes", ["category", "angle"], size=2)):
        np.testing.assert_equal((data.train, data.class_names), (expected_data.train, expected_data.class_names))
