import json

import numpy as np
import pytest
from data_helpers import format_csv, write_treebank

import kerasreg as kr


@pytest.fixture(params=["table", "text"])
def preprocessed_data(request, tmp_path):
    if request.param == "text":
        return kr.data.load(write_treebank(tmp_path / "a.conllu", 20))
    rows = ([index / 2 if index % 4 else "", "xyz"[index % 3], index % 7, index % 2] for index in range(40))
    (tmp_path / "a.csv").write_text(format_csv([["a", "b", "c", "y"], *rows]))
    return kr.data.load(tmp_path / "a.csv", "y")


@pytest.mark.parametrize(
    ("shape", "modality", "value_range"),
    [((3,), "table", None), ((5, 3), "sequence", None), ((4, 4, 1), "image", (0, 255))],
)
def test_dataset_infers_input_spec_of_arrays(shape, modality, value_range):
    split = np.zeros((2, *shape), "uint8"), np.arange(2)
    expected_spec = kr.data.InputSpec(modality, shape, "uint8", value_range)
    assert kr.data.Dataset(split, split, split, []).input_spec == expected_spec


def test_preprocessor_input_spec_describes_its_output(preprocessed_data):
    spec, x = preprocessed_data.input_spec, preprocessed_data.train[0]
    assert (spec.modality, spec.shape, spec.dtype) == (preprocessed_data.preprocessing.kind, x.shape[1:], x.dtype)
    assert spec.value_range[0] <= x.min() <= x.max() <= spec.value_range[1]


def test_preprocessor_round_trips_through_json(preprocessed_data):
    config = json.loads(json.dumps(preprocessed_data.preprocessing.get_config()))
    assert kr.data.deserialize_preprocessor(config) == preprocessed_data.preprocessing


def test_deserialize_preprocessor_rejects_unknown_kind():
    with pytest.raises(kr.KerasregError, match="Unknown preprocessor kind 'audio'"):
        kr.data.deserialize_preprocessor({"kind": "audio"})


def test_task_specs_record_kind_classes_and_column(tmp_path):
    rows = ([index % 7, index + 0.5, "ab"[index % 2]] for index in range(40))
    (tmp_path / "a.csv").write_text(format_csv([["x", "Sale price", "kind"], *rows]))
    assert kr.data.load(tmp_path / "a.csv", ["Sale price", "kind"]).task_specs == {
        "Sale_price": kr.data.TaskSpec("regression", [], "Sale price"),
        "kind": kr.data.TaskSpec("classification", ["a", "b"], "kind"),
    }
