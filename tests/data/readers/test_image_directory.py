import tracemalloc

import keras
import numpy as np
import pytest
from helpers import assert_same_weights, compile_regularized, create_sparse_loss
from PIL import Image

import kerasreg as kr
from kerasreg.data.readers import image_directory


def write_image(path, brightness=0, size=(28, 28), mode="L", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, brightness).convert(mode).save(path, **options)


def write_class_directories(directory, brightness_by_class, image_count=10, **options):
    for name, brightness in brightness_by_class.items():
        for number in range(image_count):
            write_image(directory / name / f"{number}.png", brightness + number, **options)


def test_d1_load_matches_labels_by_name_when_split_lacks_class(tmp_path):
    write_class_directories(tmp_path / "train", {"ant": 0, "bee": 100, "cat": 200})
    write_class_directories(tmp_path / "Test", {"ant": 0, "cat": 200}, image_count=1)
    data = kr.data.load(tmp_path)
    assert (data.class_names, data.test[1].tolist()) == (["ant", "bee", "cat"], [0, 2])
    for x, y in (data.train, data.validation, data.test):
        np.testing.assert_array_equal(x[:, 0, 0, 0] // 100, y)


def test_d2_load_preserves_small_grayscale_images_and_skips_other_files(tmp_path):
    write_class_directories(tmp_path, {"train": 0, "bus": 100})
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "bus" / "notes.txt").write_text("stray")
    (tmp_path / "bus" / "._0.png").write_bytes(b"\0")
    data = kr.data.load(tmp_path)
    assert (data.class_names, data.input_shape, data.train[0].dtype) == (["bus", "train"], (28, 28, 1), "uint8")


def test_d2_load_reads_webp(tmp_path):
    write_class_directories(tmp_path, {"train": 0, "bus": 100})
    write_image(tmp_path / "bus" / "more.WEBP", 250, lossless=True)
    data = kr.data.load(tmp_path)
    assert max(x.max() for x, _ in (data.train, data.validation, data.test)) == 250


def test_d2_load_names_corrupt_file(tmp_path):
    write_class_directories(tmp_path, {"train": 0, "bus": 100})
    (tmp_path / "bus" / "truncated.png").write_bytes((tmp_path / "bus" / "0.png").read_bytes()[:50])
    with pytest.raises(kr.KerasregError, match=r"Cannot read the image .*truncated\.png"):
        kr.data.load(tmp_path)


def test_load_orients_and_resizes_images_of_mixed_sizes_and_modes(tmp_path):
    transposed_pixels, exif = np.zeros((400, 200), "uint8"), Image.Exif()
    transposed_pixels[:, :100], exif[0x0112] = 255, 6
    for number, mode in enumerate(["L", "RGB", "CMYK"] * 4):
        (tmp_path / f"class{number % 2}").mkdir(exist_ok=True)
        image = Image.fromarray(transposed_pixels).resize((200 + number, 400 + 2 * number)).convert(mode)
        image.save(tmp_path / f"class{number % 2}" / f"{number}.JPG", exif=exif)
    x = kr.data.load(tmp_path).train[0]
    assert x.shape[1:] == (48, 96, 3)
    assert x[:, :20].min() > 200 > 50 > x[:, 28:].max()


def test_load_rejects_images_outside_class_directories(tmp_path):
    write_class_directories(tmp_path, {"a": 0, "b": 0})
    write_image(tmp_path / "unclassified.png")
    with pytest.raises(kr.KerasregError, match=r"subdirectory named after its class. Received: .*unclassified\.png"):
        kr.data.load(tmp_path)


@pytest.mark.slow
def test_disk_backed_images_train_like_in_memory_images(tmp_path, monkeypatch):
    write_class_directories(tmp_path, {"a": 0, "b": 100}, image_count=100, size=(128, 128), mode="RGB")

    def train_and_evaluate(data):
        keras.utils.set_random_seed(0)
        model = compile_regularized(
            kr.models.mlp(data.input_shape, 2, ()), [], keras.optimizers.SGD(1e-5), create_sparse_loss()
        )
        history = model.fit(*data.train, validation_data=data.validation, shuffle=False, verbose=0).history
        test_loss, predictions = model.evaluate(*data.test, verbose=0), model.predict(data.test[0], verbose=0)
        return model, [*history["val_loss"], test_loss, predictions.sum()]

    expected_model, expected_results = train_and_evaluate(kr.data.load(tmp_path))
    monkeypatch.setattr(image_directory, "MAX_BYTES_IN_MEMORY", 2**20)
    tracemalloc.start()
    data = kr.data.load(tmp_path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 200 * 128 * 128 * 3 / 5
    model, results = train_and_evaluate(data)
    assert_same_weights(model, expected_model)
    assert results == pytest.approx(expected_results, rel=1e-4)


def test_load_infers_splits_from_directory_names(tmp_path):
    write_class_directories(tmp_path / "seg_train", {"cat": 0, "dog": 100})
    write_class_directories(tmp_path / "Test set", {"cat": 0}, image_count=3)
    data = kr.data.load(tmp_path)
    assert (data.class_names, len(data.test[1])) == (["cat", "dog"], 3)


def test_load_rejects_class_absent_from_training_split(tmp_path):
    write_class_directories(tmp_path / "seg_train", {"cat": 0, "dog": 100})
    write_class_directories(tmp_path / "Test set", {"cat": 0, "dogs": 100}, image_count=1)
    with pytest.raises(kr.KerasregError, match=r"no training images of 'dogs'. Did you mean 'dog'"):
        kr.data.load(tmp_path)


def test_load_stores_images_on_disk_above_memory_limit(tmp_path, monkeypatch):
    write_class_directories(tmp_path, {"a": 0, "b": 100})
    expected = kr.data.load(tmp_path).train[0]
    monkeypatch.setattr(image_directory, "MAX_BYTES_IN_MEMORY", 1)
    actual = kr.data.load(tmp_path).train[0]
    assert not isinstance(actual, np.ndarray)
    np.testing.assert_array_equal(actual[:], expected)
