import numpy as np
import pytest
from data_helpers import write_treebank

import kerasreg as kr
from kerasreg.models.registry import FACTORIES


def create_dataset(*input_shape):
    split = np.zeros((4, *input_shape), "float32"), np.arange(4) % 2
    return kr.data.Dataset(split, split, split, ["a", "b"])


def test_every_factory_that_builds_from_data_is_registered():
    assert set(FACTORIES) == set(kr.models.__all__) - {"window_ranker"}


@pytest.mark.parametrize(
    ("name", "modality"), [(name, modality) for name, factory in FACTORIES.items() for modality in factory.modalities]
)
def test_factory_builds_for_each_declared_modality(name, modality, tmp_path):
    if modality == "text":
        data = kr.data.load(write_treebank(tmp_path / "a.conllu", 20))
    else:
        data = create_dataset(*{"image": (12, 12, 1), "table": (3,), "sequence": (5, 3)}[modality])
    arguments = FACTORIES[name].get_data_arguments(data)
    if name == "multitask":
        arguments["num_outputs"] = {"task": 2}
    assert FACTORIES[name].build(**arguments).input_shape[1:] == data.input_spec.shape


def test_unsupported_modality_error_lists_compatible_factories():
    with pytest.raises(kr.KerasregError, match=r"Table inputs with shape \(3,\) require .*'mlp'.*Received: 'convnet'"):
        FACTORIES["convnet"].get_data_arguments(create_dataset(3))


def test_adapt_dataset_makes_inputs_the_targets_of_autoencoder():
    data = FACTORIES["autoencoder"].adapt_dataset(create_dataset(3))
    assert data.task_specs[""].kind == "reconstruction"
    assert all(x is y for x, y in data.splits.values())
