from pathlib import Path

import numpy as np
import pytest

import kerasreg as kr

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(60, 4, 4), dtype="uint8")
LABELS = np.repeat([0, 1, 2], 20)


@pytest.fixture
def load_arrays(tmp_path):
    def save_and_load(options=None, **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return kr.data.load(tmp_path / "data.npz", **options or {})

    return save_and_load


def assert_same_data(data, expected_data):
    for name, split in data.splits.items():
        for actual, expected in zip(split, expected_data.splits[name], strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_bundled_sample_is_balanced_disjoint_and_small():
    data = kr.data.load("fashion_sample")
    for (x, y), row_count in zip((data.train, data.validation, data.test), (5000, 1000, 2000), strict=True):
        assert (x.shape, x.dtype, np.bincount(y).tolist()) == ((row_count, 28, 28, 1), "uint8", [row_count // 10] * 10)
    assert len({image.tobytes() for x, _ in (data.train, data.validation, data.test) for image in x}) == 8000
    assert data.class_names[9] == "Ankle boot"
    assert (Path(kr.data.__file__).parent / "fashion_sample.npz").stat().st_size < 4_000_000


def test_load_holds_out_missing_splits(load_arrays):
    data = load_arrays(x=IMAGES, y=LABELS)
    assert [len(split[1]) for split in (data.train, data.validation, data.test)] == [43, 5, 12]
    assert np.bincount(data.test[1]).tolist() == [4, 4, 4]


def test_load_preserves_existing_splits(load_arrays):
    data = load_arrays(x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:5], y_test=LABELS[:5])
    np.testing.assert_array_equal(data.test[0][..., 0], IMAGES[:5])


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": IMAGES[..., None], "Y": LABELS[:, None]},
        {"images": IMAGES / 255, "labels": LABELS * 1.0},
        {"train_images": IMAGES.astype("int64"), "train_labels": np.eye(3)[LABELS]},
        {"x": IMAGES * 1.0, "y": LABELS + 1},
        {"data": IMAGES, "target": np.array(["ant", "bee", "cat"])[LABELS]},
        {"x": IMAGES, "y": np.array([b"ant", b"bee", b"cat"])[LABELS]},
    ],
)
def test_load_accepts_equivalent_array_names_and_encodings(load_arrays, arrays):
    assert_same_data(load_arrays(**arrays), load_arrays(x=IMAGES, y=LABELS))


def test_load_names_classes_after_their_labels(load_arrays):
    assert load_arrays(x=IMAGES, y=LABELS * 5 + 1).class_names == ["1", "6", "11"]
    assert load_arrays({"target": "kind"}, x=IMAGES, y=LABELS, kind=LABELS > 0).class_names == ["0", "1"]


def test_load_encodes_nan_as_missing_label(load_arrays):
    data = load_arrays(x=IMAGES, y=np.where(LABELS == 1, np.nan, LABELS))
    assert (data.class_names, set(data.train[1])) == (["0", "2"], {-1, 0, 1})


def test_load_resizes_and_converts_regression_images(load_arrays):
    data = load_arrays({"size": 2, "grey": True}, x=np.full((60, 4, 4, 3), 90, "uint8"), y=RNG.random(60))
    assert (data.class_names, data.num_outputs, data.input_shape) == ([], 1, (2, 2, 1))
    assert (data.train[0] == 90).all()


def test_load_task_overrides_inference(load_arrays):
    assert load_arrays({"task": "regression"}, x=IMAGES, y=np.arange(60)).class_names == []


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": LABELS[:5]}, "one target for each"),
        ({"x": IMAGES, "object": LABELS}, "Set `target` to one of: x, object"),
        ({"pictures": IMAGES}, "lacks inputs.*pictures"),
        ({"x": IMAGES, "y": np.zeros(60)}, "two classes"),
        ({"x": IMAGES, "y": 1 - np.eye(3)[LABELS]}, "several labels"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "at least one input"),
        ({"x": IMAGES, "y": np.sign(LABELS - 0.5)}, "write two classes as 0 and 1"),
        ({"x": IMAGES, "y": np.arange(60)}, "classes or regression targets"),
        ({"x": np.where(np.arange(60)[:, None] == 7, np.nan, 1.0), "y": LABELS}, "NaN or infinite inputs, in rows 7"),
        ({"x": np.zeros((60, 3, 8, 8)), "y": LABELS}, "channels first"),
        ({"x": IMAGES, "y": LABELS, "class_names": ["a", "b"]}, "names 2 classes"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES[:, :2], "y_test": LABELS}, r"shape=\(2, 4, 1\)"),
    ],
)
def test_load_rejects_invalid_arrays(load_arrays, arrays, message):
    with pytest.raises(kr.KerasregError, match=message):
        load_arrays(**arrays)


def test_load_rejects_missing_file(tmp_path):
    with pytest.raises(kr.KerasregError, match=r"absent\.npz: No such file"):
        kr.data.load(tmp_path / "absent.npz")


def test_load_rejects_truncated_file(tmp_path):
    np.savez(tmp_path / "truncated.npz", x=IMAGES, y=LABELS)
    (tmp_path / "truncated.npz").write_bytes((tmp_path / "truncated.npz").read_bytes()[:500])
    with pytest.raises(kr.KerasregError, match=r"truncated\.npz: it is corrupt"):
        kr.data.load(tmp_path / "truncated.npz")
