import gzip

import numpy as np
import pytest

import kerasreg as kr

IMAGES, LABELS = np.arange(20 * 6).reshape(20, 2, 3), np.arange(20) % 2


def encode_idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("uint8").tobytes()


@pytest.fixture
def directory(tmp_path):
    for name, array in {"train-images-idx3": IMAGES, "train-labels-idx1": LABELS}.items():
        (tmp_path / f"{name}-ubyte.gz").write_bytes(gzip.compress(encode_idx(array)))
    for name, array in {"t10k-images.idx3": IMAGES[:4], "t10k-labels.idx1": LABELS[:4]}.items():
        (tmp_path / f"{name}-ubyte").write_bytes(encode_idx(array))
    return tmp_path


def test_load_reads_t10k_files_as_test_split(directory):
    np.testing.assert_array_equal(kr.data.load(directory).test[0][..., 0], IMAGES[:4])


def test_load_splits_single_file(directory):
    assert len(kr.data.load(directory / "train-images-idx3-ubyte.gz").train[0]) == 14


@pytest.mark.parametrize(
    ("content", "message"),
    [(encode_idx(IMAGES)[:-1], "is corrupt"), (b"\0\0\x08\x02" + b"\xff" * 8, "The limit"), (b"text", "not an IDX")],
    ids=["truncated", "oversized", "other format"],
)
def test_load_rejects_invalid_file(directory, content, message):
    (directory / "t10k-images.idx3-ubyte").write_bytes(content)
    with pytest.raises(kr.KerasregError, match=message):
        kr.data.load(directory)
