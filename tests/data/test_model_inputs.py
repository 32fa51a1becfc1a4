import numpy as np
import pytest
from data_helpers import format_csv, write_treebank
from PIL import Image

import kerasreg as kr
from kerasreg.data.model_inputs import read_input_batches, read_labeled_split

IMAGE_SPEC = kr.data.DataSpec.from_metadata((2, 2, 1), ["cat", "dog"])


@pytest.fixture
def npz_file(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.full((3, 4, 4, 3), 90, "uint8"), y=["Dog", "dog", "cat"])
    return tmp_path / "a.npz"


@pytest.fixture
def csv_file(tmp_path):
    rows = ([index, index % 7, "ab"[index % 2]] for index in range(40))
    (tmp_path / "a.csv").write_text(format_csv([["id", "x", "y"], *rows]))
    return tmp_path / "a.csv"


def test_read_labeled_split_converts_images_and_maps_labels(npz_file):
    (x, y), description = read_labeled_split(str(npz_file), IMAGE_SPEC)
    assert (x.shape, y.tolist(), description) == ((3, 2, 2, 1), [1, 1, 0], f"all of {npz_file}")


def test_read_labeled_split_returns_inputs_as_reconstruction_targets(npz_file):
    spec = kr.data.DataSpec.from_metadata((2, 2, 1), [], is_reconstruction=True)
    x, y = read_labeled_split(str(npz_file), spec).split
    assert x is y


def test_read_labeled_split_rejects_other_format(npz_file, csv_file):
    with pytest.raises(kr.KerasregError, match="is scored on a CSV or TSV table"):
        read_labeled_split(str(npz_file), kr.data.load(csv_file, "y").spec)


def test_read_labeled_split_rejects_absent_split(npz_file):
    with pytest.raises(kr.KerasregError, match="no split 'test'"):
        read_labeled_split(str(npz_file), IMAGE_SPEC, "test")


def test_read_input_batches_reads_images_and_arrays(npz_file, tmp_path):
    Image.new("L", (5, 5), 9).save(tmp_path / "a.png")
    images, arrays = read_input_batches([tmp_path, npz_file], IMAGE_SPEC)
    assert (images.identifiers, images.x.shape) == ({"input": [str(tmp_path / "a.png")]}, (1, 2, 2, 1))
    assert (arrays.identifiers["input"][2], arrays.x.shape) == (f"{npz_file}[2]", (3, 2, 2, 1))


def test_read_input_batches_returns_identifier_columns_of_table(csv_file):
    (batch,) = read_input_batches([csv_file], kr.data.load(csv_file, "y").spec)
    assert (list(batch.identifiers), batch.x.shape) == (["input", "id"], (40, 1))


def test_read_input_batches_names_file_of_each_word_for_several_paths(tmp_path):
    path = write_treebank(tmp_path / "a.conllu", 20)
    batch, _ = read_input_batches([path, path], kr.data.load(path).spec)
    assert [values[4] for values in batch.identifiers.values()] == [str(path), 2, "the"]
